#include "tools/import/trace.h"

#include <stdio.h>
#include <strings.h>

#include "collector/support/text.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"
#include "tools/import/nccl.h"
#include "tools/import/python_names.h"

enum {
    MICROSECOND_DECIMALS = 3,
};

/* In 2001. A later time counts from 1970 already. */
#define EARLIEST_DATE_NS (1000000000 * NS_PER_S)

/* Those that are ignored repeat what other events say, or tell about the profiler itself. */
static const struct {
    const char *name;
    enum trace_kind kind;
} CATEGORIES[] = {
    {"python_function", TRACE_PYTHON}, {"cpu_op", TRACE_OPERATOR},       {"cuda_runtime", TRACE_CUDA_CALL},
    {"kernel", TRACE_KERNEL},          {"user_annotation", TRACE_LABEL}, {"cuda_driver", TRACE_CUDA_CALL},
    {"gpu_memcpy", TRACE_MEMCPY},      {"gpu_memset", TRACE_MEMSET},     {"Operator", TRACE_OPERATOR},
    {"Runtime", TRACE_CUDA_CALL},      {"Memcpy", TRACE_MEMCPY},         {"Memset", TRACE_MEMSET},
    {"Trace", TRACE_IGNORED},          {"cuda_sync", TRACE_IGNORED},     {"gpu_user_annotation", TRACE_IGNORED},
    {"overhead", TRACE_IGNORED},
};

static int compare_due_times(const void *first, const void *second)
{
    const struct trace_event *a = first, *b = second;
    int order = COMPARE(a->due_ns, b->due_ns);
    order = order ? order : COMPARE(b->end_ns, a->end_ns);
    order = order ? order : COMPARE(a->kind, b->kind);
    return order ? order : COMPARE(a->position, b->position);
}

static uint64_t number_or(const struct field *field, uint64_t fallback)
{
    field_number(field, 0, &fallback);
    return fallback;
}

/* 7, "7" and "stream 7" are all 7. A thread's id may be negative, when it is half of a pthread_t. */
static uint32_t id_in(const struct field *field)
{
    return (uint32_t)strtoll(field->text + strcspn(field->text, "-0123456789"), NULL, 10);
}

static enum trace_kind kind_of_span(struct trace *trace, const struct field *fields)
{
    const char *category = fields[FIELD_CATEGORY].text;
    for (size_t i = 0; i < COUNT_OF(CATEGORIES); i++)
        if (strcasecmp(category, CATEGORIES[i].name) == 0)
            return CATEGORIES[i].kind;
    /* As torch.autograd.profiler writes them without Kineto. */
    if (strcmp(fields[FIELD_PID].text, "CPU functions") == 0)
        return TRACE_OPERATOR;
    trace->foreign++;
    return TRACE_IGNORED;
}

static struct trace_thread *find_thread(struct trace *trace, const struct field *fields, bool may_add)
{
    struct trace_thread *thread;
    char key[sizeof thread->key] = {0};
    memcpy(key, fields[FIELD_PID].text, strnlen(fields[FIELD_PID].text, sizeof key / 2));
    memcpy(key + sizeof key / 2, fields[FIELD_TID].text, strnlen(fields[FIELD_TID].text, sizeof key / 2));
    HASH_FIND(hh, trace->threads_by_key, key, sizeof key, thread);
    if (thread || !may_add)
        return thread;
    thread = allocate(1, sizeof *thread);
    memcpy(thread->key, key, sizeof key);
    thread->number = (uint32_t)trace->threads.count;
    thread->pid = id_in(&fields[FIELD_PID]);
    thread->tid = id_in(&fields[FIELD_TID]);
    HASH_ADD(hh, trace->threads_by_key, key, sizeof key, thread);
    return *ARRAY_PUSH(&trace->threads) = thread;
}

static void name_thread(struct trace *trace, const struct field *fields)
{
    struct trace_thread *thread = find_thread(trace, fields, trace->threads.count < MAX_TRACE_THREADS / 2);
    if (thread) {
        free(thread->name);
        thread->name = text_format("%.100s", fields[FIELD_THREAD_NAME].text);
    }
}

static uint64_t later(uint64_t a_ns, uint64_t b_ns)
{
    return a_ns > b_ns ? a_ns : b_ns;
}

