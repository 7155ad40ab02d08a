/* JSON as torch.profiler writes it, a file for each rank, for HTA, TraceLens and TensorBoard's profiler plugin. */
#include <errno.h>
#include <sys/stat.h>

#include "collector/support/text.h"
#include "tools/export/export.h"
#include "tools/export/kineto_nccl.h"
#include "tools/export/nesting.h"
#include "tools/export/operator_inputs.h"
#include "tools/text/exit.h"
#include "tools/text/json.h"
#include "tools/text/output.h"
#include "tools/text/terminal.h"

enum {
    /* A GPU's pid is its number, so the host's must be higher. Linux's own stay below this. */
    PID_OFFSET = 1 << 23,
    /* From here on, the threads that we add. */
    FIRST_ADDED_TID = PID_OFFSET
};

struct kineto {
    bool is_one_file;
    uint64_t base_ns;
    ARRAY(struct output) outputs;
    struct group_size *group_sizes;
    struct process_threads *processes; /* by index of member */
};

struct kineto_stream {
    uint64_t key;
    lane_list lanes;
    UT_hash_handle hh;
};

/* The events of a slice that waits for those around it to be written. */
struct held_slice {
    uint64_t start_ns;
    char *text;
};

struct host_thread {
    uint32_t tid;
    bool has_title;
    struct nesting_check nesting;
    ARRAY(struct held_slice) held; /* in the order in which they began */
    UT_hash_handle hh;
};

struct process_threads {
    struct host_thread *threads;
    lane_list range_lanes, gap_lanes; /* for what belongs to no one thread */
};

/* A rank's workers write into its file. */
struct trace_file {
    struct output output;
    yajl_gen json;
    uint64_t events;
    size_t open_processes;
    struct kineto_stream *streams;
    uint32_t added_threads;
    bool has_steps;
};

static struct trace_file *file_of(const struct exported_process *process)
{
    return process->group->state;
}

static uint32_t pid_of(const struct exported_process *process)
{
    uint32_t pid = process->member->process->info->pid;
    return pid < MAX_DEVICES ? pid + PID_OFFSET : pid;
}

/* Whole microseconds. Given fractions, HTA rounds each event inward, which takes a microsecond off every kernel. */
static int64_t microseconds(const struct exported_process *process, uint64_t time_ns)
{
    const struct kineto *kineto = process->exporter->state;
    return (int64_t)(minus_or_zero(export_time(process, time_ns), kineto->base_ns) / 1000);
}

struct event {
    const char *type, *category, *name;
    uint32_t pid, tid;
    uint64_t start_ns, end_ns;
};

static yajl_gen begin_event(const struct exported_process *process, struct event event)
{
    struct trace_file *file = file_of(process);
    yajl_gen json = file->json;
    fputs(file->events++ ? ",\n" : "\n", file->output.file);
    yajl_gen_reset(json, NULL);
    json_object(json, NULL);
    json_text(json, "ph", event.type);
    if (event.category)
        json_text(json, "cat", event.category);
    json_text(json, "name", event.name);
    json_integer(json, "pid", event.pid);
    json_integer(json, "tid", event.tid);
    int64_t start_us = microseconds(process, event.start_ns);
    if (event.start_ns)
        json_integer(json, "ts", start_us);
    if (event.type[0] == 'X')
        json_integer(json, "dur", (int64_t)minus_or_zero(microseconds(process, event.end_ns), start_us));
    return json;
}

static yajl_gen begin_arguments(const struct exported_process *process, struct event event)
{
    yajl_gen json = begin_event(process, event);
    json_object(json, "args");
    return json;
}

static void end_arguments(yajl_gen json)
{
    json_end_object(json);
    json_end_object(json);
}

static void write_title(const struct exported_process *process, const char *what, uint32_t pid, uint32_t tid,
                        const char *title)
{
    yajl_gen json = begin_arguments(process, (struct event){.type = "M", .name = what, .pid = pid, .tid = tid});
    json_text(json, "name", title);
    end_arguments(json);
}

static struct extent extent_of(const struct exported_process *process, uint64_t start_ns, uint64_t end_ns)
{
    return (struct extent){microseconds(process, start_ns), microseconds(process, end_ns)};
}

