#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "tools/attach/tracee.h"

static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    ck_assert_int_eq(syscall(SYS_capset, &header, none), 0);
}

/* Root can still open the file, and then fails to read it, as anyone does if the thread ends in between. */
START_TEST(a_thread_that_may_not_be_read_has_no_place)
{
    int ends[2];
    char byte = 0;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (!child) {
        close(ends[0]);
        _exit(prctl(PR_SET_DUMPABLE, 0) != 0 || write(ends[1], &byte, 1) != 1 || read(ends[1], &byte, 1) != 0);
    }
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &byte, 1), 1);
    drop_capabilities();
    struct thread_place place;
    ck_assert(!thread_read_place(child, &place));
    ck_assert_int_eq(place.system_call, -1);
    close(ends[0]);
    waitpid(child, NULL, 0);
}

TEST_GROUP(tracee)
{
    tcase_add_test(tests, a_thread_that_may_not_be_read_has_no_place);
}
