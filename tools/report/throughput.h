/* The report's throughput, as text and as JSON. */
#pragma once

#include "tools/report/report.h"

/* "1.2 k samples/s; 85 GFLOP a step". Empty if nothing is known. */
const char *throughput_summary(const struct report *report);

void write_throughput(const struct report *report, FILE *out);
void write_json_throughput(yajl_gen json, const struct report *report);
