/* Looking at torch's tensors from Python. It needs the GIL, and may clear a Python exception. */
#pragma once

#include "preload/sources/python/api.h"

/* Under a subclass or a mode of torch's, reading anything of a tensor would run the job's own code. `tensor` may be any
 * object, or NULL. */
bool tensor_is_plain(py_object *tensor);

/* Of any subclass. */
bool is_tensor(const py_object *object);
