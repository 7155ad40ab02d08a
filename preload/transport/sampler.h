/* Looking at threads from outside, without the GIL and without signals. Only the sender calls these. */
#pragma once

/* Queues the line and the state of each thread that has written nothing since its ring was drained. */
void sampler_sample_threads(void);

/* Queues every thread's Python and native stack. Each follows all records written before it was read, so the collector
 * can tell whether the thread had moved on. Returns 0, or the error of drain_rings(); the next call goes on from there.
 */
int sampler_queue_stacks(int timeout_ms);

void sampler_forget(void);
