/* The two ways in: the constructor, and the call of `prof attach` into a process that did not expect it. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "preload/control/forks.h"
#include "preload/control/session.h"
#include "preload/control/standby.h"
#include "preload/control/wiring.h"
#include "preload/guest/fork_guard.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/recorder.h"
#include "preload/sources/python/python.h"
#include "preload/sources/sources.h"

static void at_exit(int exit_code, void *unused)
{
    (void)unused;
    int saved_errno = errno;
    session_finish(exit_code & 0xff);
    errno = saved_errno;
}

static void follow_process(void)
{
    forks_follow();
    /* Exit handlers run last to first, so this one follows the job's own and the last flush of CUPTI. */
    fork_guard_hold();
    on_exit(at_exit, NULL);
    fork_guard_release();
}

/* `prof` calls this, on a thread that it has started for the purpose, in a process that does not listen for it. Returns
 * NULL, or why the process cannot be recorded. */
LIBPROF_EXPORT const char *libprof_listen(void)
{
    const char *problem = python_attach_problem();
    if (problem)
        return problem;
    if (settings.mode == MODE_OFF) {
        writers_paused = true;
        settings.mode = MODE_STANDBY;
        follow_process();
    }
    standby_listen();
    return NULL;
}

__attribute__((constructor)) static void load(int argc, char **argv)
{
    int saved_errno = errno;
    bool is_python = python_is_present();
    wiring_connect();
    identity_load(argc, argv, is_python);
    config_load(is_python);
    if (settings.mode != MODE_OFF) {
        writers_paused = settings.mode == MODE_STANDBY;
        /* Now, because Python copies the environment as it starts, and hands that copy to its children. */
        if (is_python && settings.mode == MODE_ON)
            settings_export_run(&settings);
        follow_process();
    }
    sources_init();
    sources_load();
    dlerror(); /* or the job would find our failed look-ups there */
    errno = saved_errno;
}
