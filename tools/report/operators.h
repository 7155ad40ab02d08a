/* The report's list of operators. */
#pragma once

#include "tools/report/report.h"

void write_operators_text(const struct report *report, FILE *out);

/* As keys of an open object. */
void write_operators_json(yajl_gen json, const struct report *report, size_t usual_rows);

/* The keys `shapes` and `dtypes`. */
void write_operator_inputs(yajl_gen json, struct input_reader shapes);

/* A tensor's dtype. For what is no tensor, torch.profiler's words. */
const char *input_type_text(const struct operator_input *input);
