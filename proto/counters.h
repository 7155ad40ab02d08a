/* Numbers that a process reports for each step. A row here and a source that calls recorder_counter() make a counter:
 * the timeline, the store and every view go by this table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How two values make one: two within a step, or those of two runs of steps. */
enum counter_merge {
    MERGE_SUM,  /* amounts. A step with no report has 0 */
    MERGE_MAX,  /* peaks. A step with no report has 0 */
    MERGE_LAST, /* levels. A step with no report has the level of the step before */
};

enum counter_unit {
    UNIT_COUNT,
    UNIT_BYTES,
    UNIT_NS,
};

/* Ids are stored, and keys are in the JSON and the exports: add rows at the end, and never change an id or a key. */
#define COUNTER_ROWS(ROW)                                                                                              \
    ROW(COUNTER_GC_COLLECTIONS, 0, "gc_collections", "Garbage collections", UNIT_COUNT, MERGE_SUM)                     \
    ROW(COUNTER_MAJOR_FAULTS, 1, "major_page_faults", "Major page faults", UNIT_COUNT, MERGE_SUM)                      \
    ROW(COUNTER_REPEATED_REDUCTIONS, 2, "repeated_reductions", "DDP's repeated reductions", UNIT_COUNT, MERGE_SUM)     \
    ROW(COUNTER_PRIVATE_BYTES, 3, "private_bytes", "Private memory", UNIT_BYTES, MERGE_LAST)                           \
    ROW(COUNTER_DESCRIPTORS, 4, "descriptors", "Open descriptors", UNIT_COUNT, MERGE_LAST)                             \
    ROW(COUNTER_MEMORY_LIMIT, 5, "memory_limit_bytes", "Memory limit", UNIT_BYTES, MERGE_LAST)                         \
    ROW(COUNTER_MEMORY_USED, 6, "memory_used_bytes", "Memory used of the limit", UNIT_BYTES, MERGE_LAST)               \
    ROW(COUNTER_HOST_TENSORS, 7, "host_tensor_bytes", "Host tensors", UNIT_BYTES, MERGE_LAST)                          \
    ROW(COUNTER_HOST_TENSORS_PEAK, 8, "host_tensor_peak_bytes", "Host tensors, peak", UNIT_BYTES, MERGE_MAX)           \
    ROW(COUNTER_WORKERS_RESIDENT, 9, "workers_resident_bytes", "Workers, resident", UNIT_BYTES, MERGE_LAST)            \
    ROW(COUNTER_WORKERS_PRIVATE, 10, "workers_private_bytes", "Workers, private", UNIT_BYTES, MERGE_LAST)              \
    ROW(COUNTER_GPU_TENSORS, 11, "gpu_allocated_bytes", "GPU tensors", UNIT_BYTES, MERGE_LAST)                         \
    ROW(COUNTER_GPU_TENSORS_PEAK, 12, "gpu_allocated_peak_bytes", "GPU tensors, peak", UNIT_BYTES, MERGE_MAX)          \
    ROW(COUNTER_GPU_RESERVED, 13, "gpu_reserved_bytes", "GPU reserved", UNIT_BYTES, MERGE_LAST)                        \
    ROW(COUNTER_SAMPLES, 14, "samples", "Samples", UNIT_COUNT, MERGE_SUM)                                              \
    ROW(COUNTER_TOKENS, 15, "tokens", "Tokens", UNIT_COUNT, MERGE_SUM)                                                 \
    /* ROW(constant, id, key, label, unit, merge) */

#define COUNTER_CONSTANT(constant, id, ...) constant = (id),
enum counter_id {
    COUNTER_ROWS(COUNTER_CONSTANT) COUNTER_COUNT
};
#undef COUNTER_CONSTANT

struct counter {
    const char *key, *label;
    enum counter_unit unit;
    enum counter_merge merge;
};

/* `id` is below COUNTER_COUNT. */
static inline const struct counter *counter_of(size_t id)
{
#define COUNTER_ROW(constant, stored_id, ...) [stored_id] = {__VA_ARGS__},
    static const struct counter TABLE[COUNTER_COUNT] = {COUNTER_ROWS(COUNTER_ROW)};
#undef COUNTER_ROW
    return &TABLE[id];
}

/* Whether it counts what happened. The views have a place of their own for the others, which measure memory. */
static inline bool counter_is_amount(size_t id)
{
    return counter_of(id)->merge == MERGE_SUM;
}

static inline uint64_t counter_merge_by(enum counter_merge rule, uint64_t earlier, uint64_t later)
{
    return rule == MERGE_SUM ? earlier + later : rule == MERGE_MAX && earlier > later ? earlier : later;
}

static inline uint64_t counter_merge(size_t id, uint64_t earlier, uint64_t later)
{
    return counter_merge_by(counter_of(id)->merge, earlier, later);
}

/* Reads a stored list, which may be shorter than the table or, from a newer writer, longer. */
static inline void counters_load(uint64_t values[COUNTER_COUNT], const uint64_t *stored, size_t stored_count)
{
    for (size_t id = 0; id < COUNTER_COUNT; id++)
        values[id] = id < stored_count ? stored[id] : 0;
}

/* How many of the values to store: zeros at the end are left out. */
static inline size_t counters_stored_count(const uint64_t values[COUNTER_COUNT])
{
    size_t count = COUNTER_COUNT;
    while (count && !values[count - 1])
        count--;
    return count;
}
