/* The GPU side of a timeline. Records come late, so all that is said of a stretch of time is *settled* only when its
 * records are in. Steps and windows wait for that.
 *
 *   gpu.c             joins each operation to its launch
 *   gpu_tracing.c     follows the stops and resumptions of tracing
 *   gpu_unfinished.c  keeps work that was forced out of CUPTI before it had ended
 *   gpu_time.c        sweeps the operations in order, for busy and idle time and for launches that blocked
 *   gpu_pace.c        follows how far the host is ahead, and gives each step the time that the GPU took over it
 *   gpu_gaps.c        knows which steps have no records, and up to when the records are in
 *   gpu_host_log.c    knows where the host was
 *
 * Each calls only those below it. */
#pragma once

#include "collector/timeline/gpu.h"
#include "collector/timeline/state.h"

enum {
    CORRELATION_SLOTS = 1 << 19, /* calls that we do not trace use up ids too */
    HOST_LOG_LENGTH = 1 << 15,
    MAX_UNFINISHED = 8,
    MAX_RANGES_AROUND_LAUNCH = 64,
};

/* A place in the two trees, good for as long as neither has been cleared. */
struct tree_place {
    uint16_t node, range_node, generation;
};

struct gpu_launch {
    uint64_t time_ns;
    Pb__Collective *collective;
    struct launch_layer layer;
    uint64_t excess_ns; /* by which the call outlasted a usual one of its kind. 0 for one that is known to wait */
    struct operator_link link;
    uint32_t correlation;
    struct tree_place place;
    uint8_t phase;
    bool expects_record : 1;
    bool is_leads : 1;        /* made by the thread that runs the steps, or for it */
    bool is_out_of_order : 1; /* by a thread that may be autograd's, and yet in no turn */
    bool has_python_frames : 1;
};

/* From this time on, the lead thread was here. */
struct host_entry {
    uint64_t time_ns;
    struct tree_place place;
    uint8_t phase;
    bool in_backward;
};

struct gpu_interval {
    uint64_t start_ns, end_ns;
    uint64_t launch_ns; /* its start, if it has no launch */
    uint64_t excess_ns; /* of the launch, for the first of its operations */
    int32_t step;
    struct tree_place place;
    uint8_t gpu_class, phase, device;
    bool is_kernel : 1;
    bool has_launch : 1;
    bool paces_host : 1; /* the step is over on the GPU only when this is */
    bool is_estimate : 1;
    bool follows_gap : 1; /* no operation, but the moment at which tracing resumed */
};

struct gpu_step {
    int32_t step;
    uint64_t kernels, operations, unattributed, device_bytes;
    uint64_t covered_ns[GPU_COPY + 1]; /* by this class and those before it */
    uint64_t idle_ns;
    uint64_t launched_ns[FINE_PHASE_COUNT], idle_during_ns[FINE_PHASE_COUNT];
};

typedef ARRAY(struct gpu_step) gpu_steps;

/* The host's time, up to `end_ns` from the end of the stretch before: part of a step, or of none, as evaluation is. */
struct host_stretch {
    uint64_t end_ns;
    uint64_t gpu_end_ns; /* of the work that was launched in it */
    int32_t step;
    bool is_outside;
};

/* What the GPU's records change in a step's phases. */
struct correction {
    int32_t step;
    uint64_t lead_change_ns; /* wraps around for a loss */
    uint64_t blocked_ns[FINE_PHASE_COUNT];
};

struct gpu_pace {
    ARRAY(struct host_stretch) stretches;
    size_t settled_count;
    size_t hint;               /* where the last search ended */
    uint64_t first_ns;         /* where the first stretch begins */
    uint64_t open_gpu_end_ns;  /* of work launched after the last */
    uint64_t gpu_end_ns;       /* of all the work in the settled ones */
    uint64_t lead_ns, debt_ns; /* see gpu_pace.c */
    bool knows_lead;
    ARRAY(struct correction) corrections;
};

/* All that a sweep changes. A preview sweeps a copy. */
struct ledger {
    uint64_t covered_until_ns[GPU_COPY + 1], busy_since_ns;
    gpu_steps steps;
    struct gpu_pace pace;
};

struct device {
    struct name *name; /* NULL until it has had work */
    uint64_t covered_until_ns[GPU_COPY + 1];
    uint64_t bytes, peak_bytes;
    uint64_t reserved_bytes, reserved_ns; /* by torch, and since when */
};

/* Steps whose GPU work is not all known. */
struct gpu_gap {
    uint32_t first_step, end_step;
    bool is_blind; /* nothing was traced, so not even the host's lead is known */
};

