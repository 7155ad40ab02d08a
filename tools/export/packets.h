/* Writing Perfetto's protobuf: tracks, slices and counters, with their texts interned. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "collector/support/array.h"
#include "proto/counters.h"

enum {
    MAX_ANNOTATIONS = 20
};

struct annotation {
    const char *name;
    const char *text; /* NULL for a number */
    int64_t number;
};

struct slice {
    uint64_t track, start_ns;
    const char *category, *name;
    struct annotation annotations[MAX_ANNOTATIONS];
    size_t annotation_count;
    uint64_t *flows_out;
    size_t flow_out_count;
    uint64_t flow_in; /* 0: none */
};

/* Skips a text that is NULL or empty. */
void slice_annotate(struct slice *slice, const char *name, const char *text);
void slice_annotate_number(struct slice *slice, const char *name, int64_t number);
/* Skips 0. */
void slice_annotate_count(struct slice *slice, const char *name, uint64_t count);

struct packets;

struct packets *packets_begin(FILE *out);
void packets_end(struct packets *packets);

/* Each returns the new track. `pid` and `tid` must be unique in the trace. A parent of 0 is the top. */
uint64_t packets_process_track(struct packets *packets, int32_t pid, const char *name, int32_t order);
uint64_t packets_thread_track(struct packets *packets, int32_t pid, int32_t tid, const char *name);
uint64_t packets_track(struct packets *packets, uint64_t parent, const char *name, int32_t order);
uint64_t packets_counter_track(struct packets *packets, uint64_t parent, const char *name, enum counter_unit unit,
                               int32_t order);

/* On one track, at equal times, the order of writing decides: ends before begins, and parents before children. */
void packets_slice_begin(struct packets *packets, const struct slice *slice);
void packets_slice_end(struct packets *packets, uint64_t track, uint64_t end_ns);
void packets_instant(struct packets *packets, const struct slice *slice);
void packets_counter(struct packets *packets, uint64_t track, uint64_t time_ns, int64_t value);
