/* How much work the job gets done in a second of its steps. */
#pragma once

#include "collector/format/precision.h"
#include "tools/analysis/figures.h"
#include "tools/analysis/gpu_shares.h"

struct rate {
    double value;       /* NAN if it is not known */
    const char *method; /* how it was got and what it leaves out, or why it is not known */
};

struct throughput {
    struct rate samples, tokens;      /* a second, of the selected ranks together */
    double rank_samples, rank_tokens; /* the same for the mean rank, which may be known where those are not */
    struct rate flops, mfu;           /* in a step of the mean rank; and as a share of its GPUs' peak */
    double flops_per_second, recomputed_flops;
    bool is_lower_bound;      /* compiled kernels may have done more */
    const char *gpu_model;    /* or NULL */
    enum precision precision; /* of most of the FLOPs */
};

/* `figures` and `devices` go by index of rank. The texts are phrases. */
struct throughput job_throughput(const struct job *job, const struct rank_figures *figures, const device_list *devices);

/* "1.25 T" */
const char *phrase_scaled(double number);
