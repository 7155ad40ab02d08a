/* What grows in a rank, where it is made, and when it will run out. */
#pragma once

#include "tools/analysis/growth.h"

enum resource {
    RESOURCE_DEVICE,
    RESOURCE_HOST,
    RESOURCE_WORKERS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_COUNT
};

enum leak_form {
    LEAK_NONE,
    LEAK_TENSORS,
    LEAK_OUTSIDE_TENSORS,
    LEAK_UNDIVIDED, /* tensors were not followed or not all known, or it is no memory */
    LEAK_COPIED,    /* workers copy what they have inherited */
};

struct leak {
    enum leak_form form;
    struct growth growth;
    double outside_per_step; /* what grows beside the tensors, if that is much */

    /* Of tensors. */
    const Pb__MemoryPool *pool;
    const Pb__MemoryPlace *place;      /* to blame, or NULL */
    const Pb__MemoryHolder *largest;   /* of the holders that belong to that */
    double place_share, largest_share; /* of the growth */

    uint64_t limit, left; /* 0 if unknown */
};

/* `has_run_out` lets less evidence do. */
struct leak rank_leak(const struct rank *rank, enum resource resource, bool has_run_out);
