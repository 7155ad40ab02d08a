/* Each input is a byte for its kind, and then varints. A list has its items' length in two bytes before them. */
#include "proto/operator_inputs.h"

#include <string.h>

#include "proto/batch.h"

enum {
    HAS_STRIDES = 0x80,
    LIST_LENGTH_BYTES = 2,
};

static void put_bytes(struct input_writer *writer, const void *bytes, size_t count)
{
    writer->is_full |= count > sizeof writer->bytes - writer->length;
    if (writer->is_full)
        return;
    memcpy(writer->bytes + writer->length, bytes, count);
    writer->length += count;
}

static uint8_t *pack_number(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static void put_number(struct input_writer *writer, enum input_kind kind, uint64_t value)
{
    uint8_t packed[1 + VARINT_MAX_BYTES] = {kind};
    put_bytes(writer, packed, (size_t)(pack_number(packed + 1, value) - packed));
}

void input_write_other(struct input_writer *writer)
{
    put_bytes(writer, &(uint8_t){INPUT_OTHER}, 1);
}

void input_write_integer(struct input_writer *writer, int64_t value)
{
    put_number(writer, INPUT_INTEGER, value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1);
}

void input_write_boolean(struct input_writer *writer, bool value)
{
    put_number(writer, INPUT_BOOLEAN, value);
}

void input_write_real(struct input_writer *writer, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    /* The low bytes of a round number are zero. */
    put_number(writer, INPUT_REAL, __builtin_bswap64(bits));
}

static void find_contiguous_strides(size_t dimensions, const int64_t *sizes, int64_t *strides)
{
    uint64_t stride = 1;
    for (size_t i = dimensions; i-- > 0;) {
        strides[i] = (int64_t)stride;
        stride *= sizes[i] > 1 ? (uint64_t)sizes[i] : 1;
    }
}

void input_write_tensor(struct input_writer *writer, uint8_t dtype, uint8_t device_type, size_t dimensions,
                        const int64_t *sizes, const int64_t *strides)
{
    if (dimensions > LIMIT_DIMENSIONS)
        return input_write_other(writer);
    int64_t contiguous[LIMIT_DIMENSIONS];
    find_contiguous_strides(dimensions, sizes, contiguous);
    bool has_strides = strides && dimensions && memcmp(strides, contiguous, dimensions * sizeof *strides) != 0;

    uint8_t packed[4 + 2 * LIMIT_DIMENSIONS * VARINT_MAX_BYTES], *out = packed;
    *out++ = INPUT_TENSOR;
    *out++ = dtype;
    *out++ = device_type;
    *out++ = (uint8_t)(dimensions | (has_strides ? HAS_STRIDES : 0));
    for (size_t i = 0; i < dimensions; i++)
        out = pack_number(out, (uint64_t)sizes[i]);
    for (size_t i = 0; has_strides && i < dimensions; i++)
        out = pack_number(out, (uint64_t)strides[i]);
    put_bytes(writer, packed, (size_t)(out - packed));
}

void input_begin_list(struct input_writer *writer, enum input_kind kind, size_t count)
{
    put_number(writer, kind, count);
    put_bytes(writer, (uint8_t[LIST_LENGTH_BYTES]){0}, LIST_LENGTH_BYTES);
    writer->list_start = writer->is_full ? 0 : writer->length;
}

void input_end_list(struct input_writer *writer)
{
    if (!writer->list_start)
        return;
    /* Without its items, it leaves room for the inputs after it. */
    writer->length = writer->is_full ? writer->list_start : writer->length;
    writer->is_full = false;
    size_t length = writer->length - writer->list_start;
    writer->bytes[writer->list_start - 2] = (uint8_t)length;
    writer->bytes[writer->list_start - 1] = (uint8_t)(length >> 8);
    writer->list_start = 0;
}

static uint8_t take_byte(struct column *column, bool *malformed)
{
    *malformed |= column->next == column->end;
    return *malformed ? 0 : *column->next++;
}

static void take_tensor(struct column *column, struct operator_input *input, bool *malformed)
{
    input->dtype = take_byte(column, malformed);
    input->device_type = take_byte(column, malformed);
    uint8_t dimensions = take_byte(column, malformed);
    input->count = dimensions & ~HAS_STRIDES;
    *malformed |= input->count > LIMIT_DIMENSIONS;
    if (*malformed)
        return;
    for (size_t i = 0; i < input->count; i++)
        input->sizes[i] = (int64_t)column_read(column, malformed);
    find_contiguous_strides(input->count, input->sizes, input->strides);
    for (size_t i = 0; (dimensions & HAS_STRIDES) && i < input->count; i++)
        input->strides[i] = (int64_t)column_read(column, malformed);
}

static void take_list(struct column *column, struct operator_input *input, bool *malformed)
{
    input->count = (uint32_t)column_read(column, malformed);
    size_t length = take_byte(column, malformed);
    length |= (size_t)take_byte(column, malformed) << 8;
    *malformed |= length > (size_t)(column->end - column->next);
    if (*malformed)
        return;
    input->items = input_reader_of(column->next, length);
    column->next += length;
}

bool input_read(struct input_reader *reader, struct operator_input *input)
{
    struct column column = {reader->next, reader->end};
    bool malformed = false;
    memset(input, 0, offsetof(struct operator_input, sizes));
    input->kind = (enum input_kind)take_byte(&column, &malformed);
    if (input->kind == INPUT_TENSOR) {
        take_tensor(&column, input, &malformed);
    } else if (input->kind == INPUT_NUMBERS || input->kind == INPUT_TENSORS) {
        take_list(&column, input, &malformed);
    } else if (input->kind == INPUT_REAL) {
        uint64_t bits = __builtin_bswap64(column_read(&column, &malformed));
        memcpy(&input->real, &bits, sizeof bits);
    } else if (input->kind == INPUT_INTEGER) {
        uint64_t folded = column_read(&column, &malformed);
        input->integer = (int64_t)(folded & 1 ? ~(folded >> 1) : folded >> 1);
    } else if (input->kind == INPUT_BOOLEAN) {
        input->integer = column_read(&column, &malformed) != 0;
    } else {
        malformed |= input->kind != INPUT_OTHER;
    }
    reader->next = malformed ? reader->end : column.next;
    return !malformed;
}

void input_write_shapes(struct input_writer *writer, struct input_reader inputs)
{
    for (struct operator_input input; input_read(&inputs, &input);) {
        if (input.kind == INPUT_TENSOR) {
            input_write_tensor(writer, input.dtype, input.device_type, input.count, input.sizes, NULL);
        } else if (input.kind == INPUT_NUMBERS || input.kind == INPUT_TENSORS) {
            input_begin_list(writer, input.kind, 0);
            input_end_list(writer);
        } else if (input.kind == INPUT_OTHER) {
            input_write_other(writer);
        } else {
            input_write_integer(writer, 0);
        }
    }
}
