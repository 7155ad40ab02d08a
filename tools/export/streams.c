/* The GPU's side of the trace: a track for each stream, an arrow from each launch, and device memory. */
#include "collector/timeline/culprit.h"
#include "collector/timeline/text.h"
#include "tools/export/exporter.h"
#include "tools/terminal.h"

struct kept_text {
    UT_hash_handle hh;
    char text[];
};

static const char *keep_text(struct exporter *exporter, const char *text)
{
    struct kept_text *kept = NULL;
    size_t length = text ? strlen(text) : 0;
    if (length)
        HASH_FIND(hh, exporter->kept_texts, text, length, kept);
    if (length && !kept) {
        kept = allocate(1, sizeof *kept + length + 1);
        memcpy(kept->text, text, length);
        HASH_ADD_KEYPTR(hh, exporter->kept_texts, kept->text, length, kept);
    }
    return kept ? kept->text : "";
}

void export_texts_free(struct exporter *exporter)
{
    struct kept_text *kept = exporter->kept_texts;
    HASH_CLEAR(hh, exporter->kept_texts);
    for (struct kept_text *next; kept; kept = next) {
        next = kept->hh.next;
        free(kept);
    }
}

void export_keep_operation(void *context, const struct gpu_operation *operation)
{
    struct exported_process *process = context;
    struct exporter *exporter = process->exporter;
    /* What the steps launched, however late it ran, and whatever else kept the GPU busy meanwhile. */
    uint64_t time_ns = operation->launch ? operation->launch_ns : operation->start_ns;
    if (time_ns >= process->to_ns || (time_ns < process->from_ns && operation->end_ns <= process->from_ns))
        return;
    const struct name *function = operation->function;
    const Pb__Collective *collective = operation->collective;
    char *site = function ? text_format("%s (%s:%u)", function->text, basename(function->file),
                                        operation->line ? operation->line : function->line)
                          : NULL;
    *ARRAY_PUSH(&process->operations) = (struct kept_operation){
        .operation = *operation,
        .name = keep_text(exporter, operation->name->text),
        .function = keep_text(exporter, site),
        .module = keep_text(exporter, operation->module ? operation->module->module : NULL),
        .range = keep_text(exporter, operation->range ? operation->range->text : NULL),
        .collective = keep_text(exporter, collective ? collective->operation : NULL),
        .communicator = keep_text(exporter, collective ? collective->communicator : NULL),
        .collective_bytes = collective ? collective->bytes : 0,
        .kind = operation->name->kind,
        .timeline = process->timeline_count,
    };
    free(site);
}

static int compare_launches(const void *first, const void *second)
{
    const struct kept_operation *a = first, *b = second;
    return a->timeline != b->timeline ? COMPARE(a->timeline, b->timeline)
                                      : COMPARE(a->operation.launch, b->operation.launch);
}

void export_index_operations(struct exported_process *process)
{
    ARRAY_SORT(&process->operations, compare_launches);
}

uint64_t *export_flows_of_launch(struct exported_process *process, uint64_t launch, size_t *count)
{
    struct kept_operation wanted = {.timeline = process->timeline_count, .operation.launch = launch};
    struct kept_operation *all = process->operations.items;
    struct kept_operation *first =
        all ? bsearch(&wanted, all, process->operations.count, sizeof wanted, compare_launches) : NULL;
    while (first && first > all && compare_launches(first - 1, &wanted) == 0)
        first--;
    ARRAY(uint64_t) flows = {0};
    for (struct kept_operation *kept = first;
         kept && kept < all + process->operations.count && !compare_launches(kept, &wanted); kept++)
        *ARRAY_PUSH(&flows) = kept->flow = ++process->exporter->flow_count;
    *count = flows.count;
    return flows.items;
}

/* GPU times are interpolated, and may fall a little before the launch. Perfetto would drop such an arrow. */
static void move_behind_launch(struct gpu_operation *operation)
{
    uint64_t early_ns = operation->launch ? minus_or_zero(operation->launch_ns + 1, operation->start_ns) : 0;
    operation->start_ns += early_ns;
    operation->end_ns += early_ns;
}

