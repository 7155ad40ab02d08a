/* The inside of a timeline, shared by the files that make it up, and read by observers. */
#pragma once

#include "collector/timeline/timeline.h"
#include "collector/timeline/tree.h"

/* What encloses a frame. A frame inherits its caller's. */
enum context {
    IN_DATA = 1 << 0,
    IN_FORWARD = 1 << 1,
    IN_BACKWARD = 1 << 2,
    IN_OPTIMIZER_STEP = 1 << 3,
    IN_CLOSURE = 1 << 4,
    IN_COLLECTIVE = 1 << 5,
    IN_IMPORT = 1 << 6,
    IN_COMPILE = 1 << 7,
    IN_EVALUATION = 1 << 8,
    IN_MODE_SWITCH = 1 << 9,
    IN_NAMED_STEP = 1 << 10,
    IN_STAGE = 1 << 11,
    /* Imports and compilation make millions of distinct paths. In the tree each is one node. */
    FOLDED = IN_IMPORT | IN_COMPILE,
};

struct frame {
    struct name *name;
    uint64_t entered_ns, children_ns;
    uint64_t launch; /* the number of the launch that this CUDA call made, or 0 */
    uint32_t node;
    uint16_t line; /* in the frame below */
    uint16_t context;
    uint8_t phase;
    bool is_marked;    /* phases.c has something to do when it ends */
    bool has_raised;   /* an exception is ending it */
    bool is_outermost; /* of its function on this stack: recursion counts once in a total */
    bool seen;         /* the observer's own */
};

struct open_range {
    struct name *name;
    char *text; /* the name's, unless there were too many names */
    uint64_t start_ns;
    uint64_t id; /* for one that may end on another thread; else 0 */
    uint32_t domain, node;
    bool marks_step, is_outermost;
    bool seen; /* the observer's own */
    UT_hash_handle hh;
};

struct account {
    uint64_t phases_ns[PHASE_COUNT];
    uint64_t compile_ns;
};

enum {
    MAX_OPTIMIZERS = 8,
    MAX_STAGES = 5,
    RECENT_STEPS = 1024,
    STEPS_IN_MEDIAN = 31
};

/* How far one thread is through a step. steps.c says how it moves. */
struct stepper {
    bool started, has_trained;
    uint64_t start_ns, settled_ns;
    struct account account;

    bool end_is_pending;
    uint64_t pending_ns;
    struct account at_pending;
    uint64_t optimizers[MAX_OPTIMIZERS];
    unsigned optimizer_count, optimizers_stepped; /* the second is a set of indexes into `optimizers` */
    bool optimizer_is_known, stepped_in_backward, joins_last_step;

    struct account at_iteration;
    bool fetches, saw_forward, saw_training, ended_step, in_eval_mode;
};

struct thread {
    /* frames[0] is the thread itself, so the innermost frame is frames[depth]. */
    struct frame *frames;
    uint32_t depth, capacity;
    uint64_t now;
    uint64_t event_ns;     /* of its last enter or exit */
    uint64_t totals_ns;    /* open frames and ranges have been added to their totals up to here */
    uint32_t charged_node; /* where time is going: the innermost frame's node, or a sampled line under it */
    bool is_sampled, is_asleep;
    uint16_t sampled_line;
    ARRAY(uint16_t) open_calls; /* by name id */

    uint32_t ring, tid, detail_frame;
    char *name; /* NULL for a thread that Python did not start */
    ARRAY(struct open_range) ranges;
    uint64_t range_settled_ns;
    ARRAY(struct name *) native_frames; /* under the innermost frame */
    struct stepper stepper;

    Pb__Collective collective; /* the last that it entered. Like `nccl`, it owns its strings */
    bool ddp_is_armed;
    uint64_t python_in_backward_ns; /* what the engine's Python hooks took in the last backward pass */
    Pb__Collective nccl;            /* announced, and waiting for its launch. */
    void *observer_data;
};

struct stage {
    char name[16];
    uint64_t batches, evaluation_batches, total_ns;
};

struct step_span {
    uint64_t start_ns, end_ns, duration_ns;
};

struct timeline {
    struct name_table names;
    struct tree calls;
    struct tree range_paths;        /* only so that a launch can name all the ranges around it with one number */
    ARRAY(struct thread *) threads; /* by ring; may have holes */
    struct timeline_observer observer;
    uint32_t pid;
    char *step_marker;
    size_t thread_bytes;
    uint64_t events, losses[LOSS_KIND_COUNT];
    uint64_t resident_bytes, run_delay_ns;
    struct open_range *started_ranges;

    uint64_t earliest_ns; /* that the present batch tells about */
    uint32_t detail_frame;
    ARRAY(struct name *) new_names;

    struct thread *stepping_thread;
    uint32_t step_count;
    uint64_t first_step_ns, progress_ns;
    uint64_t level_ns;              /* the median step, when that last changed clearly */
    struct step_span *recent_steps; /* the last RECENT_STEPS, by index modulo that */
    uint64_t startup_import_ns, startup_compile_ns;
    struct stage stages[MAX_STAGES], *open_stage;
    uint64_t stage_entered_ns;
    struct thread *stage_thread;
    Pb__Exception *exception;

