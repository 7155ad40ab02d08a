/* Entering and leaving Python frames, whichever hook reports them. The writer's stack mirrors Python's; where the two
 * are found to differ (a fork child, a greenlet switch, frames that ran unseen), Python's is walked and wins.
 *
 * The writer's lacks the frames that are *hidden*. Those of shed functions are opened around any recorded call that
 * they make, so a recorded frame has the same callers whatever has been shed. */
#pragma once

#include "preload/sources/python/code.h"
#include "preload/sources/python/layout.h"
#include "preload/sources/python/probes.h"
#include "preload/sources/python/shedding.h"

/* Makes the writer's stack end in `innermost`, a visible frame or NULL, or in the nearest that is not hidden. */
void frames_repair(struct writer *writer, py_frame *innermost);

/* The same for any thread, at an attach. It also reads what the frames' arguments still tell. */
void frames_write_running(struct writer *writer, py_thread *thread, py_frame *innermost);

/* The slots of the same names. */
uint32_t python_calling_line(struct writer *writer);
bool python_has_recorded_nvtx(struct writer *writer);

uint16_t frames_find_line(uint64_t cached[2], uint64_t key, const py_frame *frame);

/* The line that `frame` is at. `name` is the name of its code. */
static inline uint16_t frames_line(struct writer *writer, const py_frame *frame, uint32_t name)
{
    uint64_t offset = (uint64_t)frame_offset(frame) & 0xffffff;
    uint64_t key = (uint64_t)name << 24 | offset;
    uint64_t *pair = &writer->line_cache[(key * UINT64_C(0x9e3779b97f4a7c15) >> 40) % (LINE_CACHE_SIZE / 2) * 2];
    return __builtin_expect(*pair >> 16 == key, 1) ? (uint16_t)*pair : frames_find_line(pair, key, frame);
}

/* The writer's innermost frame, if it is kept. */
static inline struct open_frame *frames_top(struct writer *writer)
{
    return writer->depth - 1 < LIMIT_STACK_DEPTH ? &writer->frames[writer->depth - 1] : NULL;
}

/* Whether calls of code with these flags go unrecorded above `top`, which may be NULL. */
static inline bool frames_hide(const struct open_frame *top, uint16_t flags)
{
    return (flags & FRAME_IS_SHED) || ((flags & FRAME_IS_ON_TRIAL) && top && (top->flags & FRAME_IS_FOLDED));
}

uint16_t frames_reach_caller_slowly(struct writer *writer, py_frame *caller);

/* Makes the writer's stack end in `caller`, which need not be visible, and returns the line that it is at. */
static inline uint16_t frames_reach_caller(struct writer *writer, py_frame *caller)
{
    const struct open_frame *top = frames_top(writer);
    caller = caller && frame_owner(caller) >= OWNED_BY_INTERPRETER ? frame_previous(caller) : caller;
    if (__builtin_expect(
            !top || !caller || frame_code(caller) != top->identity || frame_owner(caller) >= OWNED_BY_INTERPRETER, 0))
        return frames_reach_caller_slowly(writer, caller);
    return top->flags & FRAME_KEEPS_LINES ? frames_line(writer, caller, top->name) : 0;
}

/* What a frame's flags are to be above `top`. User code is recorded in full even while it is being imported. */
static inline uint16_t frames_inherit(const struct open_frame *top, uint16_t flags)
{
    return top && !(flags & FRAME_IS_USER_CODE) ? flags | (top->flags & FRAME_IS_FOLDED) : flags;
}

/* `frame` is the one that begins. It may be NULL, and then its arguments are not read. */
static inline void frames_enter(struct writer *writer, struct open_frame entered, const py_frame *frame,
                                py_frame *caller)
{
    entered.line = frames_reach_caller(writer, caller);
    const struct open_frame *top = frames_top(writer);
    /* It is by the frame of a thread's run() that its exception is known to end the thread. */
    if ((entered.flags & FRAME_STAYS_IF_USER_CALLS) && top &&
        ((top->flags & FRAME_IS_USER_CODE) || probe_runs_thread(top->flags & FRAME_PROBE_MASK))) {
        code_change_flags(entered.identity, FRAME_IS_ON_TRIAL | FRAME_STAYS_IF_USER_CALLS, 0);
        entered.flags &= ~FRAME_IS_ON_TRIAL;
    }
    entered.flags = frames_inherit(top, entered.flags);
    if ((entered.flags & FRAME_PROBE_MASK) && frame)
        probe_enter(writer, entered, frame);
    else
        writer_enter(writer, entered);
    if (!(entered.flags & FRAME_IS_ON_TRIAL))
        shedding_kept_calls++;
    else if (writer->depth <= LIMIT_STACK_DEPTH)
        trial_call_begins(entered.name, writer->last_tick);
}

/* For a frame that is too deep to be kept, or is not the writer's innermost. `caller` need not be visible. */
void frames_exit_slowly(struct writer *writer, const py_object *code, py_frame *caller);

/* Comes just before the exit of a frame that an exception ends. */
static inline void frames_unwind(struct writer *writer, const py_object *code)
{
    const struct open_frame *top = frames_top(writer);
    if (top && top->identity == code)
        writer_note(writer, NOTE_UNWIND, NULL, 0, NULL, 0);
}

/* Returns false if this exit is one for frames_exit_slowly(). `result` is NULL or the exception, if it raises. */
static inline bool frames_exit(struct writer *writer, const py_object *code, py_object *result)
{
    const struct open_frame *top = frames_top(writer);
    if (!top || top->identity != code)
        return false;
    if (__builtin_expect(top->flags & FRAME_PROBE_AT_EXIT, 0))
        probe_exit(writer, top->flags & FRAME_PROBE_MASK, result);
    writer_exit(writer);
    if (top->flags & FRAME_IS_ON_TRIAL)
        trial_call_ends(writer, code, top->name, writer->last_tick);
    while ((top = frames_top(writer)) && __builtin_expect(top->flags & FRAME_IS_SHED, 0))
        writer_exit(writer);
    return true;
}