static struct process_threads *threads_of(const struct exported_process *process)
{
    const struct kineto *kineto = process->exporter->state;
    return &kineto->processes[process - process->exporter->processes];
}

static struct host_thread *host_thread(const struct exported_process *process, uint32_t tid)
{
    struct host_thread *thread;
    HASH_FIND(hh, threads_of(process)->threads, &tid, sizeof tid, thread);
    if (!thread) {
        thread = allocate(1, sizeof *thread);
        thread->tid = tid;
        HASH_ADD(hh, threads_of(process)->threads, tid, sizeof tid, thread);
    }
    return thread;
}

static uint32_t add_thread(const struct exported_process *process, uint32_t pid, const char *title)
{
    uint32_t tid = FIRST_ADDED_TID + file_of(process)->added_threads++;
    write_title(process, "thread_name", pid, tid, title);
    return tid;
}

static uint32_t free_lane(const struct exported_process *process, lane_list *lanes, const char *title,
                          struct extent slice)
{
    struct thread_lane *lane = lanes_take(lanes, slice);
    return lane->tid = lane->tid ? lane->tid : add_thread(process, pid_of(process), title);
}

/* The readers link steps, labels, operators and launches by their thread, so all that nests there stays. Of a label and
 * the frames in which it begins and ends, the frames give way. They go to a thread of their stack's own. */
static uint32_t place_slice(const struct exported_process *process, const struct host_slice *slice, bool must_stay)
{
    struct slice_stack *stack = slice->stack;
    struct extent extent = extent_of(process, slice->start_ns, slice->end_ns);
    if (!stack)
        return free_lane(process, &threads_of(process)->range_lanes, "ranges", extent);
    const struct exported_thread *own = stack->thread;
    struct host_thread *thread = host_thread(process, own->tid);
    if (!thread->has_title)
        write_title(process, "thread_name", pid_of(process), own->tid, own->name);
    thread->has_title = true;
    int64_t range_start = slice->open_range_ns ? microseconds(process, slice->open_range_ns) : 0;
    bool begins_range = range_start > extent.start && range_start < extent.end;
    if ((!begins_range && nesting_admit(&thread->nesting, extent)) || must_stay)
        return own->tid;
    if (!stack->tag)
        stack->tag = add_thread(process, pid_of(process),
                                phrase("%s, crossing %s", own->name,
                                       stack->domain == DOMAIN_FRAMES ? "calls" : export_domain_name(stack->domain)));
    return (uint32_t)stack->tag;
}

static void write_annotation(struct exported_process *process, const char *name, uint32_t tid, uint64_t start_ns,
                             uint64_t end_ns)
{
    end_arguments(
        begin_arguments(process, (struct event){"X", "user_annotation", name, pid_of(process), tid, start_ns, end_ns}));
}

static void write_step(struct exported_process *process, uint32_t index, const struct step *step)
{
    if (process->group != process)
        return;
    char name[32];
    snprintf(name, sizeof name, "ProfilerStep#%u", index);
    uint32_t tid = process->member->process->info->pid;
    write_annotation(process, name, tid, step->start_ns, step->end_ns);
    *ARRAY_PUSH(&host_thread(process, tid)->nesting.steps) = extent_of(process, step->start_ns, step->end_ns);
    file_of(process)->has_steps = true;
}

static void write_gap(struct exported_process *process, enum gap gap, uint64_t start_ns, uint64_t end_ns)
{
    uint32_t tid = free_lane(process, &threads_of(process)->gap_lanes, "gaps", extent_of(process, start_ns, end_ns));
    write_annotation(process, GAP_TITLES[gap], tid, start_ns, end_ns);
}

static struct event host_event(struct exported_process *process, const struct host_slice *slice, const char *type)
{
    return (struct event){type,
                          "user_annotation",
                          slice->text,
                          pid_of(process),
                          place_slice(process, slice, slice->launch != 0),
                          slice->start_ns,
                          slice->end_ns};
}

