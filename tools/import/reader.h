/* Streams a trace file, plain or gzipped, and hands over its events one at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/record.h"

enum field_id {
    FIELD_PHASE,
    FIELD_CATEGORY,
    FIELD_NAME,
    FIELD_PID,
    FIELD_TID,
    FIELD_START,
    FIELD_DURATION,

    FIELD_THREAD_NAME,
    FIELD_CORRELATION,
    FIELD_DEVICE,
    FIELD_STREAM,
    FIELD_BYTES,
    FIELD_GRAPH,
    FIELD_AUTOGRAD_SEQUENCE,
    FIELD_COLLECTIVE,
    FIELD_ELEMENTS_IN,
    FIELD_ELEMENTS_OUT,
    FIELD_ELEMENT_TYPE,
    FIELD_GROUP,
    FIELD_MEMORY_DEVICE_TYPE,
    FIELD_MEMORY_DEVICE,
    FIELD_MEMORY_ALLOCATED,
    FIELD_MEMORY_RESERVED,
    FIELD_MEMORY_ADDRESS,
    FIELD_MEMORY_CHANGE,
    FIELD_FORWARD_THREAD,

    /* Arrays. */
    FIELD_INPUT_SIZES,
    FIELD_INPUT_STRIDES,
    FIELD_INPUT_TYPES,
    FIELD_INPUT_VALUES,

    /* Those of the file. They may come after its events. */
    FIELD_BASE_TIME,
    FIELD_HOST,
    FIELD_RANK,
    FIELD_WORLD_SIZE,
    FIELD_GPU_MODEL,
    FIELD_GPU_BYTES,
    FIELD_COUNT,
    FIRST_FILE_FIELD = FIELD_BASE_TIME,
};

/* A string or a number, as it was written. One that is absent is empty. An array keeps its brackets, and has each of
 * its values between a '=' and a line break. */
struct field {
    uint32_t length;
    bool was_cut;
    char text[LIMIT_NAME_BYTES + 1]; /* terminated */
};

/* The value times 10^decimals, with no digit lost to floating point. False if it is negative, huge or no number. */
bool field_number(const struct field *field, int decimals, uint64_t *value);

/* As strtoll(), and it also takes "3.0", as a tool that has been through floating point writes it. */
int64_t whole_number(const char *text, char **end);

/* `fields` is indexed by enum field_id. Returning false stops the reading. */
typedef bool event_taker(void *context, struct field *fields);

struct reading {
    char *problem;   /* why the file cannot be used, as words to follow its name; or NULL */
    char *shortfall; /* likewise, why its events end early */
    bool found_events_list;
};

/* Takes `fd` over. `fields` is FIELD_COUNT empty ones, and is left with those of the file. */
struct reading reader_read(int fd, struct field *fields, event_taker *take, void *context);
