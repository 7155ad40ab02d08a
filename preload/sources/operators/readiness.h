/* Whether this process's torch is one whose operators can be recorded. */
#pragma once

#include <stdbool.h>

/* With the GIL. The first call in a process takes some milliseconds. Tells the report of any reason why not. */
bool operators_are_ready(void);

/* The settings have changed, and so may the answer. */
void operators_ask_again(void);
