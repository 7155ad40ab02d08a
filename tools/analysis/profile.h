/* Adding up windows: by function, and by the line of user code that the time lay under. */
#pragma once

#include "tools/analysis/job.h"

/* Which windows count: those that overlap both ranges. */
struct scope {
    uint32_t first_step, end_step;
    uint64_t from_ns, to_ns;
};

extern const struct scope WHOLE_RUN;

/* The time from the start of one of a process's steps to the end of another, for windows that know nothing of steps. */
struct scope scope_in_time(const struct process *process, uint32_t first_step, uint32_t end_step);
struct scope scope_in_steps(uint32_t first_step, uint32_t end_step);
bool window_is_in(const struct window *window, struct scope scope);

static inline uint32_t window_step_count(const struct window *window)
{
    return (uint32_t)minus_or_zero(window->end_step, window->first_step) + window->unnumbered_steps;
}

/* The windows of a process that the job's selection of steps covers. */
struct scope selected_scope(const struct job *job, const struct member *member);

struct sides {
    struct scope before, after;
};

/* A rank's selected steps on each side of a change. A window that straddles it would blur both, so it counts for a side
 * only where that has no other. */
struct sides sides_of_change(const struct rank *rank, uint32_t onset);

bool is_gpu_operation(const struct symbol *symbol);

/* Adds to a table with a row for each of the run's symbols. A function's modules are counted with the function. */
void totals_add(struct total *by_symbol, const struct process *process, struct scope scope);

enum {
    SITE_COMPILE = PHASE_COUNT,
    SITE_KINDS
};

/* A line of the innermost user code on a stack; see culprit.h. */
struct site {
    const struct symbol *function;
    uint32_t line;
    uint64_t ns[SITE_KINDS];        /* the lead thread's time, by phase. Imports and evaluation are left out */
    uint64_t asleep_ns, running_ns; /* the part of its work that samples covered */
    uint64_t own_sampled_ns;        /* of that, what was in the function itself */
    uint64_t syncs, allocation_ns, gpu_ns, gpu_idle_ns;
};

struct sites {
    ARRAY(struct site) list; /* in order of function and line */
    uint32_t steps;          /* how many the windows covered */
};

/* Adds a process's time. Of a loader's worker, only what it spent fetching. */
void sites_add(struct sites *sites, const struct process *process, struct scope scope);
struct sites sites_of_window(const struct process *process, const struct window *window);
const struct site *sites_find(const struct sites *sites, const struct symbol *function, uint32_t line);

/* Some of the work of a window's sites, by the very frame that it was done in, whoever's code that is. */
struct frame_work {
    const struct symbol *frame;
    uint64_t calls, ns, asleep_ns;
};

typedef ARRAY(struct frame_work) frame_works;

frame_works frame_works_of_window(const struct process *process, const struct window *window);

/* All but waiting for peers and for the GPU. */
uint64_t site_work_ns(const struct site *site);

const char *site_function_name(const struct site *site);

/* "read_shard (data.py:27)" */
const char *site_text(const struct site *site);

/* GPU time under one nn.Module class, or of one kernel, with where most of it was launched. */
struct gpu_share {
    const char *name;
    Pb__NameKind kind;
    uint64_t calls, self_ns, total_ns;
    struct site launched_at;
    uint64_t last_counted;
};

typedef ARRAY(struct gpu_share) gpu_shares;

/* Adds to a table with a row for each of the run's symbols. */
void gpu_shares_add(struct gpu_share *by_symbol, const struct process *process, struct scope scope);

/* Turns that table into lists, most costly first. */
void gpu_shares_list(const struct run *run, const struct gpu_share *by_symbol, gpu_shares *kernels,
                     gpu_shares *modules);
