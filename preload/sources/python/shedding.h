/* Most calls are of library functions that are short and frequent. They cost most to record and tell least, so each
 * library function is on *trial*, and is *shed* once it has proved to be such: its calls are no longer recorded.
 *
 * Without a GIL, a trial has one *judge* at a time: the thread whose call it is timing. Other threads' calls meanwhile
 * are recorded and not judged, and may be open when the function is shed. monitoring.c still gets their exits. */
#pragma once

#include "preload/sources/python/code.h"
#include "proto/rules/guesses.h"

enum {
    SHORT_CALL_TICKS = 4000,        /* 32 to 64 us */
    SHORT_CALLS_TO_SHED = 32,       /* in a row, */
    LONGEST_STREAK_TICKS = 1 << 28, /* and within 2 to 4 s */
};

/* Calls that overlap, by recursion or on several threads, are judged together, by their mean. So no recorded frame is
 * open when its function is shed, which from 3.12 on would lose its exit. */
struct trial {
    uint64_t entered_tick, streak_tick;
    uint16_t open_calls, overlapping_calls;
    uint16_t kept_calls; /* shedding_kept_calls at the entry */
    uint8_t streak;
    bool may_feed_loop : 1; /* it could be a loader or an environment, which the user's code has yet to call */
    bool runs_contexts : 1; /* the generators that it resumes are context managers */
};

extern struct trial shedding_trials[LIMIT_NAMES + 1];

/* Counts the thread's calls of functions that are always recorded. One that leads to such a call has to be shown
 * anyway. */
extern _Thread_local uint16_t shedding_kept_calls __attribute__((tls_model("initial-exec")));

/* The flags that a function's name, place and rules give it here. */
uint16_t shedding_flags_for(const struct guessed_function *function, const struct ruling *ruling);

/* For a name that has just been made. All the code objects that get it share its trial. */
void trial_open(uint32_t name, const struct guessed_function *function);

/* Whether any function has ever been shed in this process, or in its ancestors. */
extern _Atomic bool shedding_has_begun;

/* Without a GIL. The first two return whether the calling thread is the judge, and the last lets another be, if no call
 * is open. */
bool trial_become_judge(uint32_t name);
bool trial_is_own(uint32_t name);
void trial_adjourn(uint32_t name);

static inline void trial_call_begins(uint32_t name, uint64_t tick)
{
    if (__builtin_expect(layout.is_free_threaded, 0) && !trial_become_judge(name))
        return;
    struct trial *trial = &shedding_trials[name];
    if (trial->open_calls++) {
        trial->overlapping_calls += trial->overlapping_calls < UINT16_MAX;
        return;
    }
    trial->overlapping_calls = 0;
    trial->entered_tick = tick;
    trial->kept_calls = shedding_kept_calls;
}

/* For a streak that is full. If it returns true, the collector has been told, and the code is yet to be marked. */
bool trial_ends_in_shedding(struct writer *writer, uint16_t flags, uint32_t name, uint64_t tick);

static inline void trial_count_end(struct writer *writer, const py_object *code, uint32_t name, uint64_t tick)
{
    struct trial *trial = &shedding_trials[name];
    if (!trial->open_calls || --trial->open_calls)
        return;
    if (tick - trial->entered_tick > SHORT_CALL_TICKS * (trial->overlapping_calls + UINT64_C(1)) ||
        trial->kept_calls != shedding_kept_calls)
        trial->streak = 0;
    else if (!trial->streak++)
        trial->streak_tick = tick;
    else if (trial->streak == SHORT_CALLS_TO_SHED && trial_ends_in_shedding(writer, code_flags(code), name, tick))
        code_change_flags(code, FRAME_IS_ON_TRIAL, FRAME_IS_SHED);
}

static inline void trial_call_ends(struct writer *writer, const py_object *code, uint32_t name, uint64_t tick)
{
    bool has_judges = __builtin_expect(layout.is_free_threaded, 0);
    if (has_judges && !trial_is_own(name))
        return;
    trial_count_end(writer, code, name, tick);
    if (has_judges)
        trial_adjourn(name);
}
