/* Whether a level, such as memory, keeps growing with the steps. One that has risen and then stayed does not, nor one
 * that rises and falls, nor one that rises ever more slowly. */
#pragma once

#include "tools/analysis/job.h"

struct level {
    uint32_t step;
    double value;
};

typedef ARRAY(struct level) levels;

struct growth {
    double per_step; /* 0: it does not grow */
    uint32_t first_step, last_step;
    double from, to;
};

/* How much growth matters: both an amount, and a share of the level that it began at. */
struct least_growth {
    double amount, share;
    bool is_cut_short; /* it ran out, so a few steps are evidence enough */
};

/* A counter at the ends of the buckets of some steps, where it is known. The caller frees them. */
levels levels_of(const struct process *process, struct step_range steps, enum counter_id counter);

struct growth levels_growth(const levels *series, struct least_growth least);
struct growth rank_growth(const struct rank *rank, enum counter_id counter, struct least_growth least);
