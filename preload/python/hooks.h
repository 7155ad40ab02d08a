/* The ways into the interpreter. Each is installed with the GIL held, and returns NULL or why it could not be. Neither
 * takes the profile slot, which belongs to the job's own tools. */
#pragma once

#include "preload/python/api.h"
#include "preload/writer.h"

const char *evaluator_hook_install(void);  /* PEP 523, up to 3.11 */
const char *monitoring_hook_install(void); /* sys.monitoring, from 3.12 */
void garbage_hook_install(void);

/* The evaluator leaves its slot to a thread that is deep in recursion. These put it back where that thread could not:
 * because another tool had the slot just then, or because the thread did not survive a fork. */
void evaluator_hook_return(void);
void evaluator_hook_return_in_child(void);

/* An exception is leaving the writer's innermost frame. Records it if no user code is left to catch it. The three may
 * be as PyErr_Fetch() gives them, or an instance as `value` alone. */
bool exception_is_escaping(struct writer *writer);
void exception_record(struct writer *writer, py_object *type, py_object *value, py_object *traceback);
