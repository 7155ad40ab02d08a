/* The peaks of memory, and what held it then. Each is that of the selected rank with the highest. */
#pragma once

#include "tools/report/report.h"

/* The key `memory`. */
void report_write_json_memory(yajl_gen json, const struct report *report);

void write_memory(const struct report *report, FILE *out);
