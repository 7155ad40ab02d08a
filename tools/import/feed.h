/* Gives a trace's events to a recording, as the records that a live process would have sent. */
#pragma once

#include "collector/store/store.h"
#include "tools/import/trace.h"

/* Adds to the trace's losses. Returns how many spans had to be shortened in order to nest. */
uint64_t feed_trace(struct trace *trace, struct recording *recording);