struct coverage {
    bool is_reported;     /* the recording says how far its records are in */
    bool has_stopped;     /* and the last gap is open */
    bool has_been_blind;  /* so allocations have been missed */
    uint64_t complete_ns; /* all that was launched before this has been delivered */
    ARRAY(struct gpu_gap) gaps;
};

struct forced_collective {
    Pb__Collective *collective;
    uint64_t launch_ns;
};

/* What a stall made CUPTI give up without its times. It counts as stuck until the job is seen to go on. */
struct unfinished {
    Pb__UnfinishedLaunch *launches[MAX_UNFINISHED]; /* the earliest, in order: the rest only queue behind them */
    size_t count;
    struct gpu_operation first;
    int32_t last_step;
    uint32_t steps_when_forced;
    uint64_t forced_ns, resumed_ns; /* the second is that of the first work seen since, or 0 */
    bool has_ended;
    ARRAY(struct forced_collective) collectives;
};

struct gpu {
    struct gpu_launch *launches; /* launch N is at N % MAX_LAUNCHES */
    uint16_t *slot_of_correlation;
    uint64_t launch_count, last_launch_ns;
    uint64_t latest_end_ns; /* of all work, apart from what followed a stall that is still open */
    bool has_clock;
    uint64_t clock_offset_ns; /* added, with wrap-around, to a GPU time */
    struct device devices[MAX_DEVICES];
    bool counts_tensors; /* its memory notes are an imported trace's, which carry no time of their own */
    struct name *all_devices;

    struct host_entry *host_log; /* entry N is at N % HOST_LOG_LENGTH */
    uint64_t host_count;
    uint64_t host_hint; /* where the last search ended */

    ARRAY(struct gpu_interval) unswept;
    struct ledger ledger;
    struct coverage coverage;
    struct unfinished unfinished;
};

static inline uint16_t place_generation(const struct timeline *timeline)
{
    return (uint16_t)timeline->calls.generation;
}

static inline uint32_t step_or_first(int32_t step)
{
    return step < 0 ? 0 : (uint32_t)step;
}

/* gpu_host_log.c. A turn lies within its caller's ranges too. */
struct tree_place place_of(struct timeline *timeline, const struct thread *thread, uint32_t node);
/* Repeats a path under another node. Of a long one, the innermost part. */
uint32_t graft_path(struct tree *tree, uint32_t under, uint32_t path);
/* The number of the last entry at or before a time, or -1. */
int64_t host_entry_at(struct gpu *gpu, uint64_t time_ns);

/* gpu_time.c */
struct gpu_step *gpu_step_in(gpu_steps *steps, int32_t step);
void gpu_time_add(struct timeline *timeline, struct gpu_interval interval);
uint64_t gpu_time_settle(struct timeline *timeline, uint64_t now_ns, Pb__Record *record, struct pool *pool);
void ledger_free(struct ledger *ledger);

/* gpu_pace.c. The stretch that holds a time, or NULL if that has not ended, or is long past. */
struct host_stretch *pace_stretch_at(struct gpu_pace *pace, uint64_t time_ns);
uint64_t pace_time_outside(struct gpu_pace *pace, uint64_t from_ns, uint64_t to_ns);
void pace_add_work(struct gpu_pace *pace, const struct gpu_interval *interval);
void pace_add_blocking(struct gpu_pace *pace, int32_t step, enum phase phase, uint64_t blocked_ns);
/* Settles the stretches that end by `until_ns`, and forgets those that end by `needed_from_ns` too. */
void pace_settle(struct gpu_pace *pace, const struct coverage *coverage, uint64_t until_ns, uint64_t needed_from_ns);
/* For each step in turn, once its stretches are settled. */
void pace_correct_step(struct gpu_pace *pace, const struct coverage *coverage, struct ended_step *step);

/* gpu_tracing.c */
void tracing_apply(struct timeline *timeline, const struct thread *thread, const struct note *note);

/* gpu_gaps.c */
void gaps_add(struct coverage *coverage, struct gpu_gap gap);
bool gaps_hide_lead(const struct coverage *coverage, int32_t step);
/* Every launch before this time has had its record, or never will. */
uint64_t gaps_complete_until(const struct gpu *gpu);
void gaps_describe(const struct timeline *timeline, Pb__Process *process, struct pool *pool);

/* gpu_unfinished.c */
void unfinished_add(struct timeline *timeline, const struct gpu_operation *operation, struct tree_place place,
                    const Pb__Collective *announced, uint64_t now_ns);
void unfinished_note_finished(struct timeline *timeline, const struct gpu_operation *operation);
void unfinished_note_sync(struct gpu *gpu, uint64_t from_ns, uint64_t to_ns);
/* If the job has gone on, takes the work to have lasted until then, and forgets it. */
void unfinished_review(struct timeline *timeline);
void unfinished_forget(struct unfinished *unfinished);
