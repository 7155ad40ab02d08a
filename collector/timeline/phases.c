/* What a marked frame does to its thread's phase. The innermost role wins, except that a model called by a loader, or
 * again in the backward pass, is not the forward pass. */
#include "collector/timeline/phases.h"
#include "collector/support/text.h"
#include "collector/timeline/activities.h"
#include "collector/timeline/beats.h"
#include "collector/timeline/call_log.h"
#include "collector/timeline/commands.h"
#include "collector/timeline/gpu.h"
#include "collector/timeline/state.h"

static bool is_optimizers_own(const struct name *name)
{
    enum function_role role = name->given_role;
    return role == ROLE_WRAPPER || role == ROLE_OPTIMIZER_STEP || role == ROLE_COMPILED_CALL ||
           strcmp(unqualified(name->text), "step") == 0;
}

/* The model runs inside an optimizer's step, so one of the frames in between is a closure. It is the first that is not
 * the optimizer's own, after the `step` method. From now on its function is known at entry. */
static void find_closure(struct thread *thread)
{
    uint32_t step = thread->depth;
    while (step && (thread->frames[step - 1].context & IN_OPTIMIZER_STEP))
        step--;
    uint32_t closure = step + 1;
    for (uint32_t depth = closure; depth <= thread->depth && closure == step + 1; depth++)
        if (strcmp(unqualified(thread->frames[depth].name->text), "step") == 0)
            closure = depth + 1;
    while (closure <= thread->depth && is_optimizers_own(thread->frames[closure].name))
        closure++;
    if (closure > thread->depth || thread->frames[closure].name->role)
        return;

    uint64_t *phases_ns = owner_of(thread)->stepper.account.phases_ns;
    uint64_t misplaced_ns = thread->now - thread->frames[closure].entered_ns;
    misplaced_ns = misplaced_ns < phases_ns[PHASE_OPTIMIZER] ? misplaced_ns : phases_ns[PHASE_OPTIMIZER];
    phases_ns[PHASE_OPTIMIZER] -= misplaced_ns;
    phases_ns[PHASE_OTHER] += misplaced_ns;

    thread->frames[closure].name->role = ROLE_CLOSURE;
    thread->frames[closure].is_marked = true;
    /* One more than the depth: the frame that is being entered. */
    for (uint32_t depth = closure; depth <= thread->depth + 1; depth++) {
        thread->frames[depth].context |= IN_CLOSURE;
        if (thread->frames[depth].phase == PHASE_OPTIMIZER)
            thread->frames[depth].phase = PHASE_OTHER;
    }
}

static unsigned contexts_that_mute(enum function_role role)
{
    /* The compiler runs the model on fake tensors. */
    return role_properties(role)->muted_in | (role == ROLE_GC ? 0 : IN_COMPILE);
}

/* Training that a module runs as it is imported is still training. */
static void begin_phase(struct frame *frame, enum phase phase, enum context context)
{
    frame->phase = phase;
    frame->context = (frame->context & ~IN_IMPORT) | context;
}

static void enter_model(struct timeline *timeline, struct thread *thread, struct frame *frame, enum phase phase,
                        enum context context)
{
    if ((frame->context & (IN_OPTIMIZER_STEP | IN_CLOSURE)) == IN_OPTIMIZER_STEP)
        find_closure(thread);
    begin_phase(frame, phase, context);
    if (phase == PHASE_FORWARD)
        owner_of(thread)->forward_ns = thread->now;
    timeline->stages.fetched_batches += timeline->stages.has_fetched;
    timeline->stages.has_fetched = false;
    if (frame->context & IN_EVALUATION)
        return;
    iterators_pass_begins(timeline, thread, frame, phase == PHASE_BACKWARD);
    steps_begin(thread);
    struct stepper *stepper = &owner_of(thread)->stepper;
    if (phase == PHASE_BACKWARD) {
        beats_backward_begins(timeline, thread, frame);
        batches_backward_begins(timeline, thread, frame);
        deep_count_beat(timeline, thread, BEAT_BACKWARD);
        rollouts_training(thread, false);
        stepper->saw_training = stepper->has_trained = true;
        return;
    }
    if (!(frame->context & IN_GENERATION)) {
        if (rollouts_pass_begins(timeline, thread, frame))
            frame->phase = PHASE_GENERATION;
        beats_pass_begins(timeline, thread, frame);
    }
    deep_count_beat(timeline, thread, BEAT_PASS);
    no_grad_pass_begins(thread, frame);
    stepper->saw_forward = true;
    stepper->saw_gradless_pass |= thread_needs_no_gradients(thread);
}

