#include "preload/sources/cuda/activity.h"

#include <stdlib.h>

#include "preload/recorder/recorder.h"
#include "preload/sources/cuda/callbacks.h"
#include "preload/sources/cuda/clock.h"
#include "preload/sources/cuda/device_name.h"
#include "preload/sources/cuda/graphs.h"
#include "preload/sources/cuda/library.h"
#include "preload/sources/cuda/op_names.h"
#include "preload/sources/cuda/status.h"

enum {
    RECORDS_PER_LOCK = 1024,
    MAX_DEVICES = 256,
    TYPICAL_RECORD_BYTES = 208,
    CLOCK_NOTE_ATTEMPTS = 4,
    TIGHT_CLOCK_NOTE_NS = 2000,

    /* On long runs CUPTI can exhaust its memory on the device, after which most times are wrong. */
    GUARD_WINDOW_RECORDS = 10000,
    GUARD_BAD_RECORDS = GUARD_WINDOW_RECORDS / 4,
};

struct activity_progress activity_progress;
_Atomic bool activity_is_forced;

/* CUPTI's worker and the flushing thread can both deliver. This guards the clock, the names and what follows. It is
 * taken before the recorder's locks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t allocated_bytes[MAX_DEVICES];
static unsigned window_records, window_bad;

struct gpu_op {
    uint32_t name, correlation, device, stream, graph;
    uint64_t start, end, bytes, node;
};

struct record_counts {
    uint64_t finished, unfinished, bad;
};

#define COMMON_FIELDS(record)                                                                                          \
    .correlation = (record)->correlation, .device = (record)->device, .stream = (record)->stream,                      \
    .graph = (record)->graph, .node = (record)->node, .start = (record)->start, .end = (record)->end

static bool read_op(const uint32_t *record, struct gpu_op *op)
{
    if (*record == ACTIVITY_KERNEL) {
        const struct kernel_record *kernel = (const void *)record;
        *op = (struct gpu_op){.name = op_name_of_kernel(kernel->name), COMMON_FIELDS(kernel)};
        device_name_see_kernel(kernel->device);
    } else if (*record == ACTIVITY_MEMCPY) {
        const struct copy_record *copy = (const void *)record;
        uint32_t name = op_name_of_copy(copy->copy_kind, copy->source_kind, copy->destination_kind);
        *op = (struct gpu_op){.name = name, .bytes = copy->bytes, COMMON_FIELDS(copy)};
    } else if (*record == ACTIVITY_PEER_COPY) {
        const struct peer_copy_record *copy = (const void *)record;
        uint32_t name = op_name_of_copy(COPY_KIND_PEER, copy->source_kind, copy->destination_kind);
        *op = (struct gpu_op){.name = name, .bytes = copy->bytes, COMMON_FIELDS(copy)};
    } else if (*record == ACTIVITY_MEMSET) {
        const struct memset_record *fill = (const void *)record;
        *op = (struct gpu_op){.name = op_name_of_memset(fill->memory_kind), .bytes = fill->bytes, COMMON_FIELDS(fill)};
    } else {
        return false;
    }
    return true;
}

static void write_op(struct writer *writer, const struct gpu_op *op, struct record_counts *tally)
{
    uint64_t start = 0, end = 0;
    if (!op->end && activity_is_forced) {
        tally->unfinished++;
    } else {
        start = gpu_clock_convert(op->start);
        end = gpu_clock_convert(op->end);
        if (!start || end < start) {
            tally->bad++;
            return;
        }
        tally->finished++;
    }

    uint32_t correlation = op->correlation;
    if (op->graph && graphs_are_doubted)
        correlation = graphs_correlation(correlation, op->graph, end);
    const uint64_t args[GPU_ARG_COUNT] = {
        [GPU_ARG_NAME] = op->name,           [GPU_ARG_START] = start,       [GPU_ARG_DURATION] = end - start,
        [GPU_ARG_CORRELATION] = correlation, [GPU_ARG_DEVICE] = op->device, [GPU_ARG_STREAM] = op->stream,
        [GPU_ARG_BYTES] = op->bytes,         [GPU_ARG_GRAPH] = op->graph,
    };
    writer_note(writer, NOTE_GPU_OP, args, op->graph || op->bytes ? GPU_ARG_COUNT : GPU_ARG_BYTES, NULL, 0);
}

static void write_memory(struct writer *writer, const struct memory_record *record)
{
    bool is_on_device = record->memory_kind == MEMORY_KIND_DEVICE || record->memory_kind == MEMORY_KIND_DEVICE_STATIC;
    if (!is_on_device || record->device >= MAX_DEVICES)
        return;

    /* The sum goes below zero when a release overtakes its allocation, or the allocation came before tracing did. */
    uint64_t *total = &allocated_bytes[record->device];
    if (record->operation == MEMORY_ALLOCATED)
        *total += record->bytes;
    else if (record->operation == MEMORY_RELEASED)
        *total -= record->bytes;
    const uint64_t args[] = {record->device, (int64_t)*total > 0 ? *total : 0, gpu_clock_convert(record->time)};
    writer_note(writer, NOTE_GPU_MEMORY, args, 3, NULL, 0);
}

