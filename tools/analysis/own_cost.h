/* What the profiler itself cost. */
#pragma once

#include "tools/analysis/job.h"

/* In the attempt that is shown, whatever is selected; the disk, in the whole run. The hooks are estimated, and the rest
 * is measured. */
struct own_cost {
    double hooks_ns, sender_ns, collector_ns; /* CPU time */
    double rank_ns;                           /* how long the ranks were recorded for, summed */
    uint64_t process_bytes, collector_bytes;  /* the most in any one */
    uint64_t disk_bytes;
};

struct own_cost job_own_cost(const struct job *job);

static inline double own_cpu_ns(const struct own_cost *cost)
{
    return cost->hooks_ns + cost->sender_ns + cost->collector_ns;
}
