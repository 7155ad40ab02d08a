#include "tools/analysis/figures.h"

#include <math.h>

#include "tools/terminal.h"

static int compare_values(const void *a, const void *b)
{
    return COMPARE(*(const double *)a, *(const double *)b);
}

double quantile(double *values, size_t count, double fraction)
{
    if (!count)
        return 0;
    qsort(values, count, sizeof *values, compare_values);
    double place = fraction * (double)(count - 1), below = floor(place);
    return values[(size_t)below] + (place - below) * (values[(size_t)ceil(place)] - values[(size_t)below]);
}

static struct gpu_figures gpu_between(const struct process *process, size_t first_index, size_t end_index)
{
    struct gpu_figures sum = {0};
    for (size_t i = first_index; i < end_index && i < process->gpu.count; i++)
        gpu_figures_add(&sum, &process->gpu.items[i]);
    /* One step's computation may cover another's communication, which leaves the first a small debt. */
    if (sum.exposed_copy_ns < 0) {
        sum.exposed_comm_ns += sum.exposed_copy_ns;
        sum.exposed_copy_ns = 0;
    }
    if (sum.exposed_comm_ns < 0) {
        sum.compute_ns += sum.exposed_comm_ns;
        sum.exposed_comm_ns = 0;
    }
    return sum;
}

struct gpu_figures gpu_in_steps(const struct process *process, uint32_t first_step, uint32_t end_step)
{
    return gpu_between(process, (size_t)first_step + 1, (size_t)end_step + 1);
}

static bool is_in_steps(const struct collective *collective, const struct rank *rank)
{
    return collective->step >= (int64_t)rank->first_step && collective->step < (int64_t)rank->end_step;
}

static uint64_t transfer_ns(const struct collective *collective)
{
    /* The rest of an inferred one is the backward pass itself. */
    return collective->inferred ? 0 : minus_or_zero(collective->end_ns - collective->entry_ns, collective->wait_ns);
}

static uint64_t seen_wait_ns(const struct collective *collective)
{
    return collective->is_async ? 0 : collective->wait_ns;
}

static void add_startup(struct rank_figures *figures, const struct rank *rank)
{
    const struct process *process = rank->process;
    if (!process->steps.count || process->info->imported || process->info->attached || process->reconnections)
        return;
    figures->startup_ns = minus_or_zero(process->steps.items[rank->warmup_steps].start_ns, process->info->start_ns);
    figures->import_ns = process->info->import_ns;
    figures->compile_ns = process->info->compile_ns;
    for (uint32_t step = 0; step < rank->warmup_steps; step++)
        figures->compile_ns += process->steps.items[step].compile_ns;
}

struct rank_figures rank_figures(const struct job *job, const struct rank *rank)
{
    const struct process *process = rank->process;
    struct rank_figures figures = {.gpu_in_steps = gpu_in_steps(process, rank->first_step, rank->end_step)};
    figures.gpu = job->selection.has_steps ? gpu_in_steps(process, job->selection.first_step, job->selection.end_step)
                                           : gpu_between(process, 0, SIZE_MAX);
    add_startup(&figures, rank);

    double *durations = allocate(rank->end_step - rank->first_step, sizeof *durations);
    for (uint32_t index = rank->first_step; index < rank->end_step; index++) {
        const struct step *step = &process->steps.items[index];
        if (!step->end_ns)
            continue;
        durations[figures.steps++] = (double)step_duration_ns(step);
        for (int phase = 0; phase < PHASE_COUNT; phase++)
            figures.phases_ns[phase] += (double)step->phases_ns[phase];
    }
    for (int phase = 0; phase < PHASE_COUNT && figures.steps; phase++)
        figures.mean_ns += figures.phases_ns[phase] /= figures.steps;
    figures.p50_ns = quantile(durations, figures.steps, 0.5);
    figures.p99_ns = quantile(durations, figures.steps, 0.99);
    free(durations);

    ARRAY_EACH (collective, &process->collectives) {
        if (figures.steps && is_in_steps(collective, rank)) {
            figures.wait_ns += (double)seen_wait_ns(collective) / figures.steps;
            figures.transfer_ns += (double)transfer_ns(collective) / figures.steps;
        }
    }
    return figures;
}

const char *gpu_status(const struct process *process)
{
    if (gpu_between(process, 0, SIZE_MAX).operations)
        return "traced";
    const Pb__Status *status = process->info->status;
    for (size_t i = 0; i < status->n_sources; i++) {
        const Pb__SourceStatus *source = status->sources[i];
        if (source->source != PB__SOURCE__SOURCE_CUDA)
            continue;
        if (source->state == PB__SOURCE_STATE__SOURCE_DISABLED)
            return "LIBPROF_TRACE leaves out cuda";
        if (source->reason && source->reason[0])
            return source->reason;
        if (source->state == PB__SOURCE_STATE__SOURCE_RECORDING && !process->info->launches)
            return "CUDA was started, but nothing was launched";
    }
    if (process->info->launches)
        return phrase("%s seen, but CUPTI has delivered no record of any",
                      phrase_count(process->info->launches, "launch"));
    return process->info->imported ? "the trace has no GPU events" : "the process did not start CUDA";
}

static int compare_kinds(const void *first, const void *second)
{
    const struct collective_figures *a = first, *b = second;
    int order = strcmp(a->operation, b->operation);
    return order ? order : strcmp(a->module, b->module);
}

static int compare_costs(const void *first, const void *second)
{
    const struct collective_figures *a = first, *b = second;
    return COMPARE(b->wait_ns + b->transfer_ns, a->wait_ns + a->transfer_ns);
}

static void merge_like_rows(collective_table *table)
{
    ARRAY_SORT(table, compare_kinds);
    size_t kept = 0;
    ARRAY_EACH (row, table) {
        struct collective_figures *sum = kept ? &table->items[kept - 1] : NULL;
        if (!sum || compare_kinds(sum, row) != 0) {
            table->items[kept++] = *row;
            continue;
        }
        sum->calls += row->calls;
        sum->bytes += row->bytes;
        sum->wait_ns += row->wait_ns;
        sum->transfer_ns += row->transfer_ns;
    }
    table->count = kept;
}

collective_table collective_figures(const struct job *job)
{
    collective_table table = {0};
    ARRAY_EACH (rank, &job->ranks) {
        ARRAY_EACH (collective, &rank->process->collectives)
            if (rank->is_selected && (!job->selection.has_steps || is_in_steps(collective, rank)))
                *ARRAY_PUSH(&table) = (struct collective_figures){
                    collective->operation,   collective->module, 1, collective->bytes, seen_wait_ns(collective),
                    transfer_ns(collective), collective->on_gpu};
        merge_like_rows(&table);
    }
    ARRAY_SORT(&table, compare_costs);
    return table;
}
