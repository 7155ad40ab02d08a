/* One process as it has been read, and the steps of it that are looked at. */
#pragma once

#include "collector/format/activity.h"
#include "proto/record.h"
#include "tools/read/collectives.h"
#include "tools/read/steps.h"
#include "tools/read/windows.h"

/* What one collector wrote. */
struct part {
    struct run *run;
    char *path;
    Pb__Part *info;
    size_t index; /* in run.parts */
    size_t host;  /* numbers the hosts of the run */
    bool is_being_written;
    uint32_t damaged_frames;
    uint32_t missing_segments; /* of detail that it lists */
    uint64_t missing_events;   /* in those, if it says */
    bool was_killed_whole;     /* together with its processes */
    bool has_outcome;          /* it was never closed, and `prof run` saw the job end, */
    int outcome;               /* with this status from waitpid() */

    /* The reader's own. */
    size_t place;                  /* among its host's */
    uint32_t last_frame;           /* that was read */
    ARRAY(uint32_t) window_frames; /* those up to it that hold a window or an ending, in rising order */
    bool has_bad_window;
};

struct time_range {
    uint64_t from_ns, to_ns;
};

/* The part of a process that belongs to one training. */
struct cut {
    uint32_t first_step, end_step;
    uint64_t start_ns;                   /* when the training before it had done its work */
    uint64_t from_ns, to_ns;             /* when it, and the next, first called their models */
    const Pb__Training *training, *next; /* either may be NULL */
    bool goes_on;                        /* so the process's ending is not this training's */
};

/* Each collector counts a process's steps from 0. */
struct reconnection {
    size_t place; /* of its part */
    uint32_t step_offset;
};

/* Steps have three numberings: as a collector stored them; as they were folded, from the process's first; and as they
 * are shown, from the first of a training, or the first that all ranks saw. Functions on a process take the last. */
struct process {
    uint64_t id;
    size_t index;                   /* in run.processes */
    struct part *first_part, *part; /* the first and the last that it was recorded in */
    Pb__Process *info;              /* never NULL, and nor is its status */
    uint64_t events, losses[LOSS_KIND_COUNT];
    struct {
        size_t count;
        uint32_t base; /* the folded number of step 0 */
    } steps;
    struct step_digest step_digest;       /* by folded number */
    struct collective_digest collectives; /* so are its tallies and times. Its sample has the numbers shown */
    uint32_t reconnections;
    uint32_t step_offset;            /* from the numbers in `info` to those shown; see process_step_number() */
    ARRAY(Pb__Training *) trainings; /* if there are several. Their steps are folded numbers */
    struct process *predecessor;     /* what it was before an exec, which is now part of this */
    bool is_cut;
    struct cut cut;

    /* The analysis fills these in. */
    ARRAY(struct time_range) pauses; /* those that figures per step leave out */
    bool sets_deep_steps_aside;
    double deep_excess_ns[ACTIVITY_COUNT]; /* what those took beyond the times that they have been given */
    bool has_gpu_gaps;                     /* some step may lack GPU data */

    /* The reader's own. */
    struct resolution resolution;
    step_list needed_edges; /* folded numbers */
    bool is_blurred;        /* the reading has lost one of those */
    struct process *successor;
    uint32_t steps_before_exec, unnumbered_steps;
    ARRAY(struct reconnection) connections;
    size_t earlier_trainings;                                 /* under earlier collectors */
    uint64_t earlier_events, earlier_losses[LOSS_KIND_COUNT]; /* the same */
    struct window_reading kept_windows;
    window_list lent_windows;
    bool keeps_windows, has_lent_windows;
    UT_hash_handle hh;
};

struct process *process_new(uint64_t id);
struct process *process_copy(const struct process *process); /* without a predecessor */
void process_free(struct process *process);                  /* with any */

/* In a table by id. After an exec, that is the process that it became. */
struct process *process_find(struct process *table, uint64_t id);

/* For a step that the process's `info` names. Negative if that came before step 0. */
static inline int32_t process_step_number(const struct process *process, uint32_t stored_number)
{
    return (int32_t)(stored_number + process->step_offset);
}

