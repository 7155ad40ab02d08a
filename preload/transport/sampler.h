/* Looking at threads from outside, without the GIL and without signals. Only the sender calls these. */
#pragma once

/* Queues the line and the state of each thread that has written nothing since its ring was drained. */
void sampler_sample_threads(void);

/* Queues every thread's Python and native stack. */
void sampler_queue_stacks(void);

void sampler_forget(void);
