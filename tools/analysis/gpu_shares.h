/* Adding up windows by kernel, by nn.Module class and by device. */
#pragma once

#include "tools/analysis/profile.h"

struct gpu_amount {
    uint64_t calls, self_ns, total_ns;
};

/* The GPU time of one kernel, with where most of it was launched, or that under one nn.Module class. A module has only
 * the computation of its forward pass. */
struct gpu_share {
    const char *name;
    Pb__NameKind kind;
    bool communicates;
    struct gpu_amount all, in_steps;
    struct site launched_at;
    const struct call_node *last_counted; /* within one window */
};

typedef ARRAY(struct gpu_share) gpu_shares;

/* Adds to a table with a row for each of the windows' symbols. Returns how many steps `in_steps` has gained. `steps` is
 * NULL for a process whose steps are not to be told apart from the rest. */
uint32_t gpu_shares_add(struct gpu_share *by_symbol, const struct process *process, struct scope all,
                        const struct scope *steps);

/* `symbols` has the run's for each index of those that `part` was added up with. */
void gpu_share_merge(struct gpu_share *sum, const struct gpu_share *part, const struct symbol *const *symbols);

/* Turns that table into lists, most costly in the steps first. */
void gpu_shares_list(const struct run *run, const struct gpu_share *by_symbol, gpu_shares *kernels,
                     gpu_shares *modules);

struct device_figures {
    uint32_t device;
    struct gpu_figures figures; /* with its kernels, its four kinds of time and its memory */
};

typedef ARRAY(struct device_figures) device_list;

/* Each device that had work in the scope, in rising order. It is idle for all that is left of the process's span. */
device_list devices_in(const struct process *process, struct scope scope);
