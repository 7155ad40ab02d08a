/* Matching collectives across ranks, and aligning the hosts' clocks on them. */
#pragma once

#include "tools/analysis/job.h"

/* One rank's part in a collective. The parts of one collective lie next to each other. */
struct participation {
    struct collective *collective;
    const struct rank *rank;
    uint32_t ordinal; /* among this rank's collectives that look the same */
    bool begins;      /* the first part of its collective */
};

typedef ARRAY(struct participation) participations;

/* Aligns the clocks, and fills in each collective's wait. Of a rank that has NCCL kernels, only those are kept: its
 * Python calls merely queue them. DDP's wait moves from `backward` to `collectives` in the steps. */
void job_match_collectives(struct job *job);

/* clocks.c */
void clocks_align(struct job *job, const participations *parts);
