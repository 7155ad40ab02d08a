/* Each change of callbacks takes a mutex of torch's, which a fork would leave locked in the child. So none is made
 * during a fork, and a child is left with no callback that it would have to take out. */
#include "preload/sources/operators/listening.h"

#include <errno.h>

#include "preload/guest/fork_guard.h"
#include "preload/guest/fork_reset.h"
#include "preload/recorder/recorder.h"
#include "preload/sources/operators/notes.h"

/* Of the last callback that this thread added. It is kept after a removal, which autograd may undo: it puts back the
 * callbacks that a thread had before each node. */
static _Thread_local uint64_t handle __attribute__((tls_model("initial-exec")));
static _Thread_local bool is_out_for_fork __attribute__((tls_model("initial-exec")));

/* The thread of the deep turn, by the address of its handle. NULL outside one. */
static const uint64_t *_Atomic listener;
static _Atomic uint64_t operators_left;

static void **on_start(void **context, const record_function *record);
static void on_end(const record_function *record, void *context);
MACHINE_OBJECT_RETURNER(on_start_for_torch, on_start);

/* User ranges are left to the Python source. Listening to them would add a callback to each collective's future. */
static const struct torch_callback CALLBACK = {
    .pair = {on_start_for_torch, on_end},
    .probability = 1,
    .scopes = {[SCOPE_OPERATOR] = true, [SCOPE_NODE] = true, [SCOPE_SCRIPT] = true},
    .needs_inputs = true,
};

/* The job may have cleared it, and torch warns of a handle that it does not know. */
static bool is_registered(void)
{
    return handle && torch_will_call(CALLBACK.pair, SCOPE_OPERATOR);
}

static void set_registered(bool is_wanted)
{
    int saved_errno = errno;
    fork_guard_hold();
    if (is_wanted && !is_registered())
        handle = torch.add_callback(&CALLBACK, CALLBACK);
    else if (!is_wanted && is_registered())
        torch.remove_callback(handle);
    fork_guard_release();
    errno = saved_errno;
}

static void before_fork(void)
{
    int saved_errno = errno;
    fork_guard_hold();
    is_out_for_fork = is_registered();
    if (is_out_for_fork)
        torch.disable_callback(handle);
    fork_guard_release();
    errno = saved_errno;
}

static void after_fork_in_parent(void)
{
    int saved_errno = errno;
    fork_guard_hold();
    if (is_out_for_fork)
        torch.enable_callback(handle);
    fork_guard_release();
    errno = saved_errno;
}

/* These come later than the handlers of control/forks.c, and so run outside them. */
static void follow_forks(void)
{
    static bool follows;
    if (follows)
        return;
    fork_guard_hold();
    follows = pthread_atfork(before_fork, after_fork_in_parent, NULL) == 0;
    fork_guard_release();
}

static void tell(struct writer *writer, enum deep_news news)
{
    writer_note(writer, NOTE_DEEP, &(uint64_t){news}, 1, NULL, 0);
}

static struct writer *writer_of_deep_turn(void)
{
    const uint64_t *thread = atomic_load_explicit(&listener, memory_order_relaxed);
    /* Threads that only work for the listener have no handle. */
    if (!thread || (handle && thread != &handle))
        return NULL;
    struct writer *writer = recorder_writer();
    if (!writer && writers_paused)
        listening_abandon();
    return writer && !writer->in_hook ? writer : NULL;
}

static void **on_start(void **context, const record_function *record)
{
    struct writer *writer = writer_of_deep_turn();
    if (writer && atomic_fetch_sub_explicit(&operators_left, 1, memory_order_relaxed) == 0)
        listening_end(writer, DEEP_IS_CUT);
    else if (writer)
        operator_note_start(writer, record);
    else if (handle && listener != &handle)
        set_registered(false);
    *context = NULL;
    return context;
}

static void on_end(const record_function *record, void *context)
{
    (void)context;
    struct writer *writer = writer_of_deep_turn();
    if (writer)
        operator_note_end(writer, record);
}

void listening_begin(struct writer *writer, uint64_t most_operators)
{
    /* The job can turn all callbacks off for a thread. */
    if (!torch.callbacks_are_enabled())
        return listening_end(writer, DEEP_IS_CUT);
    if (listener && (listener != &handle || !is_registered()))
        listening_end(writer, DEEP_IS_CUT);
    follow_forks();
    tell(writer, DEEP_BEGINS);
    operators_left = most_operators;
    listener = &handle;
    set_registered(true);
}

void listening_end(struct writer *writer, enum deep_news news)
{
    const uint64_t *thread = atomic_exchange(&listener, NULL);
    if (!thread)
        return;
    tell(writer, thread == &handle && is_registered() ? news : DEEP_IS_CUT);
    set_registered(false);
}

void listening_abandon(void)
{
    listener = NULL;
}

bool listening_is_on(void)
{
    return atomic_load_explicit(&listener, memory_order_relaxed);
}

RESET_IN_FORK_CHILD(stop_listening)
{
    listener = NULL;
}
