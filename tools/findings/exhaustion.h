/* A job that died because memory or descriptors ran out. */
#pragma once

#include "tools/findings/leaks.h"

struct exhaustion {
    const struct rank *rank; /* NULL if the job did not die of that */
    enum resource resource;
    bool was_killed;
    const Pb__MemoryPool *pool; /* whose last moment is that of the death, or NULL */
};

struct exhaustion job_exhaustion(const struct job *job);

/* Whether the allocator held enough that was free, in pieces that were all too small. */
bool moment_is_fragmented(const Pb__MemoryMoment *moment);
