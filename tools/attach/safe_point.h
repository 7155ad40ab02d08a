/* Finding a thread that can be made to start another: one that holds none of the allocator's or the loader's locks. */
#pragma once

#include "tools/attach/tracee.h"

/* Returns 0 with such a thread stopped, or a negative errno: -ETIMEDOUT if none came, -EINTR if we were asked to end.
 */
int safe_point_await(const struct image *image, struct tracee *tracee);
