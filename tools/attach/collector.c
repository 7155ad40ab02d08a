#include "tools/attach/collector.h"

#include <errno.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "collector/store/machine.h"
#include "proto/door.h"
#include "tools/commands.h"
#include "tools/terminal.h"

static int own_call = -1;

int collector_start(const char *directory)
{
    int ends[2];
    /* Our own call keeps it from finding no client and ending at once. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0 ||
        (own_call = door_knock(ends[0])) < 0)
        fail("cannot make a socket: %s", strerror(errno));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    setenv("LIBPROF", "off", 1);
    char *program = phrase_keep(machine_program_beside("profd"));
    char *arguments[] = {"profd", "--started-by-job", "--dir", (char *)directory, NULL};
    pid_t collector;
    int error = posix_spawn(&collector, program, &actions, &attributes, arguments, environ);
    if (error)
        fail("cannot start %s: %s", program, strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    close(ends[1]);
    return ends[0];
}

bool collector_await_end(int door, int timeout_ms)
{
    /* While our own call is open, it takes that for a client on the way. */
    if (own_call >= 0)
        close(own_call);
    own_call = -1;
    return poll(&(struct pollfd){.fd = door}, 1, timeout_ms) > 0;
}
