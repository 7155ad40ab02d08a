#include "preload/sources/python/shedding.h"

#include "preload/sources/python/probe_table.h"
#include "proto/os/affix.h"
#include "proto/rules/step_marker.h"

struct trial shedding_trials[LIMIT_NAMES + 1];
_Thread_local uint16_t shedding_kept_calls;

/* By name: the writer of the only thread that may change that trial, or NULL. */
static const struct writer *_Atomic judges[LIMIT_NAMES + 1];

_Atomic bool shedding_has_begun;

uint16_t shedding_flags_for(const struct guessed_function *function, const struct ruling *ruling)
{
    if (settings.records_every_call || function->origin == PB__ORIGIN__ORIGIN_USER)
        return 0;
    if (ruling->role == ROLE_IMPORT || ruling->role == ROLE_COMPILE)
        return FRAME_IS_FOLDED;
    if (ruling->shown.count || is_marked_function(settings.step_marker, function->text))
        return 0;
    if (ruling->role == ROLE_TRAMPOLINE && !ruling->probe)
        return FRAME_IS_TRAMPOLINE;
    /* A module's body is what an import is known by, and a wait is followed to the thread that wakes others. */
    if ((ruling->has_role && ruling->role != ROLE_WRAPPER) || (ruling->probe && !probe_needs_no_frame(ruling->probe)) ||
        strcmp(function->text, "<module>") == 0 || wakes_others(function))
        return 0;
    /* What the user calls of any other library may be a loader or an environment, however quick it is at first. */
    bool is_model_code = function->origin == PB__ORIGIN__ORIGIN_TORCH && !strstr(function->file, "/utils/data/");
    return FRAME_IS_ON_TRIAL | (is_model_code ? 0 : FRAME_STAYS_IF_USER_CALLS);
}

void trial_open(uint32_t name, const struct guessed_function *function)
{
    enum guess guess = unqualified(function->text)[0] == '<' ? GUESS_NOTHING : guess_at(function);
    shedding_trials[name] = (struct trial){.may_feed_loop = guess == GUESS_ITERATOR || guess == GUESS_ENVIRONMENT,
                                           .runs_contexts = text_ends_with(function->file, "/contextlib.py")};
    if (layout.is_free_threaded)
        judges[name] = NULL;
}

bool trial_become_judge(uint32_t name)
{
    const struct writer *judge = atomic_load_explicit(&judges[name], memory_order_relaxed);
    return judge ? judge == thread_writer : atomic_compare_exchange_strong(&judges[name], &judge, thread_writer);
}

bool trial_is_own(uint32_t name)
{
    return atomic_load_explicit(&judges[name], memory_order_relaxed) == thread_writer;
}

void trial_adjourn(uint32_t name)
{
    if (!shedding_trials[name].open_calls)
        atomic_store_explicit(&judges[name], NULL, memory_order_release);
}

bool trial_ends_in_shedding(struct writer *writer, uint16_t flags, uint32_t name, uint64_t tick)
{
    struct trial *trial = &shedding_trials[name];
    trial->streak = 0;
    if (tick - trial->streak_tick > LONGEST_STREAK_TICKS || !(flags & FRAME_IS_ON_TRIAL))
        return false;
    uint32_t caller = writer->depth - 1 < LIMIT_STACK_DEPTH ? writer->frames[writer->depth - 1].name : 0;
    if (trial->may_feed_loop && !shedding_trials[caller].runs_contexts)
        return false;
    shedding_has_begun = true;
    writer_note(writer, NOTE_SHED, &(uint64_t){name}, 1, NULL, 0);
    return true;
}