static int compare_times(const void *left, const void *right)
{
    const struct memory_record *const *a = left, *const *b = right;
    return ((*a)->time > (*b)->time) - ((*a)->time < (*b)->time);
}

/* Records come in no order, and a running total needs one. */
static void write_memory_changes(struct writer *writer, const struct memory_record **records, size_t count)
{
    qsort(records, count, sizeof *records, compare_times);
    for (size_t i = 0; i < count; i++)
        write_memory(writer, records[i]);
}

/* The note pairs its number with its own time, so a pause between the two would shift every record after it. */
static void write_clock(struct writer *writer)
{
    for (int i = 0; i < CLOCK_NOTE_ATTEMPTS; i++) {
        uint64_t now = monotonic_ns();
        writer_note(writer, NOTE_GPU_CLOCK, &now, 1, NULL, 0);
        if (monotonic_ns() - now <= TIGHT_CLOCK_NOTE_NS)
            break;
    }
}

static void note_delivery(void)
{
    activity_progress.launches_answered = launches_begun;
    activity_progress.delivery_ns = monotonic_ns();
}

static void watch_bad_share(const struct record_counts *tally)
{
    window_records += tally->finished + tally->bad;
    window_bad += tally->bad;
    if (window_bad >= GUARD_BAD_RECORDS)
        activity_progress.times_have_gone_bad = true;
    if (window_records >= GUARD_WINDOW_RECORDS)
        window_records = window_bad = 0;
}

static void show_graphs_their_records(const uint32_t **records, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct gpu_op op;
        if (read_op(records[i], &op) && op.graph && op.end)
            graphs_see_record(op.correlation, op.node);
    }
}

static void write_records(struct writer *writer, const uint32_t **records, size_t count)
{
    struct record_counts tally = {0};
    const struct memory_record *memory_records[RECORDS_PER_LOCK];
    size_t memory_count = 0;
    pthread_mutex_lock(&lock);
    if (graphs_are_doubted)
        show_graphs_their_records(records, count);
    for (size_t i = 0; i < count; i++) {
        struct gpu_op op;
        if (read_op(records[i], &op))
            write_op(writer, &op, &tally);
        else if (*records[i] == ACTIVITY_MEMORY)
            memory_records[memory_count++] = (const void *)records[i];
    }
    write_memory_changes(writer, memory_records, memory_count);
    watch_bad_share(&tally);
    pthread_mutex_unlock(&lock);

    activity_progress.finished += tally.finished;
    activity_progress.unfinished += tally.unfinished;
    if (tally.bad)
        recorder_count_loss(LOSS_GPU_BAD_TIME, tally.bad);
    if (tally.finished || tally.unfinished)
        cuda_status_has_data();
    if (tally.finished || tally.unfinished || tally.bad)
        note_delivery();
}

/* The walker cannot pass a record of an unknown kind, so how many lie behind it is an estimate. */
static void count_unreadable(size_t bytes)
{
    recorder_count_loss(LOSS_GPU_UNREADABLE, bytes > TYPICAL_RECORD_BYTES ? bytes / TYPICAL_RECORD_BYTES : 1);
    note_delivery();
}

void activity_decode(uint8_t *buffer, size_t used)
{
    struct writer *writer = used ? recorder_writer() : NULL;
    if (!writer)
        return;
    activity_follow_clock();
    writer_send_last(writer);
    write_clock(writer);

    const uint32_t *cursor = NULL;
    const uint8_t *read_to = buffer;
    int result = RESULT_OK;
    while (result == RESULT_OK) {
        const uint32_t *records[RECORDS_PER_LOCK];
        size_t count = 0;
        while (count < RECORDS_PER_LOCK && (result = cupti.next_record(buffer, used, &cursor)) == RESULT_OK)
            records[count++] = cursor;
        if (count) {
            read_to = (const uint8_t *)records[count - 1] + TYPICAL_RECORD_BYTES;
            write_records(writer, records, count);
        }
    }
    if (result != RESULT_END_OF_BUFFER)
        count_unreadable(read_to < buffer + used ? (size_t)(buffer + used - read_to) : 0);
}

void activity_count_dropped(size_t count)
{
    recorder_count_loss(LOSS_GPU_DROPPED, count);
    note_delivery();
}

void activity_follow_clock(void)
{
    struct clock_reading reading = gpu_clock_read();
    pthread_mutex_lock(&lock);
    gpu_clock_update(&reading);
    pthread_mutex_unlock(&lock);
}
