#include "preload/sources/python/hook_thread.h"

#include <unistd.h>

#include "preload/guest/fork_reset.h"
#include "preload/guest/host.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/slots.h"
#include "preload/recorder/upcalls.h"
#include "preload/sources/python/hooks.h"
#include "preload/sources/python/open_frames.h"
#include "preload/sources/python/process_group.h"

enum {
    GIL_WITHIN_MS = 500,
    FIRST_RETRY_US = 1000,
    LONGEST_RETRY_US = 100000
};

/* Over `has_thread`, and over writing for the job's threads. Taken after the GIL, and never held while waiting for it.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_thread;
static _Atomic bool is_attached;
/* Each attach and detach is a request. The thread works until it has met the last. */
static _Atomic uint32_t request, request_reached;

/* Its start was not seen. Tracing would take CUPTI's buffers from it, until it has finished. */
static void yield_to_open_profile(void)
{
    py_object *module = python_loaded_module("torch.autograd.profiler");
    if (python_take_integer(python_attribute(module, "_is_profiler_enabled")) > 0)
        slots_tell_of_profiler(PROFILER_WILL_START);
}

static void begin_recording(bool has_frames)
{
    upcalls.interpreter_is_held();
    identity_read_launcher_variables();
    process_group_learn_rank(NULL);
    if (has_frames && library_is_injected())
        yield_to_open_profile();

    /* A collection could run a finaliser, which could let another thread move on from the frames that we are reading.
     */
    bool was_collecting = garbage_set_enabled(false);
    pthread_mutex_lock(&lock);
    if (is_attached && writers_paused) {
        if (has_frames)
            open_frames_write();
        identity_set_gil_is_held(false);
        upcalls.open_frames_are_written();
    }
    pthread_mutex_unlock(&lock);
    garbage_set_enabled(was_collecting);
}

/* With the GIL. Returns false if it has to be tried again. */
static bool meet_request(void)
{
    python_follow_forks();
    if (!is_attached) {
        python_hooks_remove();
        return true;
    }
    bool is_wanted = source_is_wanted(PB__SOURCE__SOURCE_PYTHON);
    enum hook_result result = is_wanted ? python_hooks_install() : HOOK_IMPOSSIBLE;
    if (writers_paused)
        begin_recording(result != HOOK_IMPOSSIBLE);
    return result != HOOK_SLOT_BUSY;
}

static void *run(void *unused)
{
    for (unsigned retry_us = FIRST_RETRY_US;;) {
        uint32_t current = request;
        bool is_met = py.is_finalizing();
        if (!is_met && py.Py_IsInitialized()) {
            int gil = py.PyGILState_Ensure();
            is_met = meet_request();
            py.PyErr_Clear();
            py.PyGILState_Release(gil);
        }

        pthread_mutex_lock(&lock);
        request_reached = current;
        bool is_done = is_met && current == request;
        has_thread = !is_done;
        pthread_mutex_unlock(&lock);
        if (is_done)
            return unused;
        usleep(retry_us);
        retry_us += retry_us < LONGEST_RETRY_US ? retry_us / 8 : 0;
    }
}

static void ask(bool attached)
{
    pthread_mutex_lock(&lock);
    is_attached = attached;
    uint32_t ours = ++request;
    pthread_t thread;
    if (!has_thread && own_thread_start(&thread, "libprof-gil", run, NULL) == 0)
        has_thread = pthread_detach(thread) == 0;
    pthread_mutex_unlock(&lock);
    for (uint64_t end_ns = monotonic_ns() + GIL_WITHIN_MS * NS_PER_MS;
         request_reached != ours && monotonic_ns() < end_ns;)
        usleep(FIRST_RETRY_US);
}

void hook_thread_attach(void)
{
    ask(true);
    pthread_mutex_lock(&lock);
    if (writers_paused && (py.Py_IsInitialized() || py.is_finalizing())) {
        source_set_state(PB__SOURCE__SOURCE_PYTHON, PB__SOURCE_STATE__SOURCE_PARTIAL,
                         py.is_finalizing()
                             ? "Python was already shutting down at the attach, so there are stacks but no calls"
                             : "a thread has held the GIL ever since the attach, so there are stacks but no calls");
        identity_read_launcher_variables();
        open_frames_write_peeked();
        identity_set_gil_is_held(true);
    }
    pthread_mutex_unlock(&lock);
}

void hook_thread_detach(void)
{
    ask(false);
}

RESET_IN_FORK_CHILD(forget_thread)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    has_thread = false;
}
