/* A trace has four arrays side by side, each with an item for each input. Older ones lack the strides and the values.
 */
#include "tools/import/input_table.h"

#include "proto/dtypes.h"
#include "proto/os/hash.h"

enum {
    MAX_TABLE_BYTES = 32 << 20,
};

struct packed_inputs {
    uint32_t number;
    size_t length;
    UT_hash_handle hh;
    uint8_t bytes[];
};

/* A place in an array's text, as struct field describes it. It stays on the bracket that ends its array. */
typedef const char *cursor;

static cursor enter(cursor item)
{
    return *item == '[' ? item + 1 : "";
}

static bool has_item(cursor place)
{
    return *place == '[' || *place == '=';
}

static cursor after(cursor place)
{
    for (size_t depth = 0; has_item(place) || (depth && *place == ']');) {
        depth += (size_t)(*place == '[') - (size_t)(*place == ']');
        place += *place == '=' ? strcspn(place, "\n") : 0;
        place += *place != '\0';
        if (!depth)
            break;
    }
    return place;
}

static bool is_text(cursor item, const char *text)
{
    return *item == '=' && strncmp(item + 1, text, strlen(text)) == 0 && item[1 + strlen(text)] == '\n';
}

/* Returns how many there are, or -1 if the item is not a short array of integers. */
static int read_integers(cursor item, int64_t numbers[LIMIT_DIMENSIONS])
{
    int count = 0;
    for (item = enter(item); *item == '=' && count < LIMIT_DIMENSIONS; item = after(item)) {
        char *end;
        numbers[count++] = whole_number(item + 1, &end);
        if (item[1] == '\n' || *end != '\n')
            return -1;
    }
    return *item == ']' ? count : -1;
}

static void write_tensor(struct input_writer *writer, uint8_t dtype, cursor sizes_item, cursor strides_item)
{
    int64_t sizes[LIMIT_DIMENSIONS], strides[LIMIT_DIMENSIONS];
    int count = read_integers(sizes_item, sizes);
    if (count < 0)
        return input_write_other(writer);
    if (read_integers(strides_item, strides) != count)
        for (int i = 0; i < count; i++)
            strides[i] = STRIDE_UNKNOWN;
    input_write_tensor(writer, dtype, DEVICE_TYPE_UNKNOWN, (size_t)count, sizes, strides);
}

static void write_tensors(struct input_writer *writer, cursor sizes, cursor strides)
{
    size_t count = 0;
    for (cursor item = enter(sizes); has_item(item); item = after(item))
        count++;
    input_begin_list(writer, INPUT_TENSORS, count);
    for (sizes = enter(sizes), strides = enter(strides); count <= LIMIT_LIST_ITEMS && has_item(sizes);
         sizes = after(sizes), strides = after(strides))
        write_tensor(writer, DTYPE_UNKNOWN, sizes, strides);
    input_end_list(writer);
}

/* The number ends at any of `ends`. */
static void write_number(struct input_writer *writer, const char *text, const char *ends)
{
    const char *end = text + strcspn(text, ends);
    char *integer_end, *real_end;
    long long integer = strtoll(text, &integer_end, 10);
    double real = strtod(text, &real_end);
    if (strncmp(text, "True", strlen("True")) == 0 || strncmp(text, "False", strlen("False")) == 0)
        input_write_boolean(writer, text[0] == 'T');
    else if (end > text && integer_end == end)
        input_write_integer(writer, integer);
    else if (end > text && real_end == end)
        input_write_real(writer, real);
    else
        input_write_other(writer);
}

/* From a text like "[3, 3]". One that is not given is a list without its items. */
static void write_numbers(struct input_writer *writer, cursor value)
{
    bool is_given = value[0] == '=' && value[1] == '[';
    size_t count = !is_given || value[2] != ']';
    for (const char *next = value; is_given && *next && *next != '\n'; next++)
        count += *next == ',';
    input_begin_list(writer, INPUT_NUMBERS, count);
    const char *next = value + is_given;
    for (size_t i = 0; is_given && count <= LIMIT_LIST_ITEMS && i < count; i++) {
        next += 1 + strspn(next + 1, " ");
        write_number(writer, next, ",]\n");
        next += i + 1 < count ? strcspn(next, ",") : 0;
    }
    input_end_list(writer);
}

static uint8_t dtype_named(cursor type)
{
    for (unsigned dtype = 0; dtype < DTYPE_UNKNOWN; dtype++)
        if (is_text(type, dtype_of(dtype).cpp_name) && !is_text(type, "unknown"))
            return (uint8_t)dtype;
    return DTYPE_UNKNOWN;
}

static void write_input(struct input_writer *writer, cursor type, cursor sizes, cursor strides, cursor value)
{
    if (is_text(type, "Scalar"))
        return write_number(writer, *value == '=' ? value + 1 : "", "\n");
    if (is_text(type, "ScalarList"))
        return write_numbers(writer, value);
    if (is_text(type, "TensorList") || *enter(sizes) == '[')
        return write_tensors(writer, sizes, strides);
    uint8_t dtype = is_text(type, "") ? DTYPE_UNKNOWN : dtype_named(type);
    if (dtype != DTYPE_UNKNOWN || has_item(enter(sizes)))
        write_tensor(writer, dtype, sizes, strides);
    else
        input_write_other(writer);
}

uint32_t input_table_add(struct input_table *table, const struct field *fields)
{
    struct input_writer writer;
    input_writer_begin(&writer);
    cursor type = enter(fields[FIELD_INPUT_TYPES].text), strides = enter(fields[FIELD_INPUT_STRIDES].text),
           value = enter(fields[FIELD_INPUT_VALUES].text);
    for (cursor sizes = enter(fields[FIELD_INPUT_SIZES].text); has_item(sizes) && !writer.is_full;
         sizes = after(sizes)) {
        write_input(&writer, type, sizes, strides, value);
        type = after(type);
        strides = after(strides);
        value = after(value);
    }
    if (!writer.length)
        return 0;

    struct packed_inputs *known;
    unsigned hash = (unsigned)hash_bytes(writer.bytes, writer.length, 0);
    HASH_FIND_BYHASHVALUE(hh, table->by_bytes, writer.bytes, writer.length, hash, known);
    if (known)
        return known->number;
    if (table->bytes > MAX_TABLE_BYTES) {
        table->turned_away++;
        return 0;
    }
    known = allocate(1, sizeof *known + writer.length);
    table->bytes += sizeof *known + writer.length;
    known->length = writer.length;
    memcpy(known->bytes, writer.bytes, writer.length);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->by_bytes, known->bytes, known->length, hash, known);
    *ARRAY_PUSH(&table->all) = known;
    return known->number = (uint32_t)table->all.count;
}

struct input_reader input_table_get(const struct input_table *table, uint32_t number)
{
    const struct packed_inputs *inputs = number ? table->all.items[number - 1] : NULL;
    return inputs ? input_reader_of(inputs->bytes, inputs->length) : (struct input_reader){0};
}

void input_table_free(struct input_table *table)
{
    HASH_CLEAR(hh, table->by_bytes);
    ARRAY_EACH (inputs, &table->all)
        free(*inputs);
    ARRAY_FREE(&table->all);
}
