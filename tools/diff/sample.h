/* One side of a comparison: what the steps of a job cost, by block. */
#pragma once

#include "tools/analysis/profile.h"
#include "tools/diff/conditions.h"
#include "tools/diff/estimate.h"

enum item_kind {
    ITEM_FUNCTION,        /* of the user's, with the libraries that it calls, without waiting for peers or the GPU */
    ITEM_WORKER_FUNCTION, /* the same, summed over a rank's loader workers */
    ITEM_KERNEL,
    ITEM_LAYER, /* its forward pass, without its sublayers */
    ITEM_LAYER_GPU,
    ITEM_OWN_WORK, /* the time of the ITEM_FUNCTIONs again, by the very frame that it was spent in */
    ITEM_FRAME,    /* the self time of any function or operator. These tell how fast the machine was */
};

/* The same in two runs if its kind, name and file's name are: lines and folders change with every edit and checkout. */
struct item {
    enum item_kind kind;
    const char *name;
    struct site site; /* a function's costliest line, or where most of a kernel was launched; or no function */
    double ns[BLOCKS];
    double calls;     /* not of a function */
    double asleep_ns; /* apart from waiting for work that the job's own threads and workers do */
    double site_ns;
    bool is_users;
    const struct symbol *symbol; /* the first that it was known by */
    size_t count;                /* of the like layers that it stands for in a change */
    UT_hash_handle hh;
    char key[];
};

struct sample {
    const struct job *job;
    size_t ranks;
    uint32_t first_step, end_step;

    /* Sums over the ranks, by block. */
    double steps[BLOCKS], step_ns[BLOCKS], phases_ns[PHASE_COUNT][BLOCKS];
    double window_steps[BLOCKS];                /* those that the items cover */
    double gpu_steps[BLOCKS];                   /* the same for kernels, whose records come late */
    double peaks[BLOCKS], window_peaks[BLOCKS]; /* how many of those steps have a periodic cost */
    double swings[BLOCKS]; /* how much slower than its mean the machine was, as a share. See pace.c */
    double asleep_ns[PHASE_COUNT], work_ns[PHASE_COUNT]; /* of all the functions */
    double gpu_busy_ns;
    struct conditions conditions;
    struct item *items;
};

/* Of one rank, or with NULL, of the selected ones. */
struct sample sample_take(const struct job *job, const struct rank *only);

struct estimate sample_estimate(const struct sample *sample, const struct item *item);

/* The item of this sample that is the same as one of another, or NULL. */
const struct item *sample_find(const struct sample *sample, const struct item *like);

static inline double blocks_sum(const double *blocks)
{
    double sum = 0;
    for (size_t i = 0; i < BLOCKS; i++)
        sum += blocks[i];
    return sum;
}

static inline bool item_is_on_gpu(const struct item *item)
{
    return item->kind == ITEM_KERNEL || item->kind == ITEM_LAYER_GPU;
}

static inline bool item_is_layer(const struct item *item)
{
    return item->kind == ITEM_LAYER || item->kind == ITEM_LAYER_GPU;
}

static inline double item_asleep_share(const struct item *item)
{
    return item->asleep_ns > 0 ? item->asleep_ns / blocks_sum(item->ns) : 0;
}

/* Whether most of its cost came after the first block, into which warm-up may reach on one side and not the other. */
static inline bool item_outlasts_start(const struct item *item)
{
    return item->ns[0] < blocks_sum(item->ns) / 2;
}
