/* The speeds that NVIDIA's data sheets give, for dense matrices. */
#pragma once

#include "collector/format/precision.h"

/* Operations a second, or 0 if the model is not known or has no unit for that precision. `model` is the driver's name
 * for it. That of float32 is TF32's, where the model has it. */
double gpu_peak_flops(const char *model, enum precision precision);
