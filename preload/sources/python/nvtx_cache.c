#include "preload/sources/python/nvtx_cache.h"

#include <string.h>

#include "preload/sources/python/layout.h"
#include "preload/sources/python/section.h"

/* Not PyGILState_Check(), which always says yes once there has been a subinterpreter. */
static bool holds_gil(void)
{
    const py_thread *own =
        py.is_loaded && py.Py_IsInitialized() && !py.is_finalizing() ? py.PyGILState_GetThisThreadState() : NULL;
    return own && own == py.running_thread();
}

void nvtx_cache_empty(void)
{
    if (!holds_gil())
        return;
    struct saved_error saved = python_error_save();
    struct section section;
    section_begin(&section);
    py_object *module = python_loaded_module("nvtx._lib.lib");
    py_object *domain = python_attribute(module, "Domain"), *cache = python_attribute(domain, "get_registered_string");
    if (cache && strcmp(object_type_name(cache), "functools._lru_cache_wrapper") == 0)
        python_succeeded(py.PyObject_CallMethod(cache, "cache_clear", NULL));
    py.Py_DecRef(cache);
    py.Py_DecRef(domain);
    section_end(&section);
    python_error_restore(saved);
}
