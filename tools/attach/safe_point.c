#include "tools/attach/safe_point.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "collector/support/host_process.h"
#include "collector/support/text.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"

enum {
    SEARCH_S = 10,
    LOCK_WAIT_IS_A_HANG_AFTER_S = 2,
    LOCK_IS_CONTENDED = 2,
    BETWEEN_TRIES_US = 200
};

/* No allocator waits in these, and each goes on as if nothing had happened. A write could come back short, as could a
 * read with MSG_WAITALL. */
static const long WAITS[] = {SYS_read,        SYS_readv,           SYS_recvfrom,        SYS_recvmsg,
                             SYS_accept,      SYS_accept4,         SYS_ppoll,           SYS_pselect6,
                             SYS_epoll_pwait, SYS_nanosleep,       SYS_clock_nanosleep, SYS_wait4,
                             SYS_waitid,      SYS_rt_sigsuspend,   SYS_rt_sigtimedwait, SYS_futex,
                             SYS_flock,       SYS_restart_syscall, MACHINE_OWN_WAITS};

static bool is_plain_wait(long system_call)
{
    for (size_t i = 0; i < COUNT_OF(WAITS); i++)
        if (WAITS[i] == system_call)
            return true;
    return false;
}

/* Besides any allocator: the loader, the unwinders that run under its lock, and what libc calls for the time. */
static bool may_run_under_lock(const struct image *image, const struct loaded_object *object)
{
    static const char *const names[] = {"ld-", "libdl", "libpthread", "libgcc_s", "libunwind", "[vdso]"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_starts_with(basename(object->path), names[i]))
            return true;
    return object_symbol(image, object, "malloc") != 0;
}

static bool is_safe(const struct image *image, struct thread_place place, bool takes_lock_wait)
{
    /* Whoever waits for a lock may hold another. But a job that hangs on one may have no other thread. */
    if (place.system_call == SYS_futex && (place.arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT &&
        place.arguments[2] == LOCK_IS_CONTENDED)
        return takes_lock_wait;
    const struct loaded_object *object = image_object_at(image, place.address);
    return is_plain_wait(place.system_call) || !object || !may_run_under_lock(image, object);
}

static bool is_harmless_to_stop(pid_t tid, bool takes_running)
{
    struct thread_place place;
    if (!thread_read_place(tid, &place))
        return takes_running;
    long number = place.system_call;
    uint64_t flags = number == SYS_recvfrom ? place.arguments[3] : number == SYS_recvmsg ? place.arguments[2] : 0;
    return is_plain_wait(number) && !(flags & MSG_WAITALL);
}

static bool is_asked_to_end(void)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT);
}

static int try_each_thread(const struct image *image, struct tracee *tracee, bool takes_running, bool takes_lock_wait)
{
    pid_list threads = process_threads(image->pid);
    int error = threads.count ? -EAGAIN : -ESRCH;
    for (size_t i = 0; i < threads.count && error == -EAGAIN; i++) {
        if (!is_harmless_to_stop(threads.items[i], takes_running))
            continue;
        error = tracee_stop(tracee, threads.items[i]);
        if (!error && !(registers_can_be_saved(tracee->tid) &&
                        is_safe(image, registers_place(&tracee->registers, tracee->is_rewound), takes_lock_wait))) {
            tracee_release(tracee);
            error = -EAGAIN;
        }
        /* A thread that is ending is refused just as a process that we may not trace. */
        if (threads.items[i] != image->pid && (error == -ESRCH || error == -EPERM))
            error = -EAGAIN;
    }
    ARRAY_FREE(&threads);
    return error;
}

int safe_point_await(const struct image *image, struct tracee *tracee)
{
    for (uint64_t start_ns = monotonic_ns(); !is_asked_to_end(); usleep(BETWEEN_TRIES_US)) {
        uint64_t elapsed_ns = monotonic_ns() - start_ns;
        if (elapsed_ns > SEARCH_S * NS_PER_S)
            return -ETIMEDOUT;
        /* A thread that waits comes first: one that runs may be in the midst of a write. */
        int error = try_each_thread(image, tracee, false, false);
        if (error == -EAGAIN)
            error = try_each_thread(image, tracee, true, elapsed_ns > LOCK_WAIT_IS_A_HANG_AFTER_S * NS_PER_S);
        if (error != -EAGAIN)
            return error;
    }
    return -EINTR;
}