static bool is_outermost_pass(const struct frame *frame)
{
    return !(frame[-1].context & (IN_GENERATION | IN_FORWARD | IN_EVALUATION));
}

static void enter_generation(struct timeline *timeline, struct thread *thread, const struct frame *frame)
{
    iterators_pass_begins(timeline, thread, frame, false);
    steps_begin(thread);
    rollouts_generation_begins(timeline, thread, frame);
    beats_pass_begins(timeline, thread, frame);
}

/* `call` is NULL for a loader that a rule knows. */
static void enter_fetch(struct timeline *timeline, struct thread *thread, struct frame *frame,
                        const struct iterator_call *call)
{
    timeline->stages.has_fetched = frame->context & (IN_EVALUATION | IN_INFERENCE);
    if (!call)
        iterators_loader_is_called(thread, frame);
    if (!(frame->context & (IN_EVALUATION | IN_OPTIMIZER_STEP | IN_FORWARD | IN_GENERATION)))
        beats_fetch(timeline, thread, frame, call ? iterator_site(call) : site_of(thread, frame),
                    !call || call->has_loader);
    begin_phase(frame, PHASE_DATA, IN_DATA);
}

static void enter_evaluation(struct timeline *timeline, struct frame *frame)
{
    bool may_train = timeline->steps.expects_optimizer || !steps_only_infer(&timeline->steps);
    frame->context |= may_train ? IN_EVALUATION : IN_INFERENCE;
    timeline->stages.fetched_batches = timeline->stages.counts_batches = 0;
}

/* An optimizer may compile its own arithmetic, and the compiler's graphs are modules too. A closure that calls a
 * compiled model is found at its backward pass. */
static bool is_compiled_code(const struct name *name)
{
    return name->role == ROLE_COMPILED_CALL || text_starts_with(name->module, "GraphModule") ||
           strcmp(name->module, "OptimizedModule") == 0;
}

static void enter_stage(struct timeline *timeline, struct thread *thread, struct frame *frame)
{
    /* A stage is named by its function's first word, as "fit" by _fit_impl. */
    const char *function = unqualified(frame->name->text), *name = function + strspn(function, "_");
    frame->context |= IN_STAGE;
    steps_finish(timeline, thread);
    timeline->stages.open = stage_named(&timeline->stages, name, strcspn(name, "_"));
    timeline->stages.entered_ns = thread->now;
    timeline->stages.thread = thread;
}