/* A launch's correlation is its slice's id, which unlike CUPTI's is unique among the processes of a file. */
static void add_correlation(yajl_gen json, uint64_t id, uint64_t operator_id)
{
    json_integer(json, "correlation", (int64_t)id);
    json_integer(json, "External id", (int64_t)(operator_id ? operator_id : id));
}

static void write_python_frame(struct exported_process *process, const struct host_slice *slice, struct event event)
{
    const struct name *function = slice->function;
    char *name = function->module[0] ? text_format("%s_0", export_frame_title(function))
                 : function->file[0] ? text_format("%s(%u): %s", function->file, function->line, function->text)
                                     : NULL;
    event.category = "python_function";
    event.name = name ? name : event.name;
    yajl_gen json = begin_arguments(process, event);
    json_integer(json, "Python id", (int64_t)slice->id);
    if (slice->depth)
        json_integer(json, "Python parent id", (int64_t)slice[-1].id);
    if (function->module[0])
        json_integer(json, "Python module id", 0);
    for (size_t i = 0; i < slice->argument_count; i++) {
        char *key = export_argument_key(&slice->arguments[i]);
        if (slice->arguments[i].text)
            json_text(json, key, slice->arguments[i].text);
        else
            json_integer(json, key, slice->arguments[i].number);
        free(key);
    }
    end_arguments(json);
    free(name);
}

static void write_arrow_end(struct exported_process *process, struct event event, const char *kind, uint64_t id)
{
    event.category = event.name = kind;
    yajl_gen json = begin_event(process, event);
    json_integer(json, "id", (int64_t)id);
    if (event.type[0] == 'f')
        json_text(json, "bp", "e");
    json_end_object(json);
}

static void add_text_if_any(yajl_gen json, const char *key, const char *text)
{
    if (text)
        json_text(json, key, text);
}

static bool has_length(const struct exported_process *process, uint64_t start_ns, uint64_t end_ns)
{
    return microseconds(process, end_ns) > microseconds(process, start_ns);
}

static void write_operator(struct exported_process *process, const struct host_slice *slice, struct event event)
{
    const struct open_operator *call = slice->call;
    event.category = "cpu_op";
    yajl_gen json = begin_arguments(process, event);
    json_integer(json, "External id", (int64_t)slice->id);
    if (call && call->sequence >= 0) {
        json_integer(json, "Sequence number", call->sequence);
        json_integer(json, "Fwd thread id", call->is_node ? (int64_t)call->torch_thread : 0);
    }
    if (call) {
        inputs_write_as_kineto(json, call->inputs);
        add_text_if_any(json, "function", export_site(call->place.function, call->place.line));
        add_text_if_any(json, "module", export_layer_name(call->place.layer, call->place.module));
    }
    end_arguments(json);

    const struct forward_slice *forward = call ? export_forward_of(process, call) : NULL;
    if (!forward || !has_length(process, forward->start_ns, forward->end_ns) ||
        !has_length(process, slice->start_ns, slice->end_ns))
        return;
    write_arrow_end(process, (struct event){"s", .pid = event.pid, forward->tid, forward->start_ns}, "fwdbwd",
                    slice->id);
    event.type = "f";
    write_arrow_end(process, event, "fwdbwd", slice->id);
}

static void write_placed_slice(struct exported_process *process, const struct host_slice *slice, struct event event)
{
    if (slice->function && strcmp(slice->category, "cuda") != 0)
        return write_python_frame(process, slice, event);
    if (slice->stack && slice->stack->domain == DOMAIN_OPERATOR)
        return write_operator(process, slice, event);
    if (slice->function)
        event.category = text_starts_with(slice->text, "cuda") ? "cuda_runtime" : "cuda_driver";
    yajl_gen json = begin_arguments(process, event);
    if (slice->function)
        add_correlation(json, slice->id, slice->operator_id);
    else
        json_integer(json, "External id", (int64_t)slice->id);
    end_arguments(json);
}

