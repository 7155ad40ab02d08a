/* What the lifecycle needs from Python, besides its `struct event_source`. */
#pragma once

#include <stdbool.h>

bool python_is_present(void);

/* Finds the C API and the layout, unless that has been done. Returns NULL, or why this Python cannot be recorded. */
const char *python_api_load(void);

/* The same, or else why it can only be recorded from its start. */
const char *python_attach_problem(void);

/* Whether the calling thread is in a fork after which Python will warn about any second thread. */
bool python_counts_threads_at_fork(void);

/* From the parent's fork handler: calls `function` once Python has counted the threads. */
void python_call_after_fork(void (*function)(void));