static void enter_role(struct timeline *timeline, struct thread *thread, struct frame *frame)
{
    switch ((enum function_role)frame->name->role) {
    case ROLE_STEP:
        timeline->steps.are_named = true;
        beats_promote(timeline, thread, BEAT_UPDATE);
        break;
    case ROLE_NEXT_BATCH:
        enter_fetch(timeline, thread, frame, NULL);
        break;
    case ROLE_DATA:
        begin_phase(frame, PHASE_DATA, IN_DATA);
        break;
    case ROLE_COMPILED_CALL:
    case ROLE_FORWARD:
        if (frame->phase != PHASE_OPTIMIZER || !is_compiled_code(frame->name))
            enter_model(timeline, thread, frame, PHASE_FORWARD, IN_FORWARD);
        break;
    case ROLE_DDP_FORWARD:
        ddp_forward_begins(thread);
        break;
    case ROLE_BACKWARD:
    case ROLE_AUTOGRAD_ENGINE:
        thread->ddp.python_ns = UINT64_MAX;
        if (thread->ddp.is_armed && !(frame->context & IN_BACKWARD))
            call_log_ddp(timeline, thread, frame);
        if (!(frame->context & IN_BACKWARD))
            enter_model(timeline, thread, frame, PHASE_BACKWARD, IN_BACKWARD);
        autograd_pass_begins(timeline, thread, frame);
        break;
    case ROLE_OPTIMIZER_STEP:
        /* Torch has decorators of the same name, which run as it is imported. Only a real step says whose it is. */
        owner_of(thread)->stepper.optimizer_is_known = false;
        frame->phase = PHASE_OPTIMIZER;
        frame->context |= IN_OPTIMIZER_STEP;
        break;
    case ROLE_OPTIMIZER:
        frame->phase = PHASE_OPTIMIZER;
        break;
    case ROLE_CLOSURE:
        if (frame->context & IN_OPTIMIZER_STEP)
            begin_phase(frame, PHASE_OTHER, IN_CLOSURE);
        break;
    case ROLE_COLLECTIVE:
        collectives_enter(timeline, thread, frame);
        batches_collective_begins(timeline, frame, thread->collective.operation);
        begin_phase(frame, PHASE_COLLECTIVES, IN_COLLECTIVE);
        break;
    case ROLE_COLLECTIVE_WAIT:
        if (frame->phase != PHASE_COLLECTIVES && frame->name->text[0] != '_')
            call_log_enter(timeline, thread, frame, frame->name->text);
        frame->phase = PHASE_COLLECTIVES;
        break;
    case ROLE_AWAIT:
        thread->handle = frame->phase == PHASE_COLLECTIVES ? thread->handle : 0;
        frame->phase = PHASE_COLLECTIVES;
        break;
    case ROLE_GPU_WAIT:
        /* NCCL's barrier waits for its peers by waiting for the GPU. */
        frame->phase = frame->context & IN_COLLECTIVE ? PHASE_COLLECTIVES : PHASE_GPU_WAIT;
        break;
    case ROLE_GC:
        frame->phase = frame->context & FOLDED ? frame->phase : PHASE_GC;
        break;
    case ROLE_IMPORT:
    case ROLE_COMPILE:
        frame->phase = PHASE_OTHER;
        frame->context |= frame->name->role == ROLE_IMPORT ? IN_IMPORT : IN_COMPILE;
        break;
    case ROLE_EVAL_MODE:
    case ROLE_TRAIN_MODE:
        frame->context |= IN_MODE_SWITCH;
        steps_switch_mode(timeline, thread, frame->name->role == ROLE_EVAL_MODE);
        break;
    case ROLE_EVALUATION:
        enter_evaluation(timeline, frame);
        break;
    case ROLE_GENERATION:
        if (is_outermost_pass(frame))
            enter_generation(timeline, thread, frame);
        break;
    case ROLE_NO_GRAD:
        no_grad_begins(timeline, thread, frame);
        break;
    case ROLE_NO_GRAD_END:
        no_grad_ends(timeline, thread, frame);
        break;
    case ROLE_STAGE:
        enter_stage(timeline, thread, frame);
        break;
    case ROLE_CAPTURE_END:
        timeline->graphs.capturing = 0;
        break;
    case ROLE_REPLAY:
        thread->replayed_graph = 0;
        break;
    case ROLE_NEW_OPTIMIZER:
    case ROLE_SHUTDOWN:
        timeline->steps.expects_optimizer |= frame->name->role == ROLE_NEW_OPTIMIZER;
        progress_enter(timeline, frame);
        break;
    default:
        break;
    }
}

/* For a function with no role, which its name or its place may give one. */
static void enter_guessed(struct timeline *timeline, struct thread *thread, struct frame *frame)
{
    const unsigned settled = IN_MODEL_OR_DATA | IN_OPTIMIZER_STEP | IN_COLLECTIVE | IN_GENERATION | IN_COMPILE;
    enum guess guess = frame->name->guess;
    bool is_users_call = frame[-1].name->origin == PB__ORIGIN__ORIGIN_USER;
    if ((frame->context & settled) || frame->phase != PHASE_OTHER || (guess == GUESS_ITERATOR && !is_users_call))
        return;
    if (guess == GUESS_COMMAND) {
        frame->is_marked = true;
        commands_enter(timeline, thread);
    } else if (guess == GUESS_ITERATOR) {
        const struct iterator_call *call = iterators_enter(timeline, thread, frame);
        if (!call)
            return;
        steps_settle(timeline, thread);
        frame->is_marked = true;
        enter_fetch(timeline, thread, frame, call);
    } else if (iterators_is_in_header(timeline, thread, frame)) {
        steps_settle(timeline, thread);
        frame->is_marked = true;
        frame->phase = PHASE_DATA;
        frame->context |= IN_DATA;
    } else if (guess >= GUESS_SAMPLER && !(frame->context & (IN_EVALUATION | IN_IMPORT)) &&
               rollouts_enter(timeline, thread, frame)) {
        frame->is_marked = true;
        frame->phase = PHASE_GENERATION;
    }
}

void phases_enter(struct timeline *timeline, struct thread *thread, struct frame *frame)
{
    const struct name *name = frame->name;
    bool begins_step = name->marks_step && !(frame->context & (IN_NAMED_STEP | IN_COMPILE));
    bool has_role = name->role && !(frame->context & contexts_that_mute(name->role));
    if (!name->role && name->kind == PB__NAME_KIND__NAME_PYTHON && !begins_step)
        enter_guessed(timeline, thread, frame);
    if (!begins_step && !has_role)
        return;
    steps_settle(timeline, thread);
    frame->is_marked = true;
    if (begins_step) {
        frame->context = (frame->context & ~IN_IMPORT) | IN_NAMED_STEP;
        steps_begin(thread);
    }
    if (has_role) {
        enter_role(timeline, thread, frame);
        activities_enter(frame);
    }
}