/* Known also in a reading of a few steps. */
static inline uint32_t process_steps_begun(const struct process *process)
{
    const Pb__Position *position = process->info->position;
    int32_t step = position ? process_step_number(process, position->step) : 0;
    return step > 0 && (size_t)step > process->steps.count ? (uint32_t)step : (uint32_t)process->steps.count;
}

/* When it ended, or was last heard of. */
static inline uint64_t process_end_ns(const struct process *process)
{
    return process->info->end_ns ? process->info->end_ns : process->part->info->written_ns;
}

static inline bool process_has_gpu(const struct process *process)
{
    return process->step_digest.has_gpu;
}

static inline bool process_does_work(const struct process *process)
{
    return process->steps.count || process->info->launches || process_has_gpu(process);
}

static const struct step_range ALL_STEPS = {0, INT32_MAX};

/* The folded numbers of some steps. They include any that were begun and not ended, unless a later training's. */
struct step_range process_folded(const struct process *process, struct step_range steps);

/* The sums of some steps. Where the range ends within a bucket, it gets an even share of that. */
struct step process_steps(const struct process *process, struct step_range steps);
struct step process_step(const struct process *process, size_t number);
struct gpu_figures process_gpu(const struct process *process, struct step_range steps);

/* Goes through the buckets of a range. One that reaches past it is seen as its share of it. */
struct bucket_walk {
    const struct buckets *buckets;
    struct step_range folded;
    size_t index;
    struct any_bucket share;
};

struct bucket_walk *process_walk(struct bucket_walk *walk, const struct process *process, struct step_range steps,
                                 bool of_gpu);

/* NULL after the last. The bucket has its folded number: see process_bucket_steps(). */
const void *bucket_walk_next(struct bucket_walk *walk);

#define BUCKETS_EACH(type, name, process, of_gpu, ...)                                                                 \
    for (struct bucket_walk name##_place, *name##_walk = process_walk(&name##_place, process, __VA_ARGS__, of_gpu);    \
         name##_walk; name##_walk = NULL)                                                                              \
        for (const type *name; ((name) = bucket_walk_next(name##_walk));)
#define STEPS_EACH(name, process, ...) BUCKETS_EACH (struct step, name, process, false, __VA_ARGS__)
#define GPU_STEPS_EACH(name, process, ...) BUCKETS_EACH (struct gpu_step, name, process, true, __VA_ARGS__)

/* The numbers shown, of a bucket from a walk or a slice. */
static inline struct step_range process_bucket_steps(const struct process *process, const struct bucket *bucket)
{
    return (struct step_range){bucket->first - process->steps.base,
                               bucket->first + bucket->count - process->steps.base};
}

/* The step itself, or the next that was recorded. All zero if there is none. */
struct step process_recorded_step(const struct process *process, uint32_t number);

/* The first step that ended after a time, or the number of steps. One that was lost goes by the next that was not. */
uint32_t process_step_ending_after(const struct process *process, uint64_t time_ns);

/* The very buckets of a range, for the analysis to write in. They last until the next call. */
struct step_slice {
    struct step *items;
    size_t count;
};

struct step_slice process_slice(struct process *process, struct step_range steps);

/* Says that sums up to this step must be exact. If they cannot be, it `is_blurred`. */
void process_need_edge(struct process *process, uint32_t step);

/* The same for all that goes by steps: percentiles and the totals of collectives too. */
void process_need_section(struct process *process, uint32_t step);

/* Its sample of collectives is of other steps than those of ranks that were attached to at other moments. */
static inline bool process_is_sampled_askew(const struct process *process)
{
    return process->collectives.is_thinned && process->unnumbered_steps &&
           process->resolution.origin + process->steps_before_exec != process->steps.base;
}

/* Takes away the first steps, and numbers the rest from 0. What happened in them now comes before the first step. */
void process_renumber_steps(struct process *process, uint32_t new_first);
void collectives_renumber(collective_list *collectives, uint32_t new_first);