static bool place_on_thread(struct trace *trace, const struct field *fields, struct trace_event *event)
{
    struct trace_thread *thread = find_thread(trace, fields, trace->threads.count < MAX_TRACE_THREADS);
    if (!thread) {
        trace->losses[LOSS_TOO_MANY_THREADS]++;
        return false;
    }
    enum meaning meaning = trace_name_of(trace, event)->meaning;
    enum function_role role = trace_name_of(trace, event)->role;
    event->track = thread->number;
    event->flags = fields[FIELD_AUTOGRAD_SEQUENCE].length ? TRACE_RECORDS_GRADIENT : 0;
    thread->events++;
    thread->profiler_steps += meaning == MEANS_PROFILER_STEP;
    thread->ruled_steps += role == ROLE_STEP;
    thread->optimizer_steps += role == ROLE_OPTIMIZER_STEP;
    thread->runs_python |= event->kind == TRACE_PYTHON;
    thread->calls_cuda |= event->kind == TRACE_CUDA_CALL;
    thread->runs_backward |= role == ROLE_BACKWARD && event->kind == TRACE_OPERATOR;
    trace->has_module_calls |= meaning == MEANS_MODULE_CALL;
    if (meaning == MEANS_PROFILER_STEP)
        trace->last_step_ns = later(trace->last_step_ns, event->start_ns);
    if (event->kind == TRACE_OPERATOR || meaning == MEANS_LAUNCH)
        trace->last_work_ns = later(trace->last_work_ns, event->start_ns);
    return true;
}

static void place_on_stream(const struct field *fields, struct trace_event *event)
{
    event->device = (uint16_t)number_or(&fields[FIELD_DEVICE], id_in(&fields[FIELD_PID]));
    event->track = (uint32_t)number_or(&fields[FIELD_STREAM], id_in(&fields[FIELD_TID]));
    event->graph = (uint32_t)number_or(&fields[FIELD_GRAPH], 0);
    event->bytes = number_or(&fields[FIELD_BYTES], 0);
    nccl_describe_kernel(fields, event);
}

static void describe_operator(struct trace *trace, const struct field *fields, struct trace_event *event)
{
    event->call.sequence = number_or(&fields[FIELD_AUTOGRAD_SEQUENCE], UINT64_MAX) + 1;
    event->call.forward_thread = (uint32_t)number_or(&fields[FIELD_FORWARD_THREAD], 0);
    event->call.inputs = input_table_add(&trace->inputs, fields);
    if (event->call.sequence && event->call.forward_thread && event->start_ns < trace->first_node_ns) {
        trace->first_node_ns = event->start_ns;
        trace->forward_thread = event->call.forward_thread;
    }
}

static void keep(struct trace *trace, struct trace_event *event)
{
    event->due_ns = event->start_ns;
    event->position = (uint32_t)trace->counts[event->kind]++;
    /* Whether GPU work really began at 0 is settled when it is joined to its launch. */
    if (event->start_ns < trace->first_ns && (event->start_ns || !is_gpu_work(event->kind)))
        trace->first_ns = event->start_ns;
    trace->last_ns = later(trace->last_ns, event->end_ns);
    sorter_add(event->kind == TRACE_CUDA_CALL || is_gpu_work(event->kind) ? trace->by_correlation : trace->events,
               event);
}

static void take_span(struct trace *trace, struct field *fields)
{
    enum trace_kind kind = kind_of_span(trace, fields);
    struct trace_event event = {.correlation = (uint32_t)number_or(&fields[FIELD_CORRELATION], 0)};
    struct field *text = &fields[FIELD_NAME];
    uint64_t duration_ns;
    if (kind == TRACE_IGNORED)
        return;
    if (!field_number(&fields[FIELD_START], MICROSECOND_DECIMALS, &event.start_ns) ||
        !field_number(&fields[FIELD_DURATION], MICROSECOND_DECIMALS, &duration_ns)) {
        ++*(is_gpu_work(kind) ? &trace->losses[LOSS_GPU_BAD_TIME] : &trace->unreadable);
        return;
    }
    event.end_ns = event.start_ns + duration_ns;

    size_t length = kind == TRACE_PYTHON ? python_name_generalize(text->text, text->length) : text->length;
    struct trace_name *name = trace_names_get(&trace->names, kind, text->text, length);
    trace->losses[LOSS_NAME_CUT] += text->was_cut && name->first_ns == UINT64_MAX;
    name->first_ns = event.start_ns < name->first_ns ? event.start_ns : name->first_ns;
    event.name = name->id;
    event.kind = name->kind;
    if (event.kind == TRACE_OPERATOR)
        describe_operator(trace, fields, &event);
    if (is_gpu_work(kind))
        place_on_stream(fields, &event);
    if (is_gpu_work(kind) || place_on_thread(trace, fields, &event))
        keep(trace, &event);
}

static bool describe_block(struct trace *trace, const struct field *fields, struct trace_event *event)
{
    const char *change = fields[FIELD_MEMORY_CHANGE].text;
    char *end;
    event->block.change = whole_number(change, &end);
    if (*end || !event->block.change || !field_number(&fields[FIELD_MEMORY_ADDRESS], 0, &event->block.address))
        return false;
    const struct trace_thread *thread = find_thread(trace, fields, trace->threads.count < MAX_TRACE_THREADS);
    if (!thread)
        return false;
    /* The host's total begins with the trace, as the sum of the blocks does. */
    event->block.allocated =
        event->device == HOST_POOL ? 0 : number_or(&fields[FIELD_MEMORY_ALLOCATED], UINT64_MAX) + 1;
    event->track = thread->number;
    event->flags = TRACE_IS_BLOCK;
    return true;
}

