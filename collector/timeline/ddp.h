/* DDP reduces its gradients in C++, and waits for that at the end of the backward pass. So on the CPU, the time that
 * the pass spent outside Python stands in for the collective: on a rank that was early, it is longer by the wait. */
#pragma once

#include "collector/timeline/timeline.h"

struct frame;
struct thread;

struct ddp {
    bool is_armed;  /* the next backward pass ends in an all-reduce */
    bool is_told;   /* the job says when it does. Else every forward pass of DDP's is taken to arm it */
    char group[64]; /* empty if unknown */
    uint32_t group_size;
    uint64_t python_ns; /* what the engine's Python hooks took in the last backward pass */

    /* The samples that have found this pass in the engine itself. */
    uint64_t sampled_ns, asleep_ns, running_ns;
    bool was_asleep;
    uint64_t reduced_site; /* of the last backward pass that reduced, until an update */
};

void ddp_forward_begins(struct thread *thread);
void ddp_describe(struct thread *thread, const struct note *note);
void ddp_take_sample(struct thread *thread);
void ddp_backward_ends(struct timeline *timeline, struct thread *thread, const struct frame *frame);
