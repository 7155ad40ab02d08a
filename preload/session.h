/* The lifecycle of recording in one process: loading, the first event, fork and exit. */
#pragma once

#include <stdbool.h>

#include "proto/settings.h"

extern struct settings settings;

/* Starts recording unless it has been started. Returns whether the process is recording. */
bool session_ensure_started(void);

/* Ends recording for good, after a fault. */
void session_abandon(void);
