#include "tools/import/reader.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>
#include <yajl/yajl_parse.h>
#include <zlib.h>

#include "collector/support/array.h"
#include "collector/support/text.h"
#include "proto/fields.h"
#include "tools/import/repair.h"
#include "tools/text/progress.h"

enum {
    MAX_NESTING = 64,
    MAX_INPUT_TEXT = 512,
    CHUNK_BYTES = 64 << 10,
};

/* Three of these add up to less than 2^64, and as nanoseconds it is the year 2116. */
#define MAX_NUMBER (UINT64_C(1) << 62)

enum place {
    PLACE_ELSEWHERE,
    PLACE_OUTSIDE,
    PLACE_FILE,
    PLACE_DISTRIBUTED,
    PLACE_DEVICES,
    PLACE_DEVICE,
    PLACE_EVENTS,
    PLACE_EVENT,
    PLACE_ARGUMENTS,
    PLACE_INPUTS,
    PLACE_COUNT
};

/* A key gives either a field or a place to go into. */
struct key {
    const char *text;
    size_t length;
    enum field_id field;
    enum place inner;
};

#define FIELD_KEY(text, field)                                                                                         \
    {                                                                                                                  \
        text, sizeof(text) - 1, field, PLACE_ELSEWHERE                                                                 \
    }
#define PLACE_KEY(text, place)                                                                                         \
    {                                                                                                                  \
        text, sizeof(text) - 1, FIELD_COUNT, place                                                                     \
    }

static const struct key NO_KEY = PLACE_KEY("", PLACE_ELSEWHERE);

/* By the place that they are in. Each list ends with a zeroed key. */
static const struct key KEYS[PLACE_COUNT][28] = {
    [PLACE_FILE] = {PLACE_KEY("traceEvents", PLACE_EVENTS), PLACE_KEY("distributedInfo", PLACE_DISTRIBUTED),
                    FIELD_KEY("baseTimeNanoseconds", FIELD_BASE_TIME), FIELD_KEY("host_name", FIELD_HOST),
                    PLACE_KEY("deviceProperties", PLACE_DEVICES)},
    [PLACE_DEVICE] = {FIELD_KEY("name", FIELD_GPU_MODEL), FIELD_KEY("totalGlobalMem", FIELD_GPU_BYTES)},
    [PLACE_DISTRIBUTED] = {FIELD_KEY("rank", FIELD_RANK), FIELD_KEY("world_size", FIELD_WORLD_SIZE)},
    [PLACE_EVENT] = {FIELD_KEY("ph", FIELD_PHASE), FIELD_KEY("cat", FIELD_CATEGORY), FIELD_KEY("name", FIELD_NAME),
                     FIELD_KEY("pid", FIELD_PID), FIELD_KEY("tid", FIELD_TID), FIELD_KEY("ts", FIELD_START),
                     FIELD_KEY("dur", FIELD_DURATION), PLACE_KEY("args", PLACE_ARGUMENTS)},
    [PLACE_ARGUMENTS] = {FIELD_KEY("name", FIELD_THREAD_NAME),
                         FIELD_KEY("correlation", FIELD_CORRELATION),
                         FIELD_KEY("device", FIELD_DEVICE),
                         FIELD_KEY("stream", FIELD_STREAM),
                         FIELD_KEY("bytes", FIELD_BYTES),
                         FIELD_KEY("graph id", FIELD_GRAPH),
                         FIELD_KEY("Sequence number", FIELD_AUTOGRAD_SEQUENCE),
                         FIELD_KEY("Collective name", FIELD_COLLECTIVE),
                         FIELD_KEY("In msg nelems", FIELD_ELEMENTS_IN),
                         FIELD_KEY("Out msg nelems", FIELD_ELEMENTS_OUT),
                         FIELD_KEY("dtype", FIELD_ELEMENT_TYPE),
                         FIELD_KEY("Process Group Name", FIELD_GROUP),
                         FIELD_KEY("Device Type", FIELD_MEMORY_DEVICE_TYPE),
                         FIELD_KEY("Device Id", FIELD_MEMORY_DEVICE),
                         FIELD_KEY("Total Allocated", FIELD_MEMORY_ALLOCATED),
                         FIELD_KEY("Total Reserved", FIELD_MEMORY_RESERVED),
                         FIELD_KEY("Addr", FIELD_MEMORY_ADDRESS),
                         FIELD_KEY("Bytes", FIELD_MEMORY_CHANGE),
                         FIELD_KEY("Fwd thread id", FIELD_FORWARD_THREAD),
                         FIELD_KEY("Input Dims", FIELD_INPUT_SIZES),
                         FIELD_KEY("Input dims", FIELD_INPUT_SIZES),
                         FIELD_KEY("Input Strides", FIELD_INPUT_STRIDES),
                         FIELD_KEY("Input type", FIELD_INPUT_TYPES),
                         FIELD_KEY("Concrete Inputs", FIELD_INPUT_VALUES)},
};