/* One event of the file may make two: its block, and its device's totals. */
static void take_memory(struct trace *trace, const struct field *fields, bool is_refused)
{
    uint64_t type = number_or(&fields[FIELD_MEMORY_DEVICE_TYPE], UINT64_MAX);
    uint64_t pool = type == DEVICE_TYPE_CUDA ? number_or(&fields[FIELD_MEMORY_DEVICE], 0) + 1 : HOST_POOL;
    struct trace_event totals = {.kind = TRACE_MEMORY, .device = (uint16_t)pool};
    if (type > DEVICE_TYPE_CUDA || pool >= LIMIT_POOLS ||
        !field_number(&fields[FIELD_START], MICROSECOND_DECIMALS, &totals.start_ns))
        return;
    totals.end_ns = totals.start_ns;
    struct trace_event block = totals;
    totals.flags = is_refused ? TRACE_IS_REFUSED : 0;
    totals.totals.reserved = number_or(&fields[FIELD_MEMORY_RESERVED], 0);
    totals.totals.refused = number_or(&fields[FIELD_MEMORY_CHANGE], 0);
    bool has_totals =
        field_number(&fields[FIELD_MEMORY_ALLOCATED], 0, &totals.totals.allocated) && (pool != HOST_POOL || is_refused);
    if (has_totals)
        keep(trace, &totals);
    if (!is_refused && describe_block(trace, fields, &block)) {
        trace->counts[TRACE_MEMORY] -= has_totals;
        keep(trace, &block);
    }
}

static int spill_error(const struct trace *trace)
{
    return sorter_error(trace->events) ? sorter_error(trace->events) : sorter_error(trace->by_correlation);
}

static bool take_event(void *context, struct field *fields)
{
    struct trace *trace = context;
    char phase = fields[FIELD_PHASE].text[0];
    if (phase == 'X')
        take_span(trace, fields);
    else if (phase == 'M' && strcmp(fields[FIELD_NAME].text, "thread_name") == 0)
        name_thread(trace, fields);
    else if ((phase == 'i' || phase == 'I') && strcmp(fields[FIELD_NAME].text, "[memory]") == 0)
        take_memory(trace, fields, false);
    else if ((phase == 'i' || phase == 'I') && strcmp(fields[FIELD_NAME].text, "[OutOfMemory]") == 0)
        take_memory(trace, fields, true);
    else if (phase == 'B' || phase == 'b' || !phase)
        trace->foreign++;
    return !*trace->stop && !spill_error(trace);
}

static int compare_as_leads(const struct trace_thread *a, const struct trace_thread *b)
{
    int order = COMPARE(a->ruled_steps, b->ruled_steps);
    order = order ? order : COMPARE(a->profiler_steps, b->profiler_steps);
    order = order ? order : COMPARE(a->optimizer_steps, b->optimizer_steps);
    order = order ? order : COMPARE(a->pid && a->tid == a->pid, b->pid && b->tid == b->pid);
    return order ? order : COMPARE(a->events, b->events);
}

/* Where there are optimizers of several classes, a step ends with the one that comes last. */
static const struct trace_name *last_optimizer_label(const struct trace *trace)
{
    const struct trace_name *last = NULL;
    ARRAY_EACH (name, &trace->names.by_id)
        if (*name && (*name)->kind == TRACE_LABEL && text_starts_with((*name)->text, OPTIMIZER_STEP_PREFIX) &&
            (!last || (*name)->first_ns > last->first_ns))
            last = *name;
    return last;
}

/* Labels and operators have their roles only in a trace without frames. */
static bool has_frames_of(const struct trace *trace, enum function_role role)
{
    ARRAY_EACH (name, &trace->names.by_id)
        if (*name && (*name)->role == role && (*name)->first_ns != UINT64_MAX &&
            ((*name)->kind == TRACE_PYTHON || !trace->counts[TRACE_PYTHON]))
            return true;
    return false;
}

/* Empty where the frames' roles make the steps. */
static char *step_marker_of(const struct trace *trace)
{
    if (has_frames_of(trace, ROLE_STEP))
        return text_format("%s", "");
    if (trace->lead && trace->lead->profiler_steps)
        return text_format(PROFILER_STEP_PREFIX "*");
    const struct trace_name *last = last_optimizer_label(trace);
    if (!last && has_frames_of(trace, ROLE_OPTIMIZER_STEP))
        return text_format("%s", "");
    /* Without the label's final ".step", which as a marker would also match every function called `step`. */
    const char *class_name = last ? last->text + strlen(OPTIMIZER_STEP_PREFIX) : "";
    char *valid_class = text_from_bytes(class_name, strcspn(class_name, "."));
    char *marker = text_format(OPTIMIZER_STEP_PREFIX "%s*", valid_class);
    free(valid_class);
    return marker;
}

