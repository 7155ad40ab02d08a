/* The GPU's side of the trace: a track for each stream, an arrow from each launch, and device memory.
 *
 * A launch's slice must list an arrow for each of its operations, and those come later. So the survey notes the
 * launches that have more than one, as a graph's do. */
#include "collector/timeline/layers.h"
#include "tools/export/perfetto.h"
#include "tools/text/terminal.h"

enum {
    FLOW_BITS = 20 /* an arrow's id is its launch's slice, and which of that launch's operations it leads to */
};

struct stream {
    uint64_t key;
    const char *title;
    lanes lanes;
    UT_hash_handle hh;
};

struct launch_count {
    uint64_t launch;
    uint32_t operations;
};

struct fan {
    uint64_t key;
    uint32_t operations;
    UT_hash_handle hh;
};

/* Each timeline numbers its launches anew. */
static uint64_t fan_key(const struct exported_process *process, uint64_t launch)
{
    return (uint64_t)process->timeline_count << 40 ^ launch;
}

static struct fan *find_fan(const struct exported_process *process, uint64_t launch)
{
    uint64_t key = fan_key(process, launch);
    struct fan *fan;
    HASH_FIND(hh, tracks_of(process)->fans, &key, sizeof key, fan);
    return fan;
}

void streams_survey(struct exported_process *process, const struct gpu_operation *operation)
{
    struct tracks *tracks = tracks_of(process);
    if (!operation->launch)
        return;
    if (!tracks->launch_counts)
        tracks->launch_counts = allocate(MAX_LAUNCHES, sizeof *tracks->launch_counts);
    struct launch_count *count = &tracks->launch_counts[operation->launch % MAX_LAUNCHES];
    *count = (struct launch_count){operation->launch, count->launch == operation->launch ? count->operations + 1 : 1};
    if (count->operations == 1 || count->operations > 1 << FLOW_BITS)
        return;
    struct fan *fan = find_fan(process, operation->launch);
    if (!fan) {
        fan = allocate(1, sizeof *fan);
        *fan = (struct fan){.key = fan_key(process, operation->launch)};
        HASH_ADD(hh, tracks->fans, key, sizeof fan->key, fan);
    }
    fan->operations = count->operations;
}

void streams_timeline_ends(struct exported_process *process)
{
    free(tracks_of(process)->launch_counts);
    tracks_of(process)->launch_counts = NULL;
}

static uint32_t flow_count(const struct exported_process *process, uint64_t launch)
{
    const struct fan *fan = find_fan(process, launch);
    return fan ? fan->operations : 1;
}

uint64_t *streams_flows(const struct exported_process *process, const struct host_slice *launch, size_t *count)
{
    *count = flow_count(process, launch->launch);
    uint64_t *flows = allocate(*count, sizeof *flows);
    for (size_t i = 0; i < *count; i++)
        flows[i] = launch->id << FLOW_BITS | i;
    return flows;
}

static struct stream *stream_of(struct tracks *tracks, const struct gpu_operation *operation)
{
    uint64_t key = (uint64_t)operation->device << 32 | operation->stream;
    struct stream *stream;
    HASH_FIND(hh, tracks->streams, &key, sizeof key, stream);
    if (!stream) {
        stream = allocate(1, sizeof *stream);
        *stream =
            (struct stream){.key = key, .title = phrase("GPU %u stream %u", operation->device, operation->stream)};
        HASH_ADD(hh, tracks->streams, key, sizeof key, stream);
    }
    return stream;
}

static void annotate(struct slice *slice, const struct exported_process *process, const struct gpu_operation *operation)
{
    const Pb__Collective *collective = operation->collective;
    slice_annotate(slice, "function", export_launch_site(operation));
    slice_annotate(slice, "module", operation->module ? operation->module->module : NULL);
    slice_annotate(slice, "layer", operation->layer ? operation->layer->path : NULL);
    slice_annotate(slice, "operator", operation->operator_name ? operation->operator_name->text : NULL);
    slice_annotate(slice, "range", operation->range ? operation->range->text : NULL);
    slice_annotate(slice, "phase", operation->launch ? PHASE_NAMES[operation->phase] : NULL);
    slice_annotate(slice, "launch", operation->launch ? NULL : "not recorded");
    slice_annotate(slice, "collective", collective ? collective->operation : NULL);
    slice_annotate(slice, "communicator", collective ? collective->communicator : NULL);
    int64_t step = export_operation_step(process, operation);
    if (step >= 0)
        slice_annotate_number(slice, "step", step);
    slice_annotate_count(slice, "bytes", export_operation_bytes(operation));
    slice_annotate_count(slice, "graph", operation->graph);
    slice_annotate_number(slice, "device", operation->device);
    slice_annotate_number(slice, "stream", operation->stream);
    slice_annotate_number(slice, "correlation", operation->correlation);
}

void streams_operation(struct exported_process *process, const struct gpu_operation *operation,
                       const struct launch_slice *launch)
{
    struct slice slice = {.category = export_operation_category(operation), .name = operation->name->text};
    annotate(&slice, process, operation);
    /* A running job may have stored more since the survey. */
    if (launch && launch->operations < flow_count(process, launch->launch))
        slice.flow_in = launch->id << FLOW_BITS | launch->operations;
    /* GPU times are interpolated, and may fall a little before the launch. Perfetto would drop such an arrow. */
    uint64_t early_ns = launch ? minus_or_zero(launch->start_ns + 1, operation->start_ns) : 0;
    struct stream *stream = stream_of(tracks_of(process), operation);
    perfetto_write_in_lane(process, &stream->lanes, stream->title, ORDER_STREAMS, &slice,
                           operation->start_ns + early_ns, operation->end_ns + early_ns);
}

void streams_memory(struct exported_process *process, uint64_t time_ns, uint32_t device, uint64_t bytes)
{
    struct tracks *tracks = tracks_of(process);
    ARRAY_EXTEND(&tracks->gpu_memory, device + 1);
    uint64_t *track = &tracks->gpu_memory.items[device];
    if (!*track)
        *track = perfetto_counter_track(process, phrase("GPU %u memory", device), UNIT_BYTES);
    packets_counter(packets_of(process), *track, export_time(process, time_ns), (int64_t)bytes);
}

void streams_free(struct tracks *tracks)
{
    struct stream *stream = tracks->streams;
    HASH_CLEAR(hh, tracks->streams);
    for (struct stream *next; stream; stream = next) {
        next = stream->hh.next;
        ARRAY_FREE(&stream->lanes);
        free(stream);
    }
    struct fan *fan = tracks->fans;
    HASH_CLEAR(hh, tracks->fans);
    for (struct fan *next; fan; fan = next) {
        next = fan->hh.next;
        free(fan);
    }
    ARRAY_FREE(&tracks->gpu_memory);
}
