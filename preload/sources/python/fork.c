/* Forks, and keeping our threads out of the count that os.fork() takes, from Python 3.12 on, to warn about them. */
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/recorder/recorder.h"
#include "preload/recorder/upcalls.h"
#include "preload/sources/python/hooks.h"
#include "preload/sources/python/layout.h"
#include "preload/sources/python/python.h"

static void (*after_fork)(void);
static const py_frame *forking_frame;

bool python_counts_threads_at_fork(void)
{
    /* A fork from another thread warns anyway, and pending calls run only on the main one. */
    return py.is_loaded && layout.warns_of_threads_at_fork && syscall(SYS_gettid) == getpid() &&
           py.Py_IsInitialized() && !py.is_finalizing() && py.PyGILState_Check();
}

static py_frame *current_frame(void)
{
    const py_thread *thread = py.PyGILState_GetThisThreadState();
    return thread ? frame_visible(thread_frame(thread)) : NULL;
}

/* Some versions count after the job's own after-fork handlers, which run above the forking frame. */
static bool is_in_fork_handler(void)
{
    const py_frame *frame = current_frame();
    while (frame && (frame = frame_previous(frame)))
        if (frame == forking_frame)
            return true;
    return false;
}

static int on_pending_call(void *unused)
{
    if (!is_in_fork_handler() || py.Py_AddPendingCall(on_pending_call, unused) != 0)
        after_fork();
    return 0;
}

/* Python runs its fork handlers for subprocess too, if that has a preexec_fn. */
static bool is_about_to_exec(void)
{
    const py_frame *frame = current_frame();
    struct python_text name = python_text_of(frame ? pointer_at(frame_code(frame), layout.code_name) : NULL);
    bool is_subprocess = strcmp(name.bytes, "_execute_child") == 0;
    python_text_release(name);
    return is_subprocess;
}

static py_object *after_in_child(py_object *self, py_object *const *args, size_t count, py_object *keywords)
{
    (void)self, (void)args, (void)count, (void)keywords;
    if (!is_about_to_exec())
        upcalls.interpreter_forked();
    return python_none();
}

/* Not from our own fork handler, where other libraries may not be ready for a thread yet. */
void python_follow_forks(void)
{
    static bool is_registered;
    if (is_registered)
        return;
    is_registered = true;
    py_object *posix = python_loaded_module("posix");
    py_object *register_at_fork = python_attribute(posix, "register_at_fork"), *no_arguments = py.Py_BuildValue("()");
    py_object *keywords = py.Py_BuildValue("{sN}", "after_in_child", python_callback_new(after_in_child));
    if (register_at_fork && no_arguments && keywords)
        python_succeeded(py.PyObject_Call(register_at_fork, no_arguments, keywords));
    py.Py_DecRef(keywords);
    py.Py_DecRef(no_arguments);
    python_succeeded(register_at_fork);
}

void python_call_after_fork(void (*function)(void))
{
    after_fork = function;
    forking_frame = current_frame();
    if (py.Py_AddPendingCall(on_pending_call, NULL) != 0)
        function();
}
