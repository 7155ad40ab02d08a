/* Which model an optimizer trains, so that the collector can tell one process's trainings apart. All need the GIL. */
#pragma once

#include "preload/recorder/writer.h"
#include "preload/sources/python/api.h"
#include "preload/sources/python/batch_shape.h"

/* Before the frame of a module's call is entered. `code` is that frame's. Returns a place for the module's traits if it
 * is called from outside any other, and else NULL. */
struct module_traits *models_module_is_called(struct writer *writer, py_object *module, const void *code);

/* How many models have been found so far. */
uint32_t models_count(void);

void models_optimizer_is_built(py_object *optimizer);

/* Writes NOTE_OPTIMIZER. `optimizer` may be NULL. */
void models_optimizer_steps(struct writer *writer, py_object *optimizer);

/* For an exception that ends the innermost frame: whether that may be the user's loop of steps. A sweep catches the
 * exception of a trial, and goes on. */
bool models_may_leave_loop(struct writer *writer);
