#include <stdio.h>

#include "collector/support/text.h"
#include "collector/timeline/state.h"
#include "proto/fields.h"

enum {
    HALF_A_SAMPLE_NS = 5 * NS_PER_MS
};

void ddp_forward_begins(struct thread *thread)
{
    thread->ddp.is_armed |= !thread->ddp.is_told;
}

void ddp_describe(struct thread *thread, const struct note *note)
{
    struct ddp *ddp = &thread->ddp;
    /* A pass under no_sync() leaves the reducer as it was. */
    ddp->is_armed = note->args[0] || (ddp->is_told && ddp->is_armed);
    ddp->is_told = true;
    if (!note->args[0])
        return;
    char *group = text_from_bytes(note->text, note->text_length);
    snprintf(ddp->group, sizeof ddp->group, "%s", group);
    ddp->group_size = (uint32_t)note->args[1];
    free(group);
}

static uint64_t half_of(uint64_t gap_ns)
{
    return gap_ns / 2 < HALF_A_SAMPLE_NS ? gap_ns / 2 : HALF_A_SAMPLE_NS;
}

/* A sleep lasts until the thread's next event, or until shortly before a sample finds it awake. */
static void end_sleep(struct thread *thread, bool is_awake)
{
    struct ddp *ddp = &thread->ddp;
    bool is_same_silence = ddp->sampled_ns > thread->event_ns;
    uint64_t ns = minus_or_zero(is_same_silence ? thread->now : thread->event_ns, ddp->sampled_ns);
    if (ddp->was_asleep)
        ddp->asleep_ns += ns - (is_same_silence && is_awake ? half_of(ns) : 0);
}

void ddp_take_sample(struct thread *thread)
{
    struct ddp *ddp = &thread->ddp;
    enum function_role role = top_frame(thread)->name->role;
    if (!ddp->is_armed || (role != ROLE_AUTOGRAD_ENGINE && role != ROLE_BACKWARD))
        return;
    bool is_same_silence = ddp->sampled_ns > thread->event_ns;
    uint64_t gap_ns = minus_or_zero(thread->now, is_same_silence ? ddp->sampled_ns : thread->event_ns);
    end_sleep(thread, !thread->is_asleep);
    if (thread->is_asleep && !(is_same_silence && ddp->was_asleep))
        ddp->asleep_ns += half_of(gap_ns);
    if (!thread->is_asleep && is_same_silence && !ddp->was_asleep)
        ddp->running_ns += gap_ns;
    ddp->sampled_ns = thread->now;
    ddp->was_asleep = thread->is_asleep;
}

/* Only the last reduction before an update is needed. Two models have a backward pass each, in different places. */
static void count_repeat(struct timeline *timeline, struct thread *thread, const struct frame *frame)
{
    uint64_t site = site_of(thread, frame);
    if (site == thread->ddp.reduced_site && timeline->steps.beat == BEAT_UPDATE && !thread->stepper.stepped_in_backward)
        steps_count(timeline, COUNTER_REPEATED_REDUCTIONS, 1);
    thread->ddp.reduced_site = site;
}

void ddp_backward_ends(struct timeline *timeline, struct thread *thread, const struct frame *frame)
{
    struct ddp *ddp = &thread->ddp;
    if (ddp->is_armed && ddp->is_told)
        count_repeat(timeline, thread, frame);
    if (ddp->is_armed && !timeline->collectives.are_on_gpu) {
        end_sleep(thread, false);
        Pb__Collective inferred = PB__COLLECTIVE__INIT;
        inferred.operation = "all_reduce";
        inferred.module = "DDP";
        inferred.group = ddp->group[0] ? ddp->group : NULL;
        if (ddp->group_size)
            PB_SET(&inferred, group_size, ddp->group_size);
        PB_SET(&inferred, inferred, true);
        PB_SET(&inferred, entry_ns, frame->entered_ns + ddp->python_ns);
        PB_SET(&inferred, end_ns, thread->now);
        PB_SET(&inferred, step, steps_index_at(timeline, frame->entered_ns));
        PB_SET(&inferred, asleep_ns, ddp->asleep_ns);
        PB_SET(&inferred, running_ns, ddp->running_ns);
        collectives_add(timeline, &inferred);
    }
    ddp->is_armed = ddp->was_asleep = false;
    ddp->sampled_ns = ddp->asleep_ns = ddp->running_ns = 0;
}
