/* The floating-point operations of deep steps. */
#pragma once

#include "collector/timeline/deep_steps.h"
#include "collector/timeline/flop_formulas.h"
#include "collector/timeline/timeline.h"

enum {
    MAX_FLOP_STEPS = 32
};

struct flop_sums {
    uint64_t start_ns; /* of the first operator that counted, or else a time in the turn */
    double flops[PRECISION_COUNT], recomputed, on_host;
    uint64_t samples, tokens;
    const char *uncounted;
    bool has_compiled_code;
};

/* The outermost open operator of a thread that has a formula. */
struct counted_operator {
    uint64_t number;
    const struct flop_formula *formula; /* NULL if there is none */
    struct arithmetic arithmetic;
};

struct flops {
    struct flop_sums running, closed;
    struct flop_sums steps[MAX_FLOP_STEPS]; /* each of one step */
    uint32_t count, thinnings, offered;
    char gpu_model[96];
};

void flops_operator_begins(struct timeline *timeline, struct thread *thread, const struct open_operator *begun);
void flops_operator_ends(struct timeline *timeline, struct thread *thread, const struct open_operator *ended);
void flops_take_launch(struct timeline *timeline, const struct note *note);
void flops_take_gpu_model(struct flops *flops, const struct note *note);
void flops_take_batch(struct timeline *timeline, uint64_t samples, uint64_t tokens);

/* As struct deep_events has them. */
void flops_turn_ended(struct timeline *timeline, uint64_t now_ns);
void flops_judged(struct timeline *timeline, struct deep_verdict verdict);

/* The message borrows from the timeline. */
void flops_describe(const struct flops *flops, Pb__Workload *workload, struct pool *pool);
