#include "preload/session.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "preload/host.h"
#include "preload/identity.h"
#include "preload/link.h"
#include "preload/memory.h"
#include "preload/names.h"
#include "preload/python/python.h"
#include "preload/recorder.h"
#include "preload/sender.h"
#include "preload/sources.h"
#include "preload/threads.h"

enum session_state {
    SESSION_IDLE,
    SESSION_RECORDING,
    SESSION_OVER
};

struct settings settings = {.mode = MODE_OFF};

static _Atomic enum session_state state;
/* Held while recording starts. No other lock of ours is held when it is taken. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static char own_path[PATH_MAX];

const char *library_path(void)
{
    return own_path;
}

bool source_is_wanted(Pb__Source source)
{
    return settings.mode == MODE_ON && (settings.sources >> source & 1);
}

void session_abandon(void)
{
    state = SESSION_OVER;
    writers_paused = true;
}

/* On the job's own thread, so that a process killed at once has already handed its memory to the collector. */
static bool start(void)
{
    if (!host_can_spare_descriptors()) {
        log_line("not recording: ulimit -n leaves the job no descriptors to spare");
        return false;
    }
    if (!memory_create())
        return false;
    identity_begin_recording();
    /* A collector started by hand may come up after the job does. */
    if (link_open() != 0 && !settings.socket[0])
        return false;
    return sender_start();
}

bool session_ensure_started(void)
{
    if (state == SESSION_IDLE && settings.mode == MODE_ON) {
        pthread_mutex_lock(&start_lock);
        enum session_state idle = SESSION_IDLE;
        if (state == SESSION_IDLE &&
            !atomic_compare_exchange_strong(&state, &idle, start() ? SESSION_RECORDING : SESSION_OVER))
            session_abandon();
        if (state == SESSION_OVER)
            session_abandon();
        pthread_mutex_unlock(&start_lock);
    }
    return state == SESSION_RECORDING;
}

static void finish(int exit_code, void *unused)
{
    (void)unused;
    int saved_errno = errno;
    if (atomic_exchange(&state, SESSION_OVER) == SESSION_RECORDING) {
        writers_paused = true;
        sender_finish(exit_code & 0xff);
    }
    errno = saved_errno;
}

/* Python 3.12 and newer warn at os.fork() in a process with a second thread, so ours steps out for the fork. */
static _Thread_local bool sender_is_out __attribute__((tls_model("initial-exec")));

static void before_fork(void)
{
    int saved_errno = errno;
    /* A child that forks before its first event would otherwise start the thread in the job's after-fork handlers. */
    sender_is_out =
        python_counts_threads_at_fork() &&
        (source_is_wanted(PB__SOURCE__SOURCE_PYTHON) ? recorder_writer() != NULL : state == SESSION_RECORDING) &&
        sender_pause();
    errno = saved_errno;
}

static void after_fork_in_parent(void)
{
    int saved_errno = errno;
    if (sender_is_out)
        python_call_after_fork(sender_resume);
    errno = saved_errno;
}

/* The child takes no lock, since other threads may have held any of them. It forgets everything, and starts afresh at
 * its first event, which one that is about to exec never has. */
static void after_fork_in_child(void)
{
    int saved_errno = errno;
    start_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    sender_forget();
    link_forget();
    threads_forget();
    names_forget();
    memory_forget();
    identity_become_child();
    python_become_child();
    if (state == SESSION_RECORDING)
        state = SESSION_IDLE;
    errno = saved_errno;
}

__attribute__((constructor)) static void load(int argc, char **argv)
{
    int saved_errno = errno;
    /* Shells and other bystanders load us too. Only the first Python process of a job speaks of bad settings. */
    bool is_python = python_is_present();
    settings_read(&settings, is_python && !getenv("LIBPROF_RUN_KEY") ? log_line : NULL);

    Dl_info self;
    if (settings.mode == MODE_ON && dladdr(own_path, &self) && realpath(self.dli_fname, own_path)) {
        identity_load(argc, argv, is_python);
        /* Now, because Python copies the environment as it starts, and hands that copy to its children. */
        if (is_python)
            settings_export_run(&settings);
        /* Exit handlers run last to first, so this one follows the job's own and the last flush of CUPTI. */
        on_exit(finish, NULL);
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

        if (is_python)
            python_source_load();
        if (source_is_wanted(PB__SOURCE__SOURCE_CUDA))
            cuda_source_load();
        if (source_is_wanted(PB__SOURCE__SOURCE_NVTX))
            nvtx_source_load();
    }
    dlerror(); /* or the job would find our failed look-ups there */
    errno = saved_errno;
}
