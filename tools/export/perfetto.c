/* A group for each rank, with a track for each thread's frames and for each domain of its ranges. */
#include "tools/export/perfetto.h"

#include "collector/timeline/layers.h"
#include "tools/export/operator_inputs.h"
#include "tools/text/terminal.h"

static uint64_t stack_track(struct exported_process *process, struct slice_stack *stack)
{
    const struct exported_thread *thread = stack->thread;
    if (!stack->tag && stack->domain != DOMAIN_FRAMES) {
        stack->tag = perfetto_track(
            process, phrase("%s %u: %s", thread->name, thread->tid, export_domain_name(stack->domain)), ORDER_RANGES);
    } else if (!stack->tag) {
        perfetto_group(process);
        int32_t pid = tracks_of(process->group)->pid;
        bool is_main = process->group == process && thread->tid == process->member->process->info->pid;
        stack->tag = packets_thread_track(packets_of(process), pid,
                                          is_main ? pid : perfetto_unique_id(process->exporter->state, thread->tid),
                                          phrase("%s%s", tracks_of(process)->prefix, thread->name));
    }
    return stack->tag;
}

static struct slice slice_on_stack(struct exported_process *process, const struct host_slice *given)
{
    return (struct slice){.track = stack_track(process, given->stack),
                          .start_ns = export_time(process, given->start_ns),
                          .category = given->category,
                          .name = given->function ? export_frame_title(given->function) : given->text};
}

static void begin_operator(struct exported_process *process, struct slice *slice, const struct open_operator *call)
{
    const struct operator_place *place = &call->place;
    char *shapes = inputs_text(call->inputs, INPUTS_SHAPES), *dtypes = inputs_text(call->inputs, INPUTS_DTYPES);
    slice_annotate(slice, "shapes", shapes);
    slice_annotate(slice, "dtypes", dtypes);
    slice_annotate(slice, call->is_backward ? "forward_function" : "function",
                   export_site(place->function, place->line));
    slice_annotate(slice, "module", place->module ? place->module->module : NULL);
    slice_annotate(slice, "layer", place->layer ? place->layer->path : NULL);
    if (call->sequence >= 0)
        slice_annotate_number(slice, "sequence", call->sequence);
    packets_slice_begin(packets_of(process), slice);
    free(shapes);
    free(dtypes);
}

static void slice_begins(struct exported_process *process, struct host_slice *given)
{
    if (!given->stack)
        return;
    struct slice slice = slice_on_stack(process, given);
    if (given->call)
        return begin_operator(process, &slice, given->call);
    if (given->function) {
        slice_annotate(&slice, "file", given->function->file);
        slice_annotate_count(&slice, "line", given->function->line);
        slice_annotate_count(&slice, "called_at_line", given->called_at_line);
        slice_annotate(&slice, "native_stack", given->native_stack);
    }
    char *keys[LIMIT_RULE_ARGUMENTS];
    for (size_t i = 0; i < given->argument_count; i++) {
        const struct argument *argument = &given->arguments[i];
        keys[i] = export_argument_key(argument);
        slice.annotations[slice.annotation_count++] = (struct annotation){keys[i], argument->text, argument->number};
    }
    if (given->launch)
        slice.flows_out = streams_flows(process, given, &slice.flow_out_count);
    packets_slice_begin(packets_of(process), &slice);
    free(slice.flows_out);
    for (size_t i = 0; i < given->argument_count; i++)
        free(keys[i]);
}

static void slice_ends(struct exported_process *process, struct host_slice *given)
{
    if (given->stack)
        packets_slice_end(packets_of(process), given->stack->tag, export_time(process, given->end_ns));
    else
        perfetto_write_in_lane(process, &tracks_of(process)->started_ranges, "nvtx ranges", ORDER_RANGES,
                               &(struct slice){.category = given->category, .name = given->text}, given->start_ns,
                               given->end_ns);
}

static void write_mark(struct exported_process *process, struct host_slice *instant)
{
    struct slice slice = slice_on_stack(process, instant);
    packets_instant(packets_of(process), &slice);
}

static void write_collective(struct exported_process *process, const struct collective *collective)
{
    struct slice slice = {.category = "collective", .name = collective->kind->operation};
    slice_annotate(&slice, "module", collective->kind->module);
    slice_annotate(&slice, "group", collective->kind->group);
    slice_annotate(&slice, "timed_by",
                   collective->kind->on_gpu     ? "its kernel"
                   : collective->kind->inferred ? "the backward pass's time outside Python"
                   : collective->kind->is_async ? "its call, which did not wait"
                                                : "its call");
    slice_annotate_count(&slice, "bytes", collective->bytes);
    if (collective->sequence)
        slice_annotate_number(&slice, "sequence", (int64_t)collective->sequence - 1);
    if (collective->is_matched) {
        slice_annotate_number(&slice, "wait_ns", (int64_t)collective->wait_ns);
        slice_annotate_number(&slice, "was_last", collective->was_last);
    }
    perfetto_write_in_lane(process, &tracks_of(process)->collectives, "collectives", ORDER_COLLECTIVES, &slice,
                           collective->entry_ns, collective->end_ns);
}

static void write_gap(struct exported_process *process, enum gap gap, uint64_t start_ns, uint64_t end_ns)
{
    perfetto_write_in_lane(process, &tracks_of(process)->gaps, "gaps", ORDER_GAPS,
                           &(struct slice){.category = "gap", .name = GAP_TITLES[gap]}, start_ns, end_ns);
}

static void process_begins(struct exported_process *process)
{
    const Pb__Process *info = process->member->process->info;
    struct tracks *tracks = process->state = phrase_keep(allocate(1, sizeof *tracks));
    tracks->prefix = process->group == process              ? ""
                     : process->member->role == ROLE_WORKER ? phrase("worker %u ", info->status->worker_id)
                                                            : phrase("process %u ", info->pid);
    if (process->member->role == ROLE_RANK)
        perfetto_group(process);
}

static void process_ends(struct exported_process *process)
{
    struct tracks *tracks = tracks_of(process);
    overview_finish(process);
    streams_free(tracks);
    ARRAY_FREE(&tracks->started_ranges);
    ARRAY_FREE(&tracks->collectives);
    ARRAY_FREE(&tracks->gaps);
}

static void begin(struct exporter *exporter)
{
    struct perfetto *perfetto = exporter->state = allocate(1, sizeof *perfetto);
    perfetto->output = output_begin(exporter->path);
    perfetto->packets = packets_begin(perfetto->output.file);
}

static void end(struct exporter *exporter)
{
    struct perfetto *perfetto = exporter->state;
    packets_end(perfetto->packets);
    output_commit(&perfetto->output);
    perfetto_forget_ids(perfetto);
    free(perfetto);
}

const struct export_format FORMAT_PERFETTO = {
    .name = "perfetto",
    .noun = "slice",
    .advice = "Open it at ui.perfetto.dev.",
    .max_slices = 3000000, /* the UI takes about 300 bytes a slice, and half a minute for so many */
    .shows_earlier_work = true,
    .begin = begin,
    .end = end,
    .process_begins = process_begins,
    .process_ends = process_ends,
    .timeline_ends = streams_timeline_ends,
    .step = overview_step,
    .collective = write_collective,
    .survey_operation = streams_survey,
    .slice_begins = slice_begins,
    .slice_ends = slice_ends,
    .mark = write_mark,
    .phase = overview_phase,
    .operation = streams_operation,
    .gpu_memory = streams_memory,
    .gap = write_gap,
};
