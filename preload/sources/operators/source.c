/* torch's operators, in some turns of the job's loop. */
#include "preload/recorder/source.h"

#include <errno.h>

#include "preload/guest/fork_reset.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/slots.h"
#include "preload/sources/operators/listening.h"
#include "preload/sources/operators/readiness.h"
#include "preload/sources/operators/schedule.h"

enum {
    /* A turn may never end, as when a long evaluation follows the last update. These cost about a second. */
    MOST_OPERATORS_IN_TURN = 1 << 20
};

static struct schedule schedule;

static void on_turn(struct writer *writer, uint64_t turns)
{
    /* A loader's transforms are modules too. */
    if (!source_is_wanted(PB__SOURCE__SOURCE_OPERATORS) || identity_is_worker())
        return;
    int saved_errno = errno;
    bool is_deep = schedule_takes(&schedule, turns, settings.deep_period);
    if (operators_are_ready() && is_deep)
        listening_begin(writer, settings.deep_period == 1 ? UINT64_MAX : MOST_OPERATORS_IN_TURN);
    else
        listening_end(writer, DEEP_ENDS);
    errno = saved_errno;
}

/* Since 2.10 torch may take the GIL to show us an operator's inputs, which a thread cannot once Python is ending. */
static void on_loop_end(struct writer *writer)
{
    listening_end(writer, DEEP_IS_CUT);
}

static void init(void)
{
    slots.on_turn = on_turn;
    slots.on_loop_end = on_loop_end;
    slots.step_is_deep = listening_is_on;
}

static void begin_afresh(const Pb__Attach *request)
{
    (void)request;
    listening_abandon();
    operators_ask_again();
    schedule = (struct schedule){0};
}

const struct event_source operators_source = {
    .id = PB__SOURCE__SOURCE_OPERATORS,
    .init = init,
    .before_attach = begin_afresh,
    .before_detach = listening_abandon,
};

RESET_IN_FORK_CHILD(forget_schedule)
{
    schedule = (struct schedule){0};
}