static int compare_streams(const void *first, const void *second)
{
    const struct gpu_operation *a = first, *b = second;
    int order = a->device != b->device ? COMPARE(a->device, b->device) : COMPARE(a->stream, b->stream);
    order = order ? order : COMPARE(a->start_ns, b->start_ns);
    return order ? order : COMPARE(a->end_ns, b->end_ns);
}

/* By the stored steps: a replay that starts half way does not know their numbers. */
static int64_t step_at(const struct process *process, uint64_t time_ns)
{
    size_t low = 0, high = process->steps.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (process->steps.items[middle].end_ns < time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return process->steps.count && time_ns >= process->steps.items[0].start_ns ? (int64_t)low : -1;
}

static void write_operation(struct exported_process *process, const struct kept_operation *kept, uint64_t track)
{
    const struct gpu_operation *operation = &kept->operation;
    const struct process *stored = process->member->process;
    struct exporter *exporter = process->exporter;
    struct slice slice = {.track = track,
                          .start_ns = job_time(exporter->job, stored, operation->start_ns),
                          .name = kept->name,
                          .flow_in = kept->flow};
    slice.category = kept->kind == PB__NAME_KIND__NAME_MEMCPY   ? "gpu_memcpy"
                     : kept->kind == PB__NAME_KIND__NAME_MEMSET ? "gpu_memset"
                                                                : "kernel";
    slice_annotate(&slice, "function", kept->function);
    slice_annotate(&slice, "module", kept->module);
    slice_annotate(&slice, "range", kept->range);
    slice_annotate(&slice, "phase", operation->launch ? PHASE_NAMES[operation->phase] : NULL);
    slice_annotate(&slice, "launch", operation->launch ? NULL : "not recorded");
    slice_annotate(&slice, "collective", kept->collective);
    slice_annotate(&slice, "communicator", kept->communicator);
    int64_t step = step_at(stored, operation->launch ? operation->launch_ns : operation->start_ns);
    if (step >= 0)
        slice_annotate_number(&slice, "step", step);
    if (operation->bytes || kept->collective_bytes)
        slice_annotate_number(&slice, "bytes", (int64_t)(operation->bytes + kept->collective_bytes));
    if (operation->graph)
        slice_annotate_number(&slice, "graph", operation->graph);
    slice_annotate_number(&slice, "device", operation->device);
    slice_annotate_number(&slice, "stream", operation->stream);
    slice_annotate_number(&slice, "correlation", operation->correlation);
    packets_slice_begin(exporter->packets, &slice);
    packets_slice_end(exporter->packets, track, job_time(exporter->job, stored, operation->end_ns));
    exporter->result.slices++;
}

void export_streams(struct exported_process *process)
{
    ARRAY_EACH (kept, &process->operations)
        move_behind_launch(&kept->operation);
    ARRAY_SORT(&process->operations, compare_streams);
    lanes stream_lanes = {0};
    const char *title = "";
    const struct gpu_operation *previous = NULL;
    ARRAY_EACH (kept, &process->operations) {
        const struct gpu_operation *operation = &kept->operation;
        if (!previous || previous->device != operation->device || previous->stream != operation->stream) {
            stream_lanes.count = 0;
            title = phrase("%sGPU %u stream %u", export_prefix(process), operation->device, operation->stream);
        }
        write_operation(process, kept,
                        export_lane(process, &stream_lanes, title, operation->start_ns, operation->end_ns));
        previous = operation;
    }
    ARRAY_FREE(&stream_lanes);
    ARRAY_FREE(&process->operations);
    ARRAY_FREE(&process->memory_tracks);
}

void export_memory(void *context, uint64_t time_ns, uint32_t device, uint64_t bytes)
{
    struct exported_process *process = context;
    if (time_ns > process->to_ns)
        return;
    ARRAY_EXTEND(&process->memory_tracks, device + 1);
    uint64_t *track = &process->memory_tracks.items[device];
    if (!*track)
        *track = packets_bytes_track(process->exporter->packets, export_group_track(process),
                                     phrase("%sGPU %u memory", export_prefix(process), device));
    packets_counter(process->exporter->packets, *track, export_time(process, time_ns), (int64_t)bytes);
}
