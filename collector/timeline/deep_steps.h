/* Which steps are deep. The job does not know its steps, only the *turns* of its loop, and records operators for whole
 * turns. A turn is mostly one step, but may straddle two, span several, or be a small part of one. So what a turn has
 * added up counts only once the steps that it lay in have ended, and it has proved to be a whole number of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/record.h"

struct ended_step;
struct thread;
struct timeline;

/* One deep turn, or several that wait for the same step to end. */
struct deep_stretch {
    uint64_t from_ns, to_ns; /* the first is 0 if there is none, and the second while it goes on */
    uint64_t skipped_ns;     /* between its turns */
    double steps;            /* the sum of its shares of those that have ended */
    uint32_t updates;
    bool is_flawed;   /* records were dropped, the job cut it short, or another thread runs the steps */
    bool is_atypical; /* it holds evaluation or compilation */
};

struct deep_steps {
    struct deep_stretch running, closed;
    const struct thread *thread;
    bool is_throughout;
    bool has_counted;
    uint32_t own_windows; /* how many deep stretches have had windows to themselves */
};

/* What has become of the closed turns. */
struct deep_verdict {
    uint32_t steps; /* that they make. 0: they do not count */
    bool is_atypical;
};

/* For those who add up deep turns, in two sets of sums. */
struct deep_events {
    /* Add the running sums to the closed ones, and begin afresh. */
    void (*turn_ended)(struct timeline *timeline, uint64_t now_ns);
    /* Keep the closed sums or drop them, and empty them. */
    void (*judged)(struct timeline *timeline, struct deep_verdict verdict);
};

static inline bool deep_turn_is_running(const struct deep_steps *deep)
{
    return deep->running.from_ns;
}
