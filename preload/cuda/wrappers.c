/* CUPTI serves one tool at a time. Under LD_PRELOAD these come before its own functions, so that libprof can make way
 * for a profiler that the job starts. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "preload/cuda/control.h"
#include "preload/cuda/library.h"
#include "preload/recorder.h"

typedef void (*any_function)(void);

static bool is_in_libprof(const void *address)
{
    Dl_info own, other;
    return dladdr(&cupti, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase;
}

static void *foreign_symbol(void *handle, const char *name)
{
    void *address = handle ? dlsym(handle, name) : NULL;
    if (handle)
        dlclose(handle);
    return address && !is_in_libprof(address) ? address : NULL;
}

/* The function that the caller would have reached without libprof. RTLD_NEXT does not see what Python has loaded, and a
 * process can hold two major versions of CUPTI, so the caller's own dependencies come first. */
static any_function real_function(const char *name, const void *caller)
{
    int saved_errno = errno;
    Dl_info object;
    void *address = NULL;
    if (dladdr(caller, &object))
        address = foreign_symbol(dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
    if (!address)
        address = dlsym(RTLD_NEXT, name);
    if (!address)
        address = foreign_symbol(cupti_mapped_handle(), name);
    errno = saved_errno;
    return (any_function)address;
}

#define REAL(function) ((__typeof__(&(function)))real_function(#function, __builtin_return_address(0)))

/* CUPTI's calls to its own exported functions arrive here too. */
static bool is_another_tool(const void *caller)
{
    Dl_info object;
    return source_is_wanted(PB__SOURCE__SOURCE_CUDA) && !control_is_calling_cupti() &&
           !(dladdr(caller, &object) && strncmp(basename(object.dli_fname), "libcupti.", strlen("libcupti.")) == 0);
}

static void make_way(const void *caller)
{
    int saved_errno = errno;
    if (is_another_tool(caller))
        control_step_aside(TOOL_UNKNOWN);
    errno = saved_errno;
}

static int after_release(int result, const void *caller)
{
    if (is_another_tool(caller))
        control_step_back(TOOL_UNKNOWN);
    return result;
}

LIBPROF_EXPORT int cuptiSubscribe(void **subscriber, cupti_callback callback, void *user_data)
{
    __auto_type real = REAL(cuptiSubscribe);
    if (!real)
        return RESULT_NOT_INITIALIZED;
    make_way(__builtin_return_address(0));
    int result = real(subscriber, callback, user_data);
    return result == RESULT_OK ? result : after_release(result, __builtin_return_address(0));
}

LIBPROF_EXPORT int cuptiSubscribe_v2(void **subscriber, cupti_callback callback, void *user_data, void *parameters)
{
    __auto_type real = REAL(cuptiSubscribe_v2);
    if (!real)
        return RESULT_NOT_INITIALIZED;
    make_way(__builtin_return_address(0));
    int result = real(subscriber, callback, user_data, parameters);
    return result == RESULT_OK ? result : after_release(result, __builtin_return_address(0));
}

LIBPROF_EXPORT int cuptiActivityRegisterCallbacks(cupti_buffer_request request, cupti_buffer_completion completion)
{
    __auto_type real = REAL(cuptiActivityRegisterCallbacks);
    if (!real)
        return RESULT_NOT_INITIALIZED;
    make_way(__builtin_return_address(0));
    return real(request, completion);
}

LIBPROF_EXPORT int cuptiUnsubscribe(void *subscriber)
{
    __auto_type real = REAL(cuptiUnsubscribe);
    return real ? after_release(real(subscriber), __builtin_return_address(0)) : RESULT_NOT_INITIALIZED;
}

LIBPROF_EXPORT int cuptiFinalize(void)
{
    __auto_type real = REAL(cuptiFinalize);
    if (!real)
        return RESULT_NOT_INITIALIZED;
    make_way(__builtin_return_address(0));
    return after_release(real(), __builtin_return_address(0));
}
