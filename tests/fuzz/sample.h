/* A tiny training job with every kind of event in it, from which the seeds are made. */
#pragma once

#include "proto/batch.h"
#include "tests/fuzz/support.h"

/* Its names, as they lie in shared memory. */
byte_list sample_names(void);

/* Its events: `steps` steps, the last of them unfinished. The batch stands until the next call. */
Pb__Batch *sample_batch(int steps);

void append_hello(byte_list *stream, uint32_t rank);

/* All that one of two ranks sends, short of a Goodbye. */
void append_session(byte_list *stream, uint32_t rank, int steps);
