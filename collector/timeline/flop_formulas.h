/* The arithmetic of one operator, from its inputs. As is usual for MFU, only matrix products, convolutions and
 * attention have any, a multiplication with its addition is two operations, and a mask saves none. */
#pragma once

#include "collector/format/precision.h"
#include "proto/operator_inputs.h"

struct flop_formula;

struct arithmetic {
    double flops; /* NAN if the inputs do not tell */
    enum precision precision;
    uint8_t device_type;
};

/* NULL for an operator that has none of its own. */
const struct flop_formula *flop_formula_of(const char *name);

struct arithmetic flop_formula_apply(const struct flop_formula *formula, struct input_reader inputs);
