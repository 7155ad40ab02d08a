/* Operators call operators, so only the outermost that has a formula counts. It may call itself again with the inputs
 * that the work is really done on: autocast's of a narrower type, or a DTensor's local shards. Those then stand. */
#include "collector/timeline/flops.h"

#include <math.h>
#include <stdio.h>

#include "collector/support/text.h"
#include "collector/timeline/state.h"
#include "proto/fields.h"

enum {
    DEVICE_TYPE_META = 9
};

static bool is_compiled_region(const char *name)
{
    return text_starts_with(name, "Torch-Compiled Region") || text_starts_with(name, "CompiledFunction");
}

/* A sparse tensor has the sizes of a dense one, and shows only when a product asks for its parts. */
static bool reads_sparse_tensor(const char *name)
{
    return strcmp(name, "aten::_nnz") == 0 || strcmp(name, "aten::_indices") == 0 ||
           strcmp(name, "aten::crow_indices") == 0;
}

void flops_operator_begins(struct timeline *timeline, struct thread *thread, const struct open_operator *begun)
{
    struct counted_operator *counted = &thread->counted_operator;
    const char *name = begun->name->text;
    if (!begun->is_counted)
        return;
    timeline->flops.running.has_compiled_code |= is_compiled_region(name);
    const struct flop_formula *formula = flop_formula_of(name);
    if (formula && !counted->formula)
        *counted = (struct counted_operator){.number = begun->number, .formula = formula};
    if (formula && formula == counted->formula)
        counted->arithmetic = flop_formula_apply(formula, begun->inputs);
    else if (counted->formula && reads_sparse_tensor(name))
        timeline->flops.running.uncounted = "a product with a sparse tensor";
}

/* A checkpoint runs its forward pass again in the backward pass, and may then begin a backward pass of its own. */
static bool is_recomputation(const struct thread *thread, const struct open_operator *ended)
{
    if (!ended->is_backward)
        return false;
    for (const struct frame *frame = top_frame(thread); frame > thread->frames; frame--) {
        const struct name *name = frame->name;
        if (name->role == ROLE_BACKWARD || name->role == ROLE_AUTOGRAD_ENGINE)
            return false;
        if (name->module[0] || text_ends_with(name->file, "torch/utils/checkpoint.py"))
            return true;
    }
    return false;
}

void flops_operator_ends(struct timeline *timeline, struct thread *thread, const struct open_operator *ended)
{
    struct counted_operator *counted = &thread->counted_operator;
    if (!counted->formula || counted->number != ended->number)
        return;
    counted->formula = NULL;
    const struct arithmetic *arithmetic = &counted->arithmetic;
    struct flop_sums *sums = &timeline->flops.running;
    if (!deep_turn_is_running(&timeline->deep) || arithmetic->device_type == DEVICE_TYPE_META)
        return;
    sums->start_ns = sums->start_ns ? sums->start_ns : ended->start_ns;
    if (isnan(arithmetic->flops)) {
        sums->uncounted = ended->name->text;
    } else if (is_recomputation(thread, ended)) {
        sums->recomputed += arithmetic->flops;
    } else {
        sums->flops[arithmetic->precision] += arithmetic->flops;
        sums->on_host += arithmetic->device_type == DEVICE_TYPE_CPU ? arithmetic->flops : 0;
    }
}

void flops_take_launch(struct timeline *timeline, const struct note *note)
{
    struct flop_sums *sums = &timeline->flops.running;
    if (!deep_turn_is_running(&timeline->deep) || !(note->args[1] & LAUNCH_GRAPH))
        return;
    sums->uncounted = "the replay of a CUDA graph";
}

void flops_take_gpu_model(struct flops *flops, const struct note *note)
{
    char *model = text_from_bytes(note->text, note->text_length);
    if (strlen(model) < sizeof flops->gpu_model)
        snprintf(flops->gpu_model, sizeof flops->gpu_model, "%s", model);
    free(model);
}

void flops_take_batch(struct timeline *timeline, uint64_t samples, uint64_t tokens)
{
    if (!deep_turn_is_running(&timeline->deep))
        return;
    timeline->flops.running.samples += samples;
    timeline->flops.running.tokens += tokens;
}

static void add_sums(struct flop_sums *sums, const struct flop_sums *part, double divisor)
{
    sums->start_ns = sums->start_ns ? sums->start_ns : part->start_ns;
    for (int precision = 0; precision < PRECISION_COUNT; precision++)
        sums->flops[precision] += part->flops[precision] / divisor;
    sums->recomputed += part->recomputed / divisor;
    sums->on_host += part->on_host / divisor;
    sums->samples += part->samples / (uint64_t)divisor;
    sums->tokens += part->tokens / (uint64_t)divisor;
    sums->uncounted = sums->uncounted ? sums->uncounted : part->uncounted;
    sums->has_compiled_code |= part->has_compiled_code;
}

void flops_turn_ended(struct timeline *timeline, uint64_t now_ns)
{
    struct flop_sums *running = &timeline->flops.running;
    running->start_ns = running->start_ns ? running->start_ns : now_ns - 1;
    add_sums(&timeline->flops.closed, running, 1);
    *running = (struct flop_sums){0};
}

/* When the list is full every other step leaves it, and from then on half as many are taken in. */
static struct flop_sums *place_for_step(struct flops *flops)
{
    if (flops->offered++ % (1U << flops->thinnings))
        return NULL;
    if (flops->count == MAX_FLOP_STEPS) {
        flops->count /= 2;
        for (size_t i = 0; i < flops->count; i++)
            flops->steps[i] = flops->steps[2 * i];
        flops->thinnings++;
    }
    flops->steps[flops->count] = (struct flop_sums){0};
    return &flops->steps[flops->count++];
}

void flops_judged(struct timeline *timeline, struct deep_verdict verdict)
{
    struct flops *flops = &timeline->flops;
    struct flop_sums *step = verdict.steps && !verdict.is_atypical ? place_for_step(flops) : NULL;
    if (step)
        add_sums(step, &flops->closed, verdict.steps);
    flops->closed = (struct flop_sums){0};
}

void flops_describe(const struct flops *flops, Pb__Workload *workload, struct pool *pool)
{
    workload->gpu_model = flops->gpu_model[0] ? (char *)flops->gpu_model : NULL;
    workload->steps = pool_messages(pool, &pb__step_flops__descriptor, flops->count);
    workload->n_steps = flops->count;
    for (size_t i = 0; i < flops->count; i++) {
        const struct flop_sums *sums = &flops->steps[i];
        Pb__StepFlops *step = workload->steps[i];
        PB_SET(step, start_ns, sums->start_ns);
        step->flops = (double *)sums->flops;
        step->n_flops = PRECISION_COUNT;
        PB_SET(step, recomputed, sums->recomputed);
        PB_SET(step, on_host, sums->on_host);
        PB_SET(step, samples, sums->samples);
        PB_SET(step, tokens, sums->tokens);
        PB_SET(step, has_compiled_code, sums->has_compiled_code);
        step->uncounted = (char *)sums->uncounted;
    }
}
