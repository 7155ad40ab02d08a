/* The turns of the job's loop, as far as the job can tell them at once. Only the collector knows its steps, and only
 * afterwards. All of these need the GIL, and the writer's innermost frame is the one that they tell of. */
#pragma once

#include "preload/recorder/writer.h"

void turns_optimizer_is_built(void);
/* Of a module that no other has called. */
void turns_pass_begins(struct writer *writer, const void *module);
void turns_backward_ends(struct writer *writer);
void turns_update_begins(const struct writer *writer, const void *optimizer);
void turns_update_ends(struct writer *writer);

/* While no hook is installed. */
void turns_forget(void);
