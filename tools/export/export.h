/* One replay serves every format. It takes the hosts one at a time, and hands a format what lies in the wanted time.
 * Times are on the process's own clock until export_time() converts them. */
#pragma once

#include "collector/timeline/observer.h"
#include "tools/export/coverage.h"

struct export_plan {
    bool folds;                        /* each import and each compilation is one slice, with nothing inside */
    uint64_t last_ns;                  /* of a run without steps, only so much from its end. 0: all */
    bool weighs_gpu;                   /* for folded stacks */
    bool narrows_steps, narrows_ranks; /* the job's selection is smaller than what the user asked for */
    uint32_t gone_step; /* plus 1: where the worst finding began, if that step would have been taken and is gone */
};

struct export_result {
    uint64_t slices;
    uint64_t files, other_files; /* in a folder: those written, and traces that were there before */
    uint32_t damaged_frames;
    bool has_deleted_detail, has_dropped_records;
};

struct exporter {
    const struct job *job;
    const struct export_format *format;
    struct export_plan plan;
    const char *path;
    void *state;                        /* the format's own */
    struct exported_process *processes; /* by index of member */
    uint64_t slice_ids;
    struct export_result result;
};

struct exported_process {
    struct exporter *exporter;
    const struct member *member;
    struct exported_process *group; /* a worker's or helper's rank; else itself */
    const struct process *stepper;  /* whose steps this one's time is counted in */
    uint64_t from_ns, to_ns;        /* what is wanted */
    struct timeline *timeline;      /* while it is being replayed */
    uint32_t timeline_count;        /* a gap in the detail begins a new one */
    void *state;                    /* the format's own */

    /* slices.c's own. After a gap, open frames are stated again with their true starts, but go on from `resumed_ns`. */
    uint64_t written_ns, resumed_ns, phases_until_ns;
    ARRAY(struct exported_thread *) threads;
    struct launch_slice *launches;
    struct forward_slice *forwards;
};

enum {
    DOMAIN_FRAMES = -1
};

/* The slices of one stack nest. A thread has one for its frames, and one for each domain of ranges. */
struct slice_stack {
    struct exported_thread *thread;
    int64_t domain;
    ARRAY(struct host_slice) open;
    uint64_t tag; /* the format's own */
};

struct exported_thread {
    uint32_t tid;
    char *name;
    ARRAY(struct slice_stack *) stacks;
    uint64_t phase_since_ns;
    uint8_t phase;
};

struct host_slice {
    uint64_t id;               /* from 1, within the export */
    struct slice_stack *stack; /* NULL for a range that may end on another thread */
    uint32_t depth;            /* where that is not 0, the parent lies just before this slice */
    const char *category, *text;
    const struct name *function;      /* NULL for a range or an operator */
    const struct open_operator *call; /* of an operator, and it lasts for the call that is given the slice. Else NULL */
    const struct name *operator_name; /* the same, and it lasts */
    uint64_t operator_number;
    const char *native_stack;         /* only as it begins; NULL if none */
    const struct argument *arguments; /* they last for the call that is given the slice */
    size_t argument_count;
    uint64_t start_ns, end_ns, children_ns;
    uint64_t launch;        /* as in struct frame */
    uint64_t open_range_ns; /* as a frame ends: when the latest range or operator that is still open began, or 0 */
    uint64_t outer_ns;      /* as a frame or an operator ends: when the innermost of those around it began, or 0 */
    uint64_t
        operator_id; /* of a CUDA call, the slice of the operator that made it; of a node, of its forward operator */
    uint16_t called_at_line;
    uint8_t phase;
    uint64_t tag, inner_ns; /* the format's own */
};

/* The slice of an operator that a node of a backward pass may come to name. */
struct forward_slice {
    uint64_t number, id, start_ns, end_ns;
    uint32_t tid;
};

/* The slice of the call that launched some GPU work. */
struct launch_slice {
    uint64_t launch, id, start_ns, end_ns;
    uint64_t operator_id; /* or 0 */
    uint32_t tid;
    uint32_t operations; /* that were handed over before the present one */
};

enum gap {
    GAP_DELETED,
    GAP_DAMAGED,
    GAP_DROPPED
};

extern const char *const GAP_TITLES[];