/* The caller frees it. */
static char *text_of_slice(struct exported_process *process, const struct host_slice *slice, struct event event)
{
    struct trace_file *file = file_of(process);
    FILE *out = file->output.file;
    yajl_gen json = file->json;
    char *text = NULL;
    size_t length;
    if (!(file->output.file = open_memstream(&text, &length)))
        fail("out of memory");
    file->json = json_begin(file->output.file);
    yajl_gen_config(file->json, yajl_gen_beautify, 0);
    write_placed_slice(process, slice, event);
    json_end(file->json);
    if (fclose(file->output.file) != 0)
        fail("out of memory");
    file->output.file = out;
    file->json = json;
    return text;
}

static void release_held(const struct exported_process *process, struct host_thread *thread, size_t first)
{
    for (size_t i = first; i < thread->held.count; i++) {
        fputs(thread->held.items[i].text, file_of(process)->output.file);
        free(thread->held.items[i].text);
    }
    thread->held.count = first;
}

/* Slices end inside out. But of two that begin in one microsecond, TraceLens takes the first in the file for the outer
 * one, and drops the other if that does not fit. */
static void write_slice(struct exported_process *process, struct host_slice *slice)
{
    /* The readers take these for steps and collectives, of which the export writes its own. */
    if (!slice->function && (text_starts_with(slice->text, "ProfilerStep") || text_starts_with(slice->text, "nccl:")))
        return;
    struct event event = host_event(process, slice, "X");
    if (!slice->function && !slice->call)
        return write_placed_slice(process, slice, event);
    struct host_thread *thread = host_thread(process, slice->stack->thread->tid);
    size_t first_inside = thread->held.count;
    while (first_inside && thread->held.items[first_inside - 1].start_ns >= slice->start_ns)
        first_inside--;
    if (!slice->outer_ns || has_length(process, slice->outer_ns, slice->start_ns)) {
        write_placed_slice(process, slice, event);
        release_held(process, thread, first_inside);
        return;
    }
    size_t inside = thread->held.count - first_inside;
    ARRAY_EXTEND(&thread->held, thread->held.count + 1);
    struct held_slice *place = &thread->held.items[first_inside];
    memmove(place + 1, place, inside * sizeof *place);
    *place = (struct held_slice){slice->start_ns, text_of_slice(process, slice, event)};
}

static void write_mark(struct exported_process *process, struct host_slice *instant)
{
    json_end_object(begin_event(process, host_event(process, instant, "i")));
}

static struct kineto_stream *stream_of(struct exported_process *process, uint32_t device, uint32_t number)
{
    struct trace_file *file = file_of(process);
    struct kineto_stream *stream;
    uint64_t key = (uint64_t)device << 32 | number;
    HASH_FIND(hh, file->streams, &key, sizeof key, stream);
    if (stream)
        return stream;
    stream = (struct kineto_stream *)phrase_keep(allocate(1, sizeof *stream));
    stream->key = key;
    HASH_ADD(hh, file->streams, key, sizeof key, stream);
    write_title(process, "process_name", device, 0, phrase("GPU %u", device));
    write_title(process, "thread_name", device, number, phrase("stream %u", number));
    return stream;
}

/* The kernels of a graph may overlap on one stream. The readers go by the arguments, which still name it. */
static uint32_t place_operation(struct exported_process *process, const struct gpu_operation *operation)
{
    lane_list *lanes = &stream_of(process, operation->device, operation->stream)->lanes;
    struct thread_lane *lane = lanes_take(lanes, extent_of(process, operation->start_ns, operation->end_ns));
    if (lane == lanes->items)
        return operation->stream;
    if (!lane->tid)
        lane->tid = add_thread(process, operation->device, phrase("stream %u", operation->stream));
    return lane->tid;
}

/* TensorBoard knows a collective by a label around its launch, and takes its size from the label's input. */
static void write_collective_label(struct exported_process *process, const Pb__Collective *collective,
                                   const struct launch_slice *launch)
{
    char *name = text_format("nccl:%s", collective->operation);
    yajl_gen json = begin_arguments(process, (struct event){"X", "user_annotation", name, pid_of(process), launch->tid,
                                                            launch->start_ns, launch->end_ns});
    json_integer(json, "External id", (int64_t)(launch->operator_id ? launch->operator_id : launch->id));
    json_array(json, "Input Dims");
    json_array(json, NULL);
    json_integer(json, NULL, (int64_t)collective->bytes);
    json_end_array(json);
    json_end_array(json);
    json_array(json, "Input type");
    json_text(json, NULL, "unsigned char");
    json_end_array(json);
    end_arguments(json);
    free(name);
}

