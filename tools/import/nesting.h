/* Turns a thread's spans, given in order of their starts, into beginnings and ends that nest, however the spans
 * overlap. Frames, labels and operators each nest among themselves. */
#pragma once

#include "tools/import/names.h"
#include "tools/import/rounds.h"

enum stack_id {
    STACK_FRAMES,
    STACK_OPERATORS,
    STACK_LABELS,
    STACK_COUNT
};

/* Times are on the run's clock. */
struct span {
    const struct trace_name *name;
    uint64_t end_ns;
    uint64_t due_ns; /* the earliest end of this span and those around it */
    bool is_step;
    bool is_inferred; /* a frame that stands for operators, and grows with them */
};

struct nesting {
    struct rounds *rounds;
    uint32_t ring;
    uint64_t now_ns;
    ARRAY(struct span) stacks[STACK_COUNT];
    uint64_t shortened, too_deep;
};

void nesting_free(struct nesting *nesting);

/* Ends the spans that are over by then. */
void nesting_advance(struct nesting *nesting, uint64_t time_ns);

/* The same at a time that another thread has reached: an inferred frame that may still grow stays open. */
void nesting_catch_up(struct nesting *nesting, uint64_t time_ns);

/* Returns false if it is too deep to be recorded. The caller writes an operator's beginning, with its depth as its
 * identity. */
bool nesting_begin(struct nesting *nesting, enum stack_id stack, uint64_t start_ns, struct span span);

/* The innermost open span, or NULL. */
struct span *nesting_top(struct nesting *nesting, enum stack_id stack);

/* Moves the innermost frame's end later, as far as the frame around it allows. */
void nesting_extend(struct nesting *nesting, uint64_t end_ns);

/* Adds a record at the thread's present time. */
void nesting_write(struct nesting *nesting, struct round_record record);

/* The same for an instant, as near to its time as an inferred frame that may still grow allows. */
void nesting_write_at(struct nesting *nesting, uint64_t time_ns, struct round_record record);