/* Any of the functions but `begin` and `end` may be NULL. */
struct export_format {
    const char *name, *noun, *advice;
    uint64_t max_slices; /* of an export that the user has not narrowed. 0: no limit */
    bool needs_ranks;
    bool shows_earlier_work; /* GPU work that ran in the wanted time, and was launched before it */

    void (*begin)(struct exporter *exporter);
    void (*end)(struct exporter *exporter);
    /* A group's processes have all begun before one ends. */
    void (*process_begins)(struct exported_process *process);
    void (*process_ends)(struct exported_process *process);
    void (*timeline_ends)(struct exported_process *process);

    /* From the summaries, before the detail. */
    void (*step)(struct exported_process *process, uint32_t index, const struct step *step);
    void (*collective)(struct exported_process *process, const struct collective *collective);
    /* Asks for a replay before the real one, of the GPU operations alone. */
    void (*survey_operation)(struct exported_process *process, const struct gpu_operation *operation);

    void (*slice_begins)(struct exported_process *process, struct host_slice *slice);
    void (*slice_ends)(struct exported_process *process, struct host_slice *slice);
    void (*mark)(struct exported_process *process, struct host_slice *instant);
    /* Of the thread that runs the steps, in order. `other` is left out. */
    void (*phase)(struct exported_process *process, uint8_t phase, uint64_t start_ns, uint64_t end_ns);
    /* `launch` is NULL if the launch is not in the export. */
    void (*operation)(struct exported_process *process, const struct gpu_operation *operation,
                      const struct launch_slice *launch);
    void (*gpu_memory)(struct exported_process *process, uint64_t time_ns, uint32_t device, uint64_t bytes);
    void (*gap)(struct exported_process *process, enum gap gap, uint64_t start_ns, uint64_t end_ns);
};

extern const struct export_format FORMAT_PERFETTO, FORMAT_KINETO, FORMAT_SQLITE, FORMAT_FOLDED;

/* hosts.c */
struct export_result export_job(const struct job *job, const struct export_format *format, struct export_plan plan,
                                const char *path);

/* slices.c */
struct timeline_observer export_observer(struct exported_process *process);
void export_gap(struct exported_process *process, enum gap gap, uint64_t start_ns, uint64_t end_ns);
/* For a node of a backward pass. NULL if its forward operator is not in the export. */
const struct forward_slice *export_forward_of(const struct exported_process *process, const struct open_operator *node);
void export_timeline_ends(struct exported_process *process);
void export_threads_free(struct exported_process *process);

static inline uint64_t export_clipped(const struct exported_process *process, uint64_t time_ns)
{
    return time_ns < process->from_ns ? process->from_ns : time_ns > process->to_ns ? process->to_ns : time_ns;
}

/* On the job's clock. */
static inline uint64_t export_time(const struct exported_process *process, uint64_t time_ns)
{
    return job_time(process->exporter->job, process->member->process, time_ns);
}

/* labels.c: what the formats call things. */
const char *export_phase_name(uint8_t phase);
const char *export_domain_name(int64_t domain);
const char *export_operation_category(const struct gpu_operation *operation);
uint64_t export_operation_bytes(const struct gpu_operation *operation);
/* "arg_epoch", so that it cannot be taken for one of a format's own. The caller frees it. */
char *export_argument_key(const struct argument *argument);
/* These four last until the next call of the same function. */
const char *export_frame_title(const struct name *name);               /* "forward", "nn.Module: Linear" */
const char *export_site(const struct name *function, uint32_t line);   /* "forward (model.py:88)", or NULL */
const char *export_launch_site(const struct gpu_operation *operation); /* the same, by that function */
const char *export_native_stack(const struct thread_view *thread);     /* a line for each frame, or NULL */
/* Its path, or else its class; or NULL. Either argument may be NULL. */
const char *export_layer_name(const struct layer *layer, const struct name *module);
/* The caller frees it. */
char *export_thread_name(const struct exported_process *process, const struct thread_view *thread);

static inline int64_t export_step(const struct exported_process *process, uint64_t time_ns)
{
    return step_at(process->stepper, process->exporter->job->run->plan.sought.first, time_ns);
}

/* The step that launched it, or else that it ran in. */
static inline int64_t export_operation_step(const struct exported_process *process,
                                            const struct gpu_operation *operation)
{
    return export_step(process, operation->launch_ns);
}