static void write_operation(struct exported_process *process, const struct gpu_operation *operation,
                            const struct launch_slice *launch)
{
    const struct kineto *kineto = process->exporter->state;
    struct event event = {"X",
                          export_operation_category(operation),
                          operation->name->text,
                          operation->device,
                          place_operation(process, operation),
                          operation->start_ns,
                          operation->end_ns};
    yajl_gen json = begin_arguments(process, event);
    json_integer(json, "device", operation->device);
    json_integer(json, "stream", operation->stream);
    add_correlation(json, launch ? launch->id : ++process->exporter->slice_ids, launch ? launch->operator_id : 0);
    if (export_operation_bytes(operation))
        json_integer(json, "bytes", (int64_t)export_operation_bytes(operation));
    if (operation->bytes && operation->end_ns > operation->start_ns)
        json_number(json, "memory bandwidth (GB/s)",
                    (double)operation->bytes / (double)(operation->end_ns - operation->start_ns));
    if (operation->graph)
        json_integer(json, "graph id", operation->graph);
    if (operation->collective)
        kineto_describe_collective(json, operation, kineto->group_sizes);
    add_text_if_any(json, "phase", operation->launch ? PHASE_NAMES[operation->phase] : NULL);
    add_text_if_any(json, "function", export_launch_site(operation));
    add_text_if_any(json, "module", export_layer_name(operation->layer, operation->module));
    end_arguments(json);
    if (!launch || launch->operations)
        return;

    write_arrow_end(process, (struct event){"s", .pid = pid_of(process), launch->tid, launch->start_ns}, "ac2g",
                    launch->id);
    event.type = "f";
    write_arrow_end(process, event, "ac2g", launch->id);
    if (operation->collective)
        write_collective_label(process, operation->collective, launch);
}

static void write_memory(struct exported_process *process, uint64_t time_ns, uint32_t device, uint64_t bytes)
{
    yajl_gen json = begin_arguments(process, (struct event){"C", .name = "memory", .pid = device, .start_ns = time_ns});
    json_integer(json, "bytes", (int64_t)bytes);
    end_arguments(json);
}

/* HTA takes the first "rank" in the file, and only with a space after its colon. */
static void begin_file(struct exported_process *group)
{
    const struct exporter *exporter = group->exporter;
    const struct kineto *kineto = exporter->state;
    uint32_t rank = group->member->rank->number, world_size = exporter->job->world_size;
    struct trace_file *file = group->state = allocate(1, sizeof *file);
    file->output =
        output_begin(kineto->is_one_file ? exporter->path : phrase("%s/rank%u.pt.trace.json", exporter->path, rank));
    fprintf(file->output.file,
            "{\"schemaVersion\": 1,\n\"distributedInfo\": {\"rank\": %u, \"world_size\": %u},\n"
            "\"baseTimeNanoseconds\": %llu,\n\"displayTimeUnit\": \"ms\",\n\"traceEvents\": [",
            rank, world_size ? world_size : 1, (unsigned long long)kineto->base_ns);
    file->json = json_begin(file->output.file);
    yajl_gen_config(file->json, yajl_gen_beautify, 0);
}

/* Neither reader shows much of a trace without a step, so what there is stands for one. */
static void write_only_step(struct exported_process *group)
{
    const struct process *stored = group->member->process;
    const struct selection *selection = &group->exporter->job->selection;
    struct step step = {.start_ns = export_clipped(group, stored->info->start_ns),
                        .end_ns = export_clipped(group, process_end_ns(stored))};
    write_step(group, selection->has_steps ? selection->first_step : 0, &step);
}

static void forget_threads(const struct exported_process *process)
{
    struct process_threads *threads = threads_of(process);
    struct host_thread *thread = threads->threads;
    HASH_CLEAR(hh, threads->threads);
    for (struct host_thread *next; thread; thread = next) {
        next = thread->hh.next;
        release_held(process, thread, 0);
        ARRAY_FREE(&thread->held);
        nesting_check_free(&thread->nesting);
        free(thread);
    }
    ARRAY_FREE(&threads->range_lanes);
    ARRAY_FREE(&threads->gap_lanes);
}

