/* A step may call many modules, and only some of the calls bring new samples. The batch of a backward pass is the input
 * of the first pass with gradients that led to it. A later backward pass in the step adds its own, if that went to the
 * same module: so accumulation adds up, and a GAN's second network does not. With no training, a step's batch is that
 * of its first pass.
 *
 * A line that calls the model again and again before a backward pass is either a pipeline, whose passes each get their
 * own in time, or a recurrence, or a sum of losses. The last two cannot be told apart, so those passes are unclear. */
#include "collector/timeline/batches.h"

#include "collector/timeline/sites.h"
#include "collector/timeline/state.h"
#include "proto/fields.h"

/* There the outermost module that is seen is whichever the compiler has left to Python. */
static bool is_in_compiled_call(const struct thread *thread)
{
    for (const struct frame *frame = top_frame(thread); frame > thread->frames; frame--)
        if (frame->name->role == ROLE_COMPILED_CALL)
            return true;
    return false;
}

static struct model_pass pass_of(const struct thread *thread, const struct note *note)
{
    const struct frame *frame = top_frame(thread);
    struct model_pass pass = {.module = note->args[0],
                              .site = site_of(thread, frame),
                              .start_ns = thread->now,
                              .class_name = frame->name->module,
                              .flags = (unsigned)note->args[1]};
    for (unsigned i = 2; i < note->arg_count && note->args[i] && !is_in_compiled_call(thread); i++)
        pass.sizes[pass.dimensions++] = note->args[i];
    return pass;
}

static bool has_counted_in_step(const struct timeline *timeline)
{
    return timeline->batches.counted_step == timeline->steps.count + 1;
}

static void count(struct timeline *timeline, const struct model_pass *pass)
{
    struct batches *batches = &timeline->batches;
    uint64_t samples = pass->flags & BATCH_AXIS_IS_UNCLEAR ? 0 : pass->sizes[0];
    uint64_t tokens = pass->flags & BATCH_HAS_IDS && pass->dimensions == 2 ? pass->sizes[0] * pass->sizes[1] : 0;
    steps_count(timeline, COUNTER_SAMPLES, samples);
    steps_count(timeline, COUNTER_TOKENS, tokens);
    flops_take_batch(timeline, samples, tokens);
    if (batches->training != timeline->steps.training_origin)
        batches->counted_passes = batches->unclear_passes = 0;
    batches->training = timeline->steps.training_origin;
    batches->counted = *pass;
    batches->counted_step = timeline->steps.count + 1;
    batches->counted_passes++;
}

static void await_backward(struct batches *batches, const struct thread *thread, const struct model_pass *pass)
{
    const struct model_pass *first = &batches->waiting;
    bool repeats = batches->waiting_count && first->module == pass->module && first->site == pass->site &&
                   first->flags == pass->flags;
    /* An evaluation need not turn gradients off. */
    bool was_evaluation =
        (pass->flags & ~first->flags & BATCH_IN_TRAIN_MODE) || (!repeats && thread->stepper.fetch_ns > first->start_ns);
    if (!batches->waiting_count || was_evaluation) {
        batches->waiting_count = 0;
        batches->waiting_was_used = false;
    } else if (!repeats) {
        return;
    }
    batches->waiting = *pass;
    batches->waiting_count++;
}

void batches_take(struct timeline *timeline, struct thread *thread, const struct note *note)
{
    const struct frame *frame = top_frame(thread);
    if (!is_lead_thread(timeline, thread) || frame->phase != PHASE_FORWARD ||
        (frame->context & (IN_DATA | IN_BACKWARD | IN_EVALUATION | IN_COMPILE | IN_GENERATION)))
        return;
    struct batches *batches = &timeline->batches;
    struct model_pass pass = pass_of(thread, note);
    bool is_training = pass.flags & BATCH_HAS_GRADIENTS;
    if (!pass.dimensions)
        batches->saw_unknown |= is_training;
    else if (steps_only_infer(&timeline->steps) && !has_counted_in_step(timeline))
        count(timeline, &pass);
    else if (!steps_only_infer(&timeline->steps) && is_training)
        await_backward(batches, thread, &pass);
}

void batches_backward_begins(struct timeline *timeline, struct thread *thread, const struct frame *frame)
{
    struct batches *batches = &timeline->batches;
    if (!is_lead_thread(timeline, thread) || (frame->context & IN_FORWARD))
        return;
    const struct model_pass *pass = &batches->waiting, *last = &batches->counted;
    if (batches->waiting_count) {
        batches->waiting_count--;
        batches->waiting_was_used = true;
        /* After an update, only an inner loop brings more. */
        bool adds = pass->module == last->module && (!thread->stepper.calls || pass->site == last->site);
        if (adds || !has_counted_in_step(timeline))
            count(timeline, pass);
    } else if (batches->saw_unknown && !has_counted_in_step(timeline)) {
        batches->unclear_passes++;
    }
    batches->saw_unknown = false;
    batches->ddp_size = thread->ddp.group_size;
}

void batches_collective_begins(struct timeline *timeline, const struct frame *frame, const char *operation)
{
    /* Sharded parameters are gathered there, and DDP broadcasts its buffers. */
    if (frame->context & IN_FORWARD && !(frame->context & (IN_EVALUATION | IN_BACKWARD)))
        timeline->batches.reduces_in_forward |= strstr(operation, "reduce") || strstr(operation, "all_to_all");
}

void batches_step_ends(struct batches *batches)
{
    if (!batches->waiting_was_used)
        return;
    batches->unclear_passes += batches->waiting_count;
    batches->waiting_count = 0;
}

void batches_describe(const struct timeline *timeline, Pb__Workload *workload)
{
    const struct batches *batches = &timeline->batches;
    if (!batches->counted_passes && !batches->unclear_passes)
        return;
    workload->module = (char *)batches->counted.class_name;
    workload->batch_sizes = (uint64_t *)batches->counted.sizes;
    workload->n_batch_sizes = batches->counted.dimensions;
    PB_SET(workload, batch_flags, batches->counted.flags);
    PB_SET(workload, counted_passes, batches->counted_passes);
    PB_SET(workload, unclear_passes, batches->unclear_passes);
    PB_SET(workload, reduces_in_forward, batches->reduces_in_forward);
    PB_SET(workload, ddp_size, batches->ddp_size);
}