/* Threads that only wait in Python, and labels, can have a pid of 0 or of another namespace in one process's trace. */
static bool has_several_processes(const struct trace *trace)
{
    const struct trace_thread *first = NULL;
    ARRAY_EACH (slot, &trace->threads) {
        const struct trace_thread *thread = *slot;
        if (!thread->calls_cuda && !thread->optimizer_steps)
            continue;
        if (first && first->pid != thread->pid)
            return true;
        first = thread;
    }
    return false;
}

static void describe_process(struct trace *trace, const struct field *fields)
{
    ARRAY_EACH (thread, &trace->threads)
        if ((*thread)->events && (!trace->lead || compare_as_leads(*thread, trace->lead) > 0))
            trace->lead = *thread;
    trace->has_several_processes = has_several_processes(trace);
    trace->pid = trace->lead && trace->lead->pid ? trace->lead->pid : 1;
    trace->step_marker = step_marker_of(trace);
    trace->steps_by_optimizers = !trace->step_marker[0] && !has_frames_of(trace, ROLE_STEP);

    uint64_t rank = number_or(&fields[FIELD_RANK], UINT64_MAX), world_size = number_or(&fields[FIELD_WORLD_SIZE], 0);
    trace->has_rank = rank < INT32_MAX;
    trace->rank = trace->has_rank ? (uint32_t)rank : 0;
    trace->world_size = trace->has_rank && world_size < INT32_MAX ? (uint32_t)world_size : 0;
    trace->host = fields[FIELD_HOST].length ? text_format("%.200s", fields[FIELD_HOST].text) : NULL;
    trace->gpu_model = fields[FIELD_GPU_MODEL].length ? text_format("%.200s", fields[FIELD_GPU_MODEL].text) : NULL;
    trace->gpu_bytes = number_or(&fields[FIELD_GPU_BYTES], 0);
    /* To the timeline, a time of 0 is none. */
    uint64_t base_ns = later(number_or(&fields[FIELD_BASE_TIME], 0), NS_PER_S);
    trace->base_ns = trace->first_ns < EARLIEST_DATE_NS ? base_ns : 0;
    trace->losses[LOSS_NAME_TABLE_FULL] = trace->names.turned_away;
}

static char *why_no_events(struct trace *trace, struct reading reading)
{
    trace->is_no_trace = true;
    if (reading.shortfall)
        return text_format("is not a torch.profiler trace, or not enough of one: it %s, before any event",
                           reading.shortfall);
    if (trace->unreadable || trace->losses[LOSS_GPU_BAD_TIME])
        return text_format("has no event with a usable time");
    return text_format("is not a torch.profiler trace: it has no %s",
                       reading.found_events_list ? "operators, Python frames, CUDA calls or kernels" : "traceEvents");
}

char *trace_read(struct trace *trace, int fd, const struct rule_table *rules, const char *spill_folder,
                 const volatile sig_atomic_t *stop)
{
    *trace = (struct trace){.first_ns = UINT64_MAX,
                            .first_node_ns = UINT64_MAX,
                            .events = sorter_new(compare_due_times, spill_folder),
                            .by_correlation = sorter_new(compare_correlations, spill_folder),
                            .stop = stop};
    trace_names_init(&trace->names, rules);
    struct field *fields = allocate(FIELD_COUNT, sizeof *fields);
    struct reading reading = reader_read(fd, fields, take_event, trace);
    trace->shortfall = reading.shortfall;
    if (!reading.problem)
        trace_join_launches(trace);
    describe_process(trace, fields);
    free(fields);

    int error = spill_error(trace);
    sorter_free(trace->by_correlation);
    trace->by_correlation = NULL;
    if (reading.problem)
        return reading.problem;
    if (error)
        return text_format("cannot be sorted beside the run: %s", strerror(error));
    return trace->first_ns == UINT64_MAX ? why_no_events(trace, reading) : NULL;
}

void trace_free(struct trace *trace)
{
    HASH_CLEAR(hh, trace->threads_by_key);
    ARRAY_EACH (thread, &trace->threads) {
        free((*thread)->name);
        free(*thread);
    }
    ARRAY_FREE(&trace->threads);
    trace_names_free(&trace->names);
    input_table_free(&trace->inputs);
    sorter_free(trace->events);
    free(trace->step_marker);
    free(trace->shortfall);
    free(trace->host);
    free(trace->gpu_model);
}