static void end_file(struct exported_process *group)
{
    struct kineto *kineto = group->exporter->state;
    struct trace_file *file = group->state;
    if (!file->has_steps)
        write_only_step(group);
    forget_threads(group);
    fputs("\n]}\n", file->output.file);
    json_end(file->json);
    output_close(&file->output);
    *ARRAY_PUSH(&kineto->outputs) = file->output;
    for (struct kineto_stream *stream = file->streams; stream; stream = stream->hh.next)
        ARRAY_FREE(&stream->lanes);
    HASH_CLEAR(hh, file->streams);
    free(file);
}

static void process_begins(struct exported_process *process)
{
    if (!process->group->state)
        begin_file(process->group);
    file_of(process)->open_processes++;
    write_title(process, "process_name", pid_of(process), 0, member_title(process->member));
}

static void process_ends(struct exported_process *process)
{
    forget_threads(process);
    if (!--file_of(process)->open_processes)
        end_file(process->group);
}

static bool names_one_file(const char *path)
{
    struct stat existing;
    if (stat(path, &existing) == 0)
        return !S_ISDIR(existing.st_mode);
    return strcmp(path, "-") == 0 || text_ends_with(path, ".json") || text_ends_with(path, ".json.gz");
}

static void begin(struct exporter *exporter)
{
    const struct job *job = exporter->job;
    struct kineto *kineto = exporter->state = allocate(1, sizeof *kineto);
    kineto->is_one_file = names_one_file(exporter->path);
    kineto->base_ns = UINT64_MAX;
    size_t ranks = 0;
    ARRAY_EACH (rank, &job->ranks) {
        uint64_t start_ns = job_time(job, rank->process, rank->process->info->start_ns);
        kineto->base_ns = start_ns < kineto->base_ns ? start_ns : kineto->base_ns;
        ranks += rank->is_selected;
    }
    kineto->base_ns = minus_or_zero(kineto->base_ns / NS_PER_S, 1) * NS_PER_S;
    if (!ranks)
        fail("kineto has a file for each rank, and the run has no rank");
    if (kineto->is_one_file && ranks > 1)
        fail("kineto has a file for each of the %zu ranks. Give -o a folder, or choose one with --rank", ranks);
    int error = kineto->is_one_file ? 0 : folder_make(exporter->path);
    if (error)
        fail("cannot make the folder %s: %s", exporter->path, strerror(-error));
    kineto->group_sizes = group_sizes_count(job);
    kineto->processes = allocate(job->members.count, sizeof *kineto->processes);
}

static size_t traces_in(const char *folder)
{
    path_list files = folder_list(folder, "");
    size_t count = 0;
    ARRAY_EACH (file, &files)
        count += text_ends_with(*file, ".json") || text_ends_with(*file, ".gz");
    path_list_free(&files);
    return count;
}

static void end(struct exporter *exporter)
{
    struct kineto *kineto = exporter->state;
    ARRAY_EACH (output, &kineto->outputs)
        output_commit(output);
    if (!kineto->is_one_file) {
        exporter->result.files = kineto->outputs.count;
        exporter->result.other_files = minus_or_zero(traces_in(exporter->path), kineto->outputs.count);
    }
    ARRAY_FREE(&kineto->outputs);
    group_sizes_free(kineto->group_sizes);
    free(kineto->processes);
    free(kineto);
}

const struct export_format FORMAT_KINETO = {
    .name = "kineto",
    .noun = "slice",
    .advice = "HTA and TensorBoard's profiler plugin read it.",
    .max_slices = 2000000, /* the readers hold all of it in Python */
    .needs_ranks = true,
    .begin = begin,
    .end = end,
    .process_begins = process_begins,
    .process_ends = process_ends,
    .step = write_step,
    .slice_ends = write_slice,
    .mark = write_mark,
    .operation = write_operation,
    .gpu_memory = write_memory,
    .gap = write_gap,
};
