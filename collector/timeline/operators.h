/* torch's operators. They nest on a stack of their own, since they need not nest with Python's frames. */
#pragma once

#include "collector/timeline/names.h"
#include "proto/operator_inputs.h"

struct layer;

/* Where an operator was called, or for one of a backward pass, where the forward operator was. */
struct operator_place {
    const struct name *function; /* the innermost of user code, as culprit.h says. Any of these may be NULL */
    const struct name *module;   /* the innermost frame that calls one */
    const struct layer *layer;
    uint32_t line;
};

struct open_operator {
    struct name *name;
    uint64_t number; /* in this timeline, from 1 */
    uint64_t start_ns;
    struct input_reader inputs;
    struct operator_place place;
    int64_t sequence;      /* autograd's number, or -1 */
    uint64_t torch_thread; /* with it: torch's number of the thread that ran the forward operator */
    uint64_t forward;      /* of a node: the number of that operator, or 0 */
    bool is_node;          /* of a backward pass */
    bool is_backward;      /* it is a node, or lies in one's evaluation */
    uint8_t phase;
    bool seen; /* the observer's own */
};