struct reader {
    struct field *fields;
    event_taker *take;
    void *context;
    struct reading reading;

    enum place places[MAX_NESTING + 1];
    unsigned depth;
    const struct key *key; /* of the value that comes next */
    struct field *array;   /* that is being filled, in PLACE_INPUTS */
    uint64_t lines;        /* ended before the present chunk */

    struct repair repair;
    char input[CHUNK_BYTES + 2 * REPAIR_LOOKAHEAD];
    char mended[REPAIR_MAX_GROWTH * (CHUNK_BYTES + 2 * REPAIR_LOOKAHEAD)];
};

static bool unusual_number(const char *text, int decimals, uint64_t *value)
{
    char *end;
    long double number = roundl(strtold(text, &end) * powl(10, decimals));
    if (end == text || *end || !(number >= 0 && number < MAX_NUMBER))
        return false;
    *value = (uint64_t)number;
    return true;
}

bool field_number(const struct field *field, int decimals, uint64_t *value)
{
    const char *next = field->text;
    uint64_t number = 0;
    for (; isdigit((unsigned char)*next) && number <= MAX_NUMBER / 10; next++)
        number = 10 * number + (uint64_t)(*next - '0');
    int missing = decimals;
    next += *next == '.';
    for (; missing && number <= MAX_NUMBER / 10; missing--)
        number = 10 * number + (uint64_t)(isdigit((unsigned char)*next) ? *next++ - '0' : 0);
    if (*next || !isdigit((unsigned char)field->text[0]))
        return field->length && unusual_number(field->text, decimals, value);
    if (missing || number >= MAX_NUMBER)
        return false;
    *value = number;
    return true;
}

int64_t whole_number(const char *text, char **end)
{
    int64_t number = strtoll(text, end, 10);
    if (*end > text && **end == '.')
        *end += 1 + strspn(*end + 1, "0");
    return number;
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
    struct reader *reader = context;
    const struct key *key = KEYS[reader->places[reader->depth]];
    while (key->text &&
           (key->length != length || (unsigned char)key->text[0] != text[0] || memcmp(key->text, text, length) != 0))
        key++;
    reader->key = key->text ? key : &NO_KEY;
    return true;
}

static void append(struct field *array, const char *text, size_t length)
{
    array->was_cut |= length > LIMIT_NAME_BYTES - array->length;
    if (array->was_cut)
        return;
    *(char *)mempcpy(array->text + array->length, text, length) = '\0';
    array->length += (uint32_t)length;
}

static int on_null(void *context)
{
    struct reader *reader = context;
    if (reader->places[reader->depth] == PLACE_INPUTS)
        append(reader->array, "=\n", 2);
    return true;
}

static int on_number(void *context, const char *text, size_t length)
{
    struct reader *reader = context;
    if (reader->places[reader->depth] == PLACE_INPUTS) {
        bool is_plain = length <= MAX_INPUT_TEXT && !memchr(text, '\n', length) && !memchr(text, '\0', length);
        append(reader->array, "=", 1);
        append(reader->array, text, is_plain ? length : 0);
        append(reader->array, "\n", 1);
    }
    if (reader->key->field == FIELD_COUNT)
        return true;
    struct field *field = &reader->fields[reader->key->field];
    field->was_cut = length > LIMIT_NAME_BYTES;
    field->length = field->was_cut ? LIMIT_NAME_BYTES : (uint32_t)length;
    memcpy(field->text, text, field->length);
    field->text[field->length] = '\0';
    return true;
}

static int on_string(void *context, const unsigned char *text, size_t length)
{
    return on_number(context, (const char *)text, length);
}

static int go_into(struct reader *reader, enum place place)
{
    if (reader->depth == MAX_NESTING) {
        reader->reading.problem = text_format("is nested deeper than the limit of %d", MAX_NESTING);
        return false;
    }
    reader->places[++reader->depth] = place;
    reader->key = &NO_KEY;
    return true;
}

static int on_object(void *context)
{
    struct reader *reader = context;
    enum place place = reader->places[reader->depth], inner = reader->key->inner;
    if (place == PLACE_OUTSIDE || place == PLACE_DEVICES)
        return go_into(reader, place == PLACE_OUTSIDE ? PLACE_FILE : PLACE_DEVICE);
    if (place != PLACE_EVENTS)
        return on_null(reader) && go_into(reader, inner == PLACE_EVENTS ? PLACE_ELSEWHERE : inner);
    for (struct field *field = reader->fields; field < reader->fields + FIRST_FILE_FIELD; field++) {
        field->length = field->was_cut = 0;
        field->text[0] = '\0';
    }
    return go_into(reader, PLACE_EVENT);
}

