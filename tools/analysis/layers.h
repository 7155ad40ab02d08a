/* What each layer of a rank's models costs in a step, and which of them stand out from their like. */
#pragma once

#include "collector/format/layer_part.h"
#include "tools/analysis/figures.h"
#include "tools/analysis/layer_patterns.h"
#include "tools/analysis/operators.h"

/* One layer, or the sum of several that are alike. Its times are per step. */
struct layer_row {
    struct layer_identity is;
    size_t count;
    double calls, total_ns[LAYER_PART_COUNT], self_ns[LAYER_PART_COUNT];
    double cost_ns;   /* its own time, on the host or on the GPU: whichever the layers keep busy */
    double steady_ns; /* its forward pass there, without the window in which that was slowest */

    /* Of an odd one. */
    size_t like_count;
    double usual_ns; /* the median `steady_ns` of its like */
    bool is_odd, is_within_odd;
};

typedef ARRAY(struct layer_row) layer_rows;

struct layer_figures {
    const struct rank *rank;
    uint64_t steps, deep_steps; /* that the forward and the backward times are of. Without any, those are unknown */
    uint64_t gpu_steps, deep_gpu_steps;
    bool are_on_gpu, has_several_models;
    double cost_ns;    /* of all */
    layer_rows rows;   /* most costly first, as the next are */
    layer_rows folded; /* a row for each set of like layers, and one for each odd one */
};

/* In the rank's selected steps. */
struct layer_figures layer_figures_of(const struct job *job, const struct rank *rank,
                                      const struct rank_figures *of_steps);
void layer_figures_free(struct layer_figures *figures);

/* The costliest of the forward pass in a layer or under it, or NULL. */
const struct operator_row *layer_costliest_operator(const struct layer_figures *figures, const struct layer_row *layer,
                                                    const struct operators *operators);
