/* What a NAME_LAYER in a window's totals measures, by its `line`. The total includes the layers that it calls, and the
 * self time does not. The numbers are stored on disk. */
#pragma once

enum layer_part {
    LAYER_FORWARD, /* only this part counts the layer's calls */
    LAYER_BACKWARD,
    LAYER_FORWARD_GPU,
    LAYER_BACKWARD_GPU,
    LAYER_PART_COUNT,
    LAYER_MEASURED_STEPS = 64, /* no layer: its calls are the steps that the backward parts are of */
};
