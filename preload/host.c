#include "preload/host.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "preload/recorder.h"

enum {
    /* Within the 64 slots that a process starts with: growing the table of a threaded process takes milliseconds. */
    FIRST_OWN_FD = 56,
    OWN_STACK_BYTES = 1 << 20,
};

struct own_fd own_fd_adopt(int fd)
{
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_OWN_FD);
    if (moved < 0 && fd <= STDERR_FILENO)
        moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved >= 0) {
        close(fd);
        fd = moved;
    }
    struct stat status;
    if (fstat(fd, &status) != 0)
        return (struct own_fd){.number = -1};
    return (struct own_fd){fd, status.st_dev, status.st_ino};
}

int own_fd_get(const struct own_fd *fd)
{
    struct stat status;
    bool is_ours =
        fd->number >= 0 && fstat(fd->number, &status) == 0 && status.st_dev == fd->device && status.st_ino == fd->inode;
    return is_ours ? fd->number : -1;
}

void own_fd_close(struct own_fd *fd)
{
    int number = own_fd_get(fd);
    if (number >= 0)
        close(number);
    fd->number = -1;
}

int own_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    int saved_errno = errno;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, OWN_STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!error)
        pthread_setname_np(*thread, name);
    errno = saved_errno;
    return -error;
}

void log_line(const char *format, ...)
{
    int saved_errno = errno;
    char line[1024] = "libprof: ";
    size_t length = sizeof "libprof: " - 1;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ' || line[length] == 0x7f)
            line[length] = '?';
    line[length++] = '\n';

    /* A full pipe would block the job, and one with no reader would raise SIGPIPE in it. */
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&log, 1, 100) == 1 && log.revents == POLLOUT)
        (void)!write(STDERR_FILENO, line, length);
    errno = saved_errno;
}
