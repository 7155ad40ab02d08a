/* A report's layers, in each form. */
#pragma once

#include "tools/report/report.h"

void write_layers_text(const struct report *report, FILE *out);

/* The keys `layers`, `layer_groups` and `layers_cover` of an open object. */
void write_layers_json(yajl_gen json, const struct report *report);
