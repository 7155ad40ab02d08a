#include "tools/attach/refusals.h"

#include <errno.h>
#include <linux/capability.h>
#include <pwd.h>
#include <unistd.h>

#include "collector/support/host_process.h"
#include "proto/os/small_file.h"
#include "proto/supported_pythons.h"
#include "tools/text/terminal.h"

#define OR_STANDBY ", or start the job with LIBPROF=standby, which needs no ptrace"

enum {
    YAMA_NOBODY = 3
};

bool image_is_python(const struct image *image)
{
    if (image->memory >= 0)
        return image_symbol(image, "Py_GetVersion") != 0;
    return image_object_named(image, "python") || image_object_named(image, "libpython");
}

static bool may_trace_anyone(void)
{
    long long capabilities = process_status_number(getpid(), "CapEff");
    return capabilities > 0 && (capabilities >> CAP_SYS_PTRACE & 1);
}

static const char *refusal_of_owner(pid_t pid)
{
    long long owner = process_status_number(pid, "Uid");
    if (owner < 0)
        return "there is no such process: give its id as `ps` shows it here, which differs inside a container";
    if (may_trace_anyone() || owner == geteuid())
        return NULL;
    const struct passwd *user = getpwuid((uid_t)owner);
    return phrase("it belongs to another user, %s: run prof as that user, or as root with CAP_SYS_PTRACE",
                  user ? user->pw_name : phrase("%lld", owner));
}

static const char *refusal_of_c_library(const struct image *image)
{
    struct host_process process;
    if (!image->objects.count || !process_read(image->pid, &process) || process_has_ended(&process))
        return "it has ended, or belongs to the kernel";
    if (image_object_named(image, "ld-musl") || image_object_named(image, "libc.musl") ||
        (image_object_named(image, "libc.so") && image->memory >= 0 && !image_symbol(image, "gnu_get_libc_version")))
        return "it uses musl, and libprof needs glibc: run the job in a glibc image, such as Debian's in place of "
               "Alpine";
    if (!image_object_named(image, "ld-"))
        return "it is a static program, and cannot load a library: use a dynamically linked Python";
    return NULL;
}

const char *refusal_of_program(pid_t pid)
{
    struct image image;
    int error = image_open(&image, pid);
    const char *refusal = refusal_of_owner(pid);
    if (!refusal && error)
        refusal = refusal_for_error(pid, -EPERM);
    refusal = refusal ? refusal : refusal_of_c_library(&image);
    image_close(&image);
    return refusal ? refusal : "neither it nor any process under it runs Python: give the id of the launcher or a rank";
}

static const char *refusal_of_state(pid_t pid)
{
    long long tracer = process_status_number(pid, "TracerPid");
    struct host_process process;
    if (tracer > 0) {
        const char *name = phrase_keep(process_file((pid_t)tracer, "comm"));
        return phrase("it is already traced, by process %lld (%.*s): end that first" OR_STANDBY, tracer,
                      name ? (int)strcspn(name, "\n") : 0, name ? name : "");
    }
    if (process_read(pid, &process) && process.state == 'T')
        return phrase("it is stopped: let it go on with kill -CONT %d", pid);
    return NULL;
}

const char *refusal_to_trace(const struct image *image)
{
    const char *refusal = refusal_of_owner(image->pid);
    refusal = refusal || !image->objects.count ? refusal : refusal_of_c_library(image);
    refusal = refusal ? refusal : refusal_of_state(image->pid);
    if (refusal)
        return refusal;
    if (image->memory < 0)
        return refusal_for_error(image->pid, -EPERM);
    /* The library knows best, but these can be told without loading it. */
    if (!image_symbol(image, "PyFrame_GetCode"))
        return "its Python is older than 3.9: use " SUPPORTED_PYTHONS;
    if (image_symbol(image, "_Py_DecRefShared"))
        return NO_ATTACH_WITHOUT_GIL;
    return NULL;
}

static const char *refusal_of_permission(pid_t pid)
{
    char text[16];
    long scope =
        small_file_read("/proc/sys/kernel/yama/ptrace_scope", text, sizeof text) > 0 ? strtol(text, NULL, 10) : 0;
    const char *refusal = refusal_of_owner(pid);
    refusal = refusal ? refusal : refusal_of_state(pid);
    if (refusal)
        return refusal;
    if (scope >= YAMA_NOBODY)
        return "Yama's ptrace_scope is 3, which forbids ptrace until a reboot: start the job with LIBPROF=standby";
    if (scope && !may_trace_anyone())
        return phrase("Yama's ptrace_scope is %ld, so ptrace needs CAP_SYS_PTRACE: use sudo (in Docker, "
                      "--cap-add SYS_PTRACE), set sysctl kernel.yama.ptrace_scope=0" OR_STANDBY,
                      scope);
    if (process_status_number(getpid(), "Seccomp") > 0)
        return "ptrace is refused, probably by this container's seccomp filter: give it CAP_SYS_PTRACE (in Docker, "
               "--cap-add SYS_PTRACE)" OR_STANDBY;
    if (!may_trace_anyone())
        return "tracing it needs CAP_SYS_PTRACE: use sudo (in Docker, --cap-add SYS_PTRACE)" OR_STANDBY;
    return "a security module, such as AppArmor or SELinux, forbids ptrace: allow it there" OR_STANDBY;
}

const char *refusal_for_error(pid_t pid, int error)
{
    switch (-error) {
    case ESRCH:
        return "it has ended";
    case EINTR:
        return "interrupted; it is as it was";
    case ETIMEDOUT:
        return "none of its threads came to a safe point, so it is as it was: try again" OR_STANDBY;
    default:
        return refusal_of_permission(pid);
    }
}