    uint64_t first_ns, window_start_ns;
    uint32_t window_first_step, lead_ring;
    size_t nodes_at_step_end;
    ARRAY(Pb__Step *) unsent_steps;
    ARRAY(Pb__Collective *) unsent_collectives;
    struct pool unsent_pool; /* holds the parts of those two */

    struct gpu *gpu; /* NULL until there is GPU work */
};

static inline struct frame *top_frame(const struct thread *thread)
{
    return &thread->frames[thread->depth];
}

/* The thread that runs the steps, or until one does, the main thread. */
static inline bool is_lead_thread(const struct timeline *timeline, const struct thread *thread)
{
    return timeline->stepping_thread ? thread == timeline->stepping_thread : thread->tid == timeline->pid;
}

static inline uint8_t tree_phase(const struct frame *frame)
{
    return frame->context & IN_COMPILE      ? PHASE_COMPILE
           : frame->context & IN_IMPORT     ? PHASE_IMPORT
           : frame->context & IN_EVALUATION ? PHASE_EVALUATION
                                            : frame->phase;
}

/* Every name that an event refers to goes through here. */
static inline struct name *use_name(struct timeline *timeline, uint64_t id)
{
    struct name *name = name_table_find(&timeline->names, id);
    if (__builtin_expect(name->detail_frame != timeline->detail_frame, 0)) {
        name->detail_frame = timeline->detail_frame;
        *ARRAY_PUSH(&timeline->new_names) = name;
    }
    return name;
}

/* phases.c: what marked frames mean. `frame` is the innermost at its end, and about to be at its start. */
void phases_enter(struct timeline *timeline, struct thread *thread, struct frame *frame);
void phases_exit(struct timeline *timeline, struct thread *thread, struct frame *frame);

/* steps.c. Time is added to the phase of the innermost frame, so settle before that changes. */
void steps_settle(struct timeline *timeline, struct thread *thread);
void steps_begin(struct thread *thread);
void steps_fetch(struct timeline *timeline, struct thread *thread);
void steps_switch_mode(struct timeline *timeline, struct thread *thread, bool to_evaluation);
void steps_optimizer_begins(struct timeline *timeline, struct thread *thread, uint64_t optimizer);
void steps_optimizer_ends(struct timeline *timeline, struct thread *thread);
void steps_end_now(struct timeline *timeline, struct thread *thread);
void steps_interrupt(struct thread *thread);
void steps_finish(struct timeline *timeline, struct thread *thread);
bool steps_preview(const struct timeline *timeline, Pb__Step *step, struct pool *pool);
int32_t steps_index_at(const struct timeline *timeline, uint64_t time_ns);
uint64_t steps_median_ns(const struct timeline *timeline);
struct stage *steps_stage(struct timeline *timeline, const char *name, size_t length);

/* moments.c: for the step that has just been counted. `median_ns` is that of the steps before it. */
void moments_after_step(struct timeline *timeline, uint64_t median_ns, bool is_unusual);

/* ranges.c */
void ranges_apply(struct timeline *timeline, struct thread *thread, const struct note *note);
void ranges_add_to_totals(struct thread *thread);
void ranges_close_thread(struct timeline *timeline, struct thread *thread);
void ranges_close_started(struct timeline *timeline, uint64_t end_ns);
void ranges_replant(struct timeline *timeline, struct thread *thread);

/* collectives.c */
void collectives_enter(struct timeline *timeline, struct thread *thread, const struct frame *frame);
void collectives_describe(struct thread *thread, const struct note *note);
void collectives_exit(struct timeline *timeline, struct thread *thread);
void collectives_backward_ends(struct timeline *timeline, struct thread *thread, const struct frame *frame);
void collectives_announce_nccl(struct thread *thread, const struct note *note);
Pb__Collective *collectives_take_for_launch(struct thread *thread);
const Pb__Collective *collectives_add_kernel(struct timeline *timeline, const Pb__Collective *announced,
                                             const struct gpu_operation *operation);
void collectives_forget(struct thread *thread);

/* gpu.c */
void gpu_apply(struct timeline *timeline, struct thread *thread, const struct note *note);
void gpu_log_host(struct timeline *timeline, const struct thread *thread, uint64_t since_ns, const struct frame *frame,
                  uint32_t node);
bool gpu_clock_offset(const struct timeline *timeline, uint64_t *offset_ns);
void gpu_describe(const struct timeline *timeline, Pb__Process *process);
void gpu_count_undelivered(struct timeline *timeline);
void gpu_free(struct gpu *gpu);

enum gpu_settling {
    GPU_SETTLE_OLD,
    GPU_SETTLE_ALL,
    GPU_PREVIEW
};
void gpu_summarize(struct timeline *timeline, enum gpu_settling settling, Pb__Record *record, struct pool *pool);

/* windows.c */
void window_after_step(struct timeline *timeline, uint64_t now_ns, bool is_unusual);
void window_close(struct timeline *timeline, uint64_t now_ns);

/* position.c */
Pb__StackFrame *stack_frame_of(const struct name *name, uint32_t line, struct pool *pool);
