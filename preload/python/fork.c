/* Forks, and keeping our threads out of the count that os.fork() takes, from Python 3.12 on, to warn about them. */
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/python/hooks.h"
#include "preload/python/layout.h"
#include "preload/python/python.h"

static void (*after_fork)(void);
static const py_frame *forking_frame;

bool python_counts_threads_at_fork(void)
{
    /* A fork from another thread warns anyway, and pending calls run only on the main one. */
    return py.minor >= 12 && syscall(SYS_gettid) == getpid() && py.Py_IsInitialized() && !py.is_finalizing() &&
           py.PyGILState_Check();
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

void python_become_child(void)
{
    evaluator_hook_return_in_child();
}

void python_call_after_fork(void (*function)(void))
{
    after_fork = function;
    forking_frame = current_frame();
    if (py.Py_AddPendingCall(on_pending_call, NULL) != 0)
        function();
}
