/* Finding out which Python this is, and filling `py` and `layout` for it. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "preload/recorder/identity.h"
#include "preload/sources/python/python.h"
#include "preload/sources/python/section.h"
#include "proto/supported_pythons.h"

bool python_is_present(void)
{
    return dlsym(RTLD_DEFAULT, "Py_GetVersion") != NULL;
}

static bool find_renamed(void *destination, const char *name, const char *earlier_name)
{
    return python_find(destination, name) || python_find(destination, earlier_name);
}

static bool find_symbols(void)
{
    bool found = true;
#define FIND(result, name, parameters) found &= python_find(&py.name, #name);
    PYTHON_FUNCTIONS(FIND)
#undef FIND
    return found && find_renamed(&py.is_finalizing, "Py_IsFinalizing", "_Py_IsFinalizing") &&
           find_renamed(&py.running_thread, "PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet") &&
           find_renamed(&py.request_code_extra, "PyUnstable_Eval_RequestCodeExtraIndex",
                        "_PyEval_RequestCodeExtraIndex") &&
           find_renamed(&py.set_code_extra, "PyUnstable_Code_SetExtra", "_PyCode_SetExtra") &&
           python_find(&py.none, "_Py_NoneStruct") && python_find(&py.code_type, "PyCode_Type") &&
           python_find(&py.cell_type, "PyCell_Type") && python_find(&py.function_type, "PyFunction_Type") &&
           python_find(&py.property_type, "PyProperty_Type");
}

const char *python_api_load(void)
{
    static char problem[160];
    if (py.is_loaded)
        return NULL;
    const char *(*get_version)(void);
    if (!python_find(&get_version, "Py_GetVersion"))
        return "this is not a Python program";
    const char *version = get_version();
    bool is_free_threaded = strstr(version, "free-threading");
    snprintf(identity.python, sizeof identity.python, "%.*s%s", (int)strcspn(version, " "), version,
             is_free_threaded ? FREE_THREADED_SUFFIX : "");
    int minor = strncmp(version, "3.", 2) == 0 ? (int)strtol(version + 2, NULL, 10) : 0;

    const char *fault = NULL;
    if (!layout_choose(minor, is_free_threaded))
        fault = is_free_threaded ? "is a free-threaded build, and of those only " SUPPORTED_FREE_THREADED
                                   " is supported"
                                 : "is not one of " SUPPORTED_PYTHONS;
    else if (!find_symbols() || (is_free_threaded && !section_api_load()))
        fault = "does not export the whole C API";
    else if (!layout_matches(py.code_type))
        fault = "lays out its objects in a way that libprof does not know";
    if (fault) {
        snprintf(problem, sizeof problem, "Python %s %s", identity.python, fault);
        return problem;
    }
    py.is_loaded = true;
    return NULL;
}

const char *python_attach_problem(void)
{
    const char *problem = python_api_load();
    return !problem && layout.is_free_threaded ? NO_ATTACH_WITHOUT_GIL : problem;
}
