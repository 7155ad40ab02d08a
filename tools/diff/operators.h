/* How the operators of a deep step differ. Deep steps are too few to show the noise of their times, so what counts as a
 * change is only what is exact: how often an operator is called, and on which shapes. */
#pragma once

#include "tools/analysis/operators.h"
#include "tools/diff/sample.h"
#include "tools/text/json.h"

struct operator_side {
    double calls, self_ns, gpu_ns;
    struct operator_row example; /* the costliest of what the other side lacks, or else of all. It may have no name */
    bool has_own_shapes;         /* which the other side lacks */
};

/* All the calls of one operator, in the forward or in the backward pass. */
struct operator_change {
    const char *name;
    bool is_backward;
    struct operator_side before, after;
    double change_ns; /* on the GPU, if both runs have one */
};

struct operator_changes {
    ARRAY(struct operator_change) list; /* those that have changed first, each group by the change in its time */
    bool are_on_gpu;
    double step_ns; /* of all the operators, on the side that has more */
};

/* Of one rank on each side: that with this number, or the lowest selected one if it is negative. Empty unless both have
 * a deep step. It lasts until phrases_free(). */
struct operator_changes operators_compare(const struct job *before, const struct job *after, int64_t rank);

/* `top` is as for comparison_write_text(). */
void operator_changes_write_text(const struct operator_changes *changes, long top, FILE *out);
void operator_changes_write_json(const struct operator_changes *changes, size_t rows, yajl_gen json);
