/* An operator's inputs, as the formats show them. */
#pragma once

#include "proto/operator_inputs.h"
#include "tools/text/json.h"

/* The keys that torch.profiler has for them, in an open object. None if there are no inputs. */
void inputs_write_as_kineto(yajl_gen json, struct input_reader inputs);

enum input_aspect {
    INPUTS_SHAPES, /* [[32,128],[]] */
    INPUTS_DTYPES, /* ["float32","Scalar"] */
};

/* JSON, with an item for each input, or NULL if there are none. The caller frees it. */
char *inputs_text(struct input_reader inputs, enum input_aspect aspect);
