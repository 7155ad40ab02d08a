/* The memory and the descriptors that this process holds, from /proc. Only for the sender. What is slow to read is read
 * less often, so that it never takes more than a small share of a core. */
#pragma once

#include <stdbool.h>

#include "proto/events.pb-c.h"

struct footprint {
    uint64_t private_bytes; /* resident, and of no file. A fork child's includes what it shares with its parent */
    uint64_t descriptors;
};

/* Returns false if it is too soon to look again. */
bool footprint_measure(struct footprint *footprint, uint64_t now_ns);

/* Once the status says whether the process is a worker. */
void footprint_describe(Pb__Status *status, uint64_t now_ns);
