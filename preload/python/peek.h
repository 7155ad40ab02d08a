/* Reading another thread's Python frames without the GIL. They may change or be freed at any moment, so every read goes
 * through the kernel, and is checked. Only the sender calls these. */
#pragma once

#include "preload/python/api.h"
#include "preload/writer.h"
#include "proto/events.pb-c.h"
#include "proto/scratch.h"

/* The line that the writer's innermost frame is at, or 0. */
uint32_t python_peek_line(const struct writer *writer);

/* Fills `stack->frames`, as far as they can be read. `thread` may be NULL. */
void python_peek_stack(const py_thread *thread, Pb__ThreadStack *stack, struct scratch *scratch);

/* An empty frame with an empty name, or NULL. */
Pb__StackFrame *stack_frame_new(struct scratch *scratch);
