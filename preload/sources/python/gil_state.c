#include "preload/sources/python/gil_state.h"

#include "preload/recorder/identity.h"
#include "preload/sources/python/layout.h"

void gil_state_learn(void)
{
    if (!layout.is_free_threaded || py.is_finalizing())
        return;
    /* The job may have put code of its own there. */
    py_object *ask = py.PySys_GetObject("_is_gil_enabled");
    if (ask && strcmp(object_type_name(ask), "builtin_function_or_method") == 0)
        identity_set_has_no_gil(python_take_integer(py.PyObject_CallObject(ask, NULL)) == 0);
}
