/* Whether a function is shed depends on how fast it ran. If only one run shed it, it would pass for new work in the
 * other. */
#pragma once

#include "tools/read/names.h"

/* Marks as shed each function of `names` that `others` has shed. Returns whether that was news. */
bool shed_alike(struct names *names, const struct names *others);