static int on_array(void *context)
{
    struct reader *reader = context;
    enum field_id field = reader->key->field;
    bool begins_inputs = field >= FIELD_INPUT_SIZES && field <= FIELD_INPUT_VALUES;
    if (begins_inputs) {
        reader->array = &reader->fields[field];
        reader->array->length = 0;
    }
    if (begins_inputs || reader->places[reader->depth] == PLACE_INPUTS) {
        append(reader->array, "[", 1);
        return go_into(reader, PLACE_INPUTS);
    }
    bool lists_events = !reader->depth || reader->key->inner == PLACE_EVENTS;
    reader->reading.found_events_list |= lists_events;
    return go_into(reader, lists_events                          ? PLACE_EVENTS
                           : reader->key->inner == PLACE_DEVICES ? PLACE_DEVICES
                                                                 : PLACE_ELSEWHERE);
}

static int on_end(void *context)
{
    struct reader *reader = context;
    reader->key = &NO_KEY;
    if (reader->places[reader->depth] == PLACE_INPUTS)
        append(reader->array, "]", 1);
    return reader->places[reader->depth--] != PLACE_EVENT || reader->take(reader->context, reader->fields);
}

static uint64_t count_lines(const char *text, size_t length)
{
    uint64_t lines = 0;
    for (const char *end = text + length; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        lines++;
    return lines;
}

static bool parse(struct reader *reader, yajl_handle parser, size_t length)
{
    yajl_status status = yajl_parse(parser, (const unsigned char *)reader->mended, length);
    size_t consumed = status == yajl_status_ok ? length : yajl_get_bytes_consumed(parser);
    reader->lines += count_lines(reader->mended, consumed < length ? consumed : length);
    if (status == yajl_status_error)
        reader->reading.shortfall = text_format("is not valid JSON at line %" PRIu64, reader->lines + 1);
    return status == yajl_status_ok;
}

/* Moves past a byte-order mark. */
static bool begin_text(struct reader *reader, const char **next)
{
    if (text_starts_with(*next, "\xff\xfe") || text_starts_with(*next, "\xfe\xff"))
        reader->reading.problem = text_format("is in UTF-16. Convert it with: iconv -f UTF-16 -t UTF-8");
    *next += text_starts_with(*next, "\xef\xbb\xbf") ? 3 : 0;
    return !reader->reading.problem;
}

static void note_ending(struct reader *reader, gzFile file, int read_errno)
{
    int error;
    gzerror(file, &error);
    if (error == Z_ERRNO)
        reader->reading.problem = text_format("cannot be read: %s", strerror(read_errno));
    else if (error != Z_OK && error != Z_BUF_ERROR)
        reader->reading.shortfall = text_format("has damaged gzip data");
    else if (reader->depth)
        reader->reading.shortfall = text_format("is cut short");
}

static void read_chunks(struct reader *reader, gzFile file, yajl_handle parser)
{
    size_t held = 0;
    z_off_t offset = 0;
    for (bool is_first = true;; is_first = false) {
        int count = gzread(file, reader->input + held, CHUNK_BYTES), read_errno = errno;
        bool is_last = count < CHUNK_BYTES;
        z_off_t reached = gzoffset(file); /* -1 in a pipe */
        progress_advance(reached > offset ? (uint64_t)(reached - offset) : 0);
        offset = reached;
        char *end = reader->input + held + (count > 0 ? count : 0);
        memset(end, 0, REPAIR_LOOKAHEAD);
        const char *next = reader->input;
        if (is_first && !begin_text(reader, &next))
            return;
        size_t length = repair_json(&reader->repair, &next, is_last ? end : end - REPAIR_LOOKAHEAD, reader->mended);
        if (!parse(reader, parser, length))
            return;
        if (is_last) {
            note_ending(reader, file, read_errno);
            return;
        }
        held = (size_t)(end - next);
        memmove(reader->input, next, held);
    }
}

struct reading reader_read(int fd, struct field *fields, event_taker *take, void *context)
{
    static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                             .yajl_number = on_number,
                                             .yajl_string = on_string,
                                             .yajl_map_key = on_key,
                                             .yajl_start_map = on_object,
                                             .yajl_end_map = on_end,
                                             .yajl_start_array = on_array,
                                             .yajl_end_array = on_end};
    gzFile file = gzdopen(fd, "rb");
    if (!file) {
        close(fd);
        return (struct reading){.problem = text_format("cannot be read: %s", strerror(ENOMEM))};
    }
    struct reader *reader = allocate(1, sizeof *reader);
    gzbuffer(file, CHUNK_BYTES / 2); /* so that a plain file is read straight into place */
    reader->fields = fields;
    reader->take = take;
    reader->context = context;
    reader->places[0] = PLACE_OUTSIDE;
    reader->key = &NO_KEY;
    yajl_handle parser = yajl_alloc(&callbacks, NULL, reader);
    yajl_config(parser, yajl_dont_validate_strings, 1);

    read_chunks(reader, file, parser);

    struct reading reading = reader->reading;
    yajl_free(parser);
    gzclose(file);
    free(reader);
    return reading;
}
