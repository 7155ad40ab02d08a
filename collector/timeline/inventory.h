/* The inventory of tensor memory: which line and which layer made each sampled block that is alive. */
#pragma once

#include "collector/timeline/timeline.h"

struct inventory;
struct thread;

/* NOTE_BLOCK, NOTE_RESERVE and NOTE_NO_MEMORY; and NOTE_EXCEPTION, which may say that memory has run out. */
void inventory_apply(struct timeline *timeline, const struct thread *thread, const struct note *note);
void inventory_step_ends(struct timeline *timeline);
void inventory_free(struct inventory *inventory);

/* inventory_message.c */
void inventory_describe(const struct timeline *timeline, Pb__Process *process, struct pool *pool);