static void count_batches(struct timeline *timeline, const struct thread *thread, bool is_evaluation, uint64_t count)
{
    struct stage *stage = timeline->stages.open ? timeline->stages.open : stage_named(&timeline->stages, "evaluate", 8);
    if (is_evaluation && strcmp(stage->name, "fit") == 0)
        stage->evaluation_batches += count;
    else
        stage->batches += count;
    timeline->progress.last_ns = thread->now;
}

static void exit_role(struct timeline *timeline, struct thread *thread, const struct frame *frame)
{
    progress_exit(timeline, thread, frame);
    switch (frame->name->role) {
    case ROLE_FORWARD:
    case ROLE_COMPILED_CALL:
    case ROLE_GENERATION:
        if (is_outermost_pass(frame) && (frame->context & (IN_FORWARD | IN_GENERATION)))
            beats_pass_ends(timeline, thread, frame);
        break;
    case ROLE_BACKWARD:
    case ROLE_AUTOGRAD_ENGINE:
        if (frame->name->role == ROLE_AUTOGRAD_ENGINE || thread->ddp.python_ns == UINT64_MAX)
            thread->ddp.python_ns = frame->children_ns;
        if (frame[-1].context & IN_BACKWARD)
            break;
        ddp_backward_ends(timeline, thread, frame);
        beats_backward_ends(timeline, thread, frame);
        if (thread->stepper.stepped_in_backward && !timeline->steps.are_named && !frame->has_raised)
            steps_end_now(timeline, thread);
        break;
    case ROLE_OPTIMIZER_STEP:
        if (!owner_of(thread)->stepper.optimizer_is_known)
            break;
        rollouts_training(thread, true);
        owner_of(thread)->ddp.reduced_site = 0;
        if (frame->has_raised)
            steps_interrupt(thread);
        else if (frame->context & IN_BACKWARD)
            owner_of(thread)->stepper.stepped_in_backward = true;
        else
            beats_optimizer_ends(timeline, thread);
        break;
    case ROLE_COLLECTIVE:
        collectives_exit(timeline, thread);
        break;
    case ROLE_AWAIT:
        collectives_await_ends(timeline, thread);
        break;
    case ROLE_GPU_WAIT:
        gpu_sync_ends(timeline, thread);
        break;
    case ROLE_CAPTURE_BEGIN:
        timeline->graphs.capturing = frame->has_raised ? 0 : timeline->graphs.capturing;
        break;
    case ROLE_REPLAY:
        if (!frame->has_raised)
            graphs_replay_ends(timeline, thread);
        break;
    case ROLE_EVALUATION:
        if (!timeline->stages.counts_batches)
            count_batches(timeline, thread, true, timeline->stages.fetched_batches);
        if (frame->context & IN_INFERENCE)
            steps_finish(timeline, thread);
        if (!timeline->stages.open)
            stage_named(&timeline->stages, "evaluate", 8)->total_ns += thread->now - frame->entered_ns;
        break;
    case ROLE_EVALUATION_BATCH:
    case ROLE_TRAINING_BATCH:
        timeline->stages.counts_batches = true;
        count_batches(timeline, thread, frame->name->role == ROLE_EVALUATION_BATCH, 1);
        break;
    case ROLE_STAGE:
        if (timeline->stages.open)
            timeline->stages.open->total_ns += thread->now - frame->entered_ns;
        timeline->stages.open = NULL;
        if (frame->has_raised)
            steps_interrupt(thread);
        steps_finish(timeline, thread);
        break;
    default:
        break;
    }
}

void phases_exit(struct timeline *timeline, struct thread *thread, struct frame *frame)
{
    const struct frame *caller = frame - 1;
    steps_settle(timeline, thread);
    if (!(caller->context & contexts_that_mute(frame->name->role)))
        exit_role(timeline, thread, frame);
    if (frame->name->guess == GUESS_COMMAND)
        commands_exit(timeline, thread, frame);
    else if (frame->name->guess >= GUESS_SAMPLER && frame->name->guess != GUESS_ITERATOR)
        rollouts_exit(thread, frame);
    if ((frame->context & ~caller->context & IN_NAMED_STEP) && !frame->has_raised)
        steps_end_now(timeline, thread);
    gpu_log_host(timeline, thread, thread->now, caller, caller->node);
}
