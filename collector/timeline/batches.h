/* How many samples and tokens each step takes in. */
#pragma once

#include "collector/timeline/timeline.h"

struct frame;
struct thread;

/* A pass of a model, and the input that it was given. */
struct model_pass {
    uint64_t module, site, start_ns;
    const char *class_name;
    uint64_t sizes[LIMIT_RECORD_ARGS];
    unsigned dimensions, flags;
};

struct batches {
    struct model_pass waiting; /* for a backward pass */
    uint64_t waiting_count;    /* it, and its repeats */
    bool waiting_was_used, saw_unknown;

    struct model_pass counted;               /* the latest */
    uint32_t counted_step;                   /* plus 1 */
    uint32_t training;                       /* its first step */
    uint64_t counted_passes, unclear_passes; /* in that training */
    bool reduces_in_forward;
    uint32_t ddp_size;
};

void batches_take(struct timeline *timeline, struct thread *thread, const struct note *note);
void batches_backward_begins(struct timeline *timeline, struct thread *thread, const struct frame *frame);
void batches_collective_begins(struct timeline *timeline, const struct frame *frame, const char *operation);
void batches_step_ends(struct batches *batches);

/* The message borrows from the timeline. */
void batches_describe(const struct timeline *timeline, Pb__Workload *workload);
