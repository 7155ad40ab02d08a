#include "preload/sources/operators/readiness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/guest/fork_reset.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/slots.h"
#include "preload/sources/operators/learning.h"

enum {
    NEWEST_TESTED_MAJOR = 2,
    NEWEST_TESTED_MINOR = 16,
    /* The thread may need a lock whose holder needs the GIL. It then finishes on its own. */
    LONGEST_WAIT_MS = 1000,
};

static _Atomic enum {
    NOT_LEARNT,
    LEARNING,
    LEARNT
} progress;
static const char *problem; /* once learnt */
static _Atomic pid_t learner;

static _Atomic enum {
    UNDECIDED,
    READY,
    REFUSED
} answer;

static void *learn(void *unused)
{
    learner = (pid_t)syscall(SYS_gettid);
    thread_is_unrecorded = true;
    problem = torch_learn();
    progress = LEARNT;
    return unused;
}

static void learn_on_own_thread(void)
{
    pthread_t thread;
    progress = LEARNING;
    if (own_thread_start(&thread, "libprof-learn", learn, NULL) != 0) {
        problem = "no thread could be started to check its layouts";
        progress = LEARNT;
    } else if (own_thread_join(thread, LONGEST_WAIT_MS)) {
        own_thread_await_removal(learner);
    } else {
        pthread_detach(thread);
    }
}

static bool is_newer_than_tested(const char *version)
{
    char *rest;
    long major = strtol(version, &rest, 10), minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    return major != NEWEST_TESTED_MAJOR ? major > NEWEST_TESTED_MAJOR : minor > NEWEST_TESTED_MINOR;
}

static void refuse(const char *reason)
{
    source_set_state(PB__SOURCE__SOURCE_OPERATORS, PB__SOURCE_STATE__SOURCE_FAILED, reason);
    answer = REFUSED;
}

static void decide(const char *version)
{
    char reason[256];
    if (is_newer_than_tested(version) && !settings.asks_for_operators) {
        snprintf(reason, sizeof reason, "torch %s is newer than %d.%d, the newest tested. LIBPROF_DEEP=200 tries them",
                 version, NEWEST_TESTED_MAJOR, NEWEST_TESTED_MINOR);
        return refuse(reason);
    }
    if (progress == NOT_LEARNT)
        learn_on_own_thread();
    if (progress != LEARNT)
        return;
    if (problem) {
        snprintf(reason, sizeof reason, "not with torch %s: %s", version, problem);
        return refuse(reason);
    }
    source_set_state(PB__SOURCE__SOURCE_OPERATORS, PB__SOURCE_STATE__SOURCE_RECORDING, NULL);
    answer = READY;
}

bool operators_are_ready(void)
{
    char version[40];
    if (answer == UNDECIDED && slots.torch_version && slots.torch_version(version, sizeof version))
        decide(version);
    return answer == READY;
}

void operators_ask_again(void)
{
    answer = UNDECIDED;
}

/* What has been learnt holds in a child, whose own report has yet to be told. */
RESET_IN_FORK_CHILD(forget_learner)
{
    progress = progress == LEARNT ? LEARNT : NOT_LEARNT;
    answer = UNDECIDED;
}
