/* Following the job's changes of os.environ, for the variables that launchers set late. All of it needs the GIL. */
#pragma once

#include <stdbool.h>

void environment_change_begins(void);
void environment_change_ends(void);

/* Whether getenv() is safe. Without a GIL another thread may be in setenv(), which frees the list that it walks. */
bool environment_is_still(void);
