/* The GPU side of a timeline: launches waiting for their records (gpu.c), and adding up busy and idle time
 * (gpu_time.c). */
#pragma once

#include "collector/timeline/state.h"

enum {
    MAX_LAUNCHES = 1 << 16,
    CORRELATION_SLOTS = 1 << 19, /* calls that we do not trace use up ids too */
    HOST_LOG_LENGTH = 1 << 15,
    MAX_UNFINISHED = 8,
    MAX_DEVICES = 64,
};

/* A place in the two trees, good for as long as neither has been cleared. */
struct place {
    uint16_t node, range_node, generation;
};

struct launch {
    uint64_t time_ns;
    Pb__Collective *collective;
    uint32_t correlation;
    struct place place;
    uint8_t phase;
    bool expects_record;
    bool from_foreign_thread; /* one that Python did not start, as autograd's are */
    bool has_python_frames;
};

/* From this time on, the lead thread was here. */
struct host_entry {
    uint64_t time_ns;
    struct place place;
    uint8_t phase;
    bool in_backward;
};

struct gpu_interval {
    uint64_t start_ns, end_ns;
    int32_t step;
    enum gpu_class gpu_class;
};

struct gpu_step {
    int32_t step;
    uint64_t kernels, operations, unattributed, device_bytes;
    uint64_t covered_ns[GPU_COPY + 1]; /* by this class and those before it */
    int64_t idle_ns;
    uint64_t launched_ns[PHASE_COUNT], idle_during_ns[PHASE_COUNT];
};

typedef ARRAY(struct gpu_step) gpu_steps;

/* How far the intervals have been added up, in order of their starts. */
struct sweep {
    uint64_t covered_until_ns[GPU_COPY + 1];
};

struct gpu {
    struct launch *launches; /* launch N is at N % MAX_LAUNCHES */
    uint16_t *slot_of_correlation;
    uint64_t launch_count;
    bool has_clock;
    uint64_t clock_offset_ns; /* added, with wrap-around, to a GPU time */
    uint64_t device_bytes[MAX_DEVICES];

    struct host_entry *host_log; /* entry N is at N % HOST_LOG_LENGTH */
    uint64_t host_count;

    ARRAY(struct gpu_interval) unswept;
    struct sweep sweep;
    gpu_steps steps;

    Pb__UnfinishedLaunch *unfinished[MAX_UNFINISHED];
    size_t unfinished_count;
};

static inline uint16_t place_generation(const struct timeline *timeline)
{
    return (uint16_t)timeline->calls.generation;
}

/* The number of the last entry at or before a time, or -1. */
int64_t host_entry_at(const struct gpu *gpu, uint64_t time_ns);

struct gpu_step *gpu_step_in(gpu_steps *steps, int32_t step);
void gpu_time_add(struct timeline *timeline, const struct gpu_operation *operation);
