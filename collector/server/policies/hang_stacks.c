/* The stacks that a process reads from its own memory when it is asked to, at a hang. */
#include "collector/server/policies/hangs.h"
#include "collector/server/policies/work_meter.h"
#include "collector/support/message.h"
#include "collector/support/text.h"
#include "proto/fields.h"

enum {
    MAX_HANG_BYTES = 1 << 20
};

static bool is_same_function(const Pb__Name *ours, const Pb__Name *theirs)
{
    return theirs && theirs->line == ours->line && theirs->text.len == ours->text.len &&
           (!ours->text.len || memcmp(theirs->text.data, ours->text.data, ours->text.len) == 0);
}

static Pb__StackFrame *with_arguments_of(const Pb__StackFrame *ours, Pb__StackFrame *theirs, struct pool *pool)
{
    if (!ours->n_arguments)
        return theirs;
    Pb__StackFrame *both = pool_take(pool, 1, sizeof *both);
    *both = *ours;
    PB_SET(both, line, theirs->line);
    return both;
}

/* The process's own reading has a line for every frame, and native frames. Ours has arguments, and the CUDA call that a
 * thread is in. */
static void merge_stack(Pb__ThreadStack *ours, Pb__ThreadStack *theirs, struct pool *pool)
{
    if (theirs->n_frames) {
        Pb__StackFrame *innermost = ours->n_frames ? ours->frames[ours->n_frames - 1] : NULL;
        Pb__StackFrame **frames = pool_take(pool, theirs->n_frames + 1, sizeof *frames);
        /* Ours lacks what an import calls. */
        for (size_t i = 0, next = 0; i < theirs->n_frames; i++) {
            bool is_next = next < ours->n_frames && is_same_function(ours->frames[next]->name, theirs->frames[i]->name);
            frames[i] = is_next ? with_arguments_of(ours->frames[next++], theirs->frames[i], pool) : theirs->frames[i];
        }
        ours->frames = frames;
        ours->n_frames = theirs->n_frames;
        if (innermost && innermost->name->kind != PB__NAME_KIND__NAME_PYTHON)
            ours->frames[ours->n_frames++] = innermost;
    }
    ours->native_frames = theirs->native_frames;
    ours->n_native_frames = theirs->n_native_frames < 256 ? theirs->n_native_frames : 256;
    for (size_t i = 0; i < ours->n_native_frames; i++) {
        Pb__Name *name = ours->native_frames[i]->name;
        const char *text = name ? pool_keep(pool, name_text_of(name)) : NULL;
        if (text)
            PB_SET_TEXT(name, text, text);
    }
    PB_SET(ours, asleep, theirs->asleep);
}

/* The methods of a process group or a store have no frame, and nor has a Work.wait() that began before an attach. */
static bool is_in_c10d(const Pb__ThreadStack *stack)
{
    bool found = false;
    for (size_t i = 0; i < stack->n_native_frames && !found; i++) {
        char *text = stack->native_frames[i]->name ? text_from_field(stack->native_frames[i]->name->text) : NULL;
        found = text && text_starts_with(text, "c10d::");
        free(text);
    }
    return found;
}

/* A stack is read a moment after the hang was noticed. If the wait has ended in between, it shows innocent code. A
 * thread that was stirring all along is in a polling loop, and more of that says nothing. */
static bool is_still_stuck(const Pb__ThreadStack *then, const Pb__Position *now, uint64_t mid_hang_ns)
{
    for (size_t i = 0; i < now->n_stacks; i++)
        if (now->stacks[i]->tid == then->tid)
            return now->stacks[i]->last_event_ns == then->last_event_ns || then->last_event_ns > mid_hang_ns;
    return false;
}

void hangs_take_stacks(struct client *client, const struct hang_watch *watch, Pb__Stacks *stacks, uint64_t now_ns)
{
    work_meter_of(client)->stacks_ns = now_ns;
    Pb__Pause *hang = client->recording->process.hang;
    if (!hang || pb__pause__get_packed_size(hang) + pb__stacks__get_packed_size(stacks) > MAX_HANG_BYTES)
        return;
    uint64_t mid_hang_ns = hang->since_ns / 2 + watch->seen_ns / 2;
    struct timeline_pulse pulse = timeline_pulse(client->recording->timeline);
    if (pulse.steps > hang->position->step || pulse.progress_ns > mid_hang_ns)
        return;
    struct pool pool = {0};
    const Pb__Position *now = timeline_position(client->recording->timeline, &pool);
    Pb__Pause merged = *hang;
    Pb__Position position = *hang->position;
    merged.position = &position;
    position.stacks = pool_messages(&pool, &pb__thread_stack__descriptor, position.n_stacks);
    for (size_t i = 0; i < position.n_stacks; i++) {
        *position.stacks[i] = *hang->position->stacks[i];
        for (size_t j = 0; j < stacks->n_threads; j++)
            if (stacks->threads[j]->tid == position.stacks[i]->tid && !position.stacks[i]->n_native_frames &&
                is_still_stuck(position.stacks[i], now, mid_hang_ns))
                merge_stack(position.stacks[i], stacks->threads[j], &pool);
    }
    Pb__Collective unseen = PB__COLLECTIVE__INIT;
    if (!position.wait && position.n_stacks && position.stacks[0]->runs_steps && is_in_c10d(position.stacks[0])) {
        PB_SET(&position, wait, PB__WAIT__WAIT_COLLECTIVE);
        position.collective = position.collective && position.collective->is_async ? position.collective : &unseen;
    }
    client->recording->process.hang = message_copy(&merged);
    client->recording->has_changed = true;
    message_free(hang);
    pool_free(&pool);
}
