// CUPTI's activity API. Work takes its place in a buffer when it is launched, but the records are written only at
// delivery. Until then the buffer holds a pattern, which shows whether the tool touched it.
#include "tests/cudasim/cupti/internal.h"

#include <stdlib.h>
#include <string.h>

#define OWNED_PATTERN 0xC5
#define INVALID_KIND 0x7FFF
#define FIRST_VERSION_TO_ALLOW_REFUSAL 27
#define WORKER_PERIOD_NS 20000000
#define WILD_TIME_OFFSET_NS (400ULL * 24 * 3600 * 1000000000)

struct entry {
    struct sim_work *work;
    uint64_t number; // counts the kernels, copies and memsets from 1, for the switches; 0 for other records
};

struct buffer {
    uint8_t *memory;
    size_t size, used, most_records, length, known_done;
    struct entry *entries;
    pthread_t thread;
    bool is_full;
    struct buffer *next;
};

static atomic_bool enabled[CUPTI_ACTIVITY_KIND_COUNT];

// Guarded by cupti_lock.
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static struct buffer *buffers; // newest first
static size_t dropped;
static uint64_t work_count;
static bool promised_zeroed;

bool activity_is_enabled(CUpti_ActivityKind kind)
{
    return atomic_load_explicit(&enabled[kind], memory_order_relaxed);
}

static bool is_filled_with(const uint8_t *memory, size_t size, uint8_t byte)
{
    return memory[0] == byte && memcmp(memory, memory + 1, size - 1) == 0;
}

static struct buffer *buffer_request(size_t needed)
{
    uint8_t *memory = NULL;
    size_t size = 0, most_records = 0;
    bool was_in_tool = sim_in_tool;
    sim_in_tool = true;
    request_buffer(&memory, &size, &most_records);
    sim_in_tool = was_in_tool;

    if (!memory || size < needed) {
        if (SIM_SWITCH(CUPTI_VERSION) < FIRST_VERSION_TO_ALLOW_REFUSAL)
            sim_violation("the tool refused a buffer, which can crash this CUPTI");
        return NULL;
    }
    if ((uintptr_t)memory % 8)
        sim_violation("the tool gave a buffer that is not aligned to 8 bytes");
    for (const struct buffer *owned = buffers; owned; owned = owned->next)
        if (memory < owned->memory + owned->size && owned->memory < memory + size)
            sim_violation("the tool gave a buffer that CUPTI already owns");
    if (promised_zeroed && !is_filled_with(memory, size, 0))
        sim_violation("the tool promised zeroed buffers and gave one that is not");
    memset(memory, OWNED_PATTERN, size);

    struct buffer *buffer = sim_allocate(sizeof *buffer);
    *buffer = (struct buffer){memory, size, .most_records = most_records, .thread = pthread_self(), .next = buffers};
    buffer->entries = sim_allocate(size / record_size(CUPTI_ACTIVITY_KIND_RUNTIME) * sizeof *buffer->entries);
    return buffers = buffer;
}

static struct buffer *buffer_with_room(size_t needed)
{
    for (struct buffer *buffer = buffers; buffer; buffer = buffer->next) {
        if (buffer->is_full || (SIM_SWITCH(PER_THREAD_BUFFERS) && !pthread_equal(buffer->thread, pthread_self())))
            continue;
        if (buffer->used + needed <= buffer->size && (!buffer->most_records || buffer->length < buffer->most_records))
            return buffer;
        buffer->is_full = true;
        break;
    }
    return request_buffer ? buffer_request(needed) : NULL;
}

static void place(struct entry entry)
{
    size_t size = record_size(entry.work->is.kind);
    struct buffer *buffer = buffer_with_room(size);
    if (!buffer) {
        dropped++;
        return;
    }
    sim_work_hold(entry.work);
    buffer->entries[buffer->length++] = entry;
    buffer->used += size;
}

static bool is_every(uint64_t number, int64_t period)
{
    return number && period > 0 && number % period == 0;
}

static bool is_at(uint64_t number, int64_t place_in_order)
{
    return number && number == (uint64_t)place_in_order;
}

void activity_add(struct sim_work *work)
{
    CUpti_ActivityKind kind = work->is.kind;
    if (!activity_is_enabled(kind) || SIM_SWITCH(NO_RECORDS))
        return;
    bool is_on_gpu = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || kind == CUPTI_ACTIVITY_KIND_MEMCPY ||
                     kind == CUPTI_ACTIVITY_KIND_MEMCPY2 || kind == CUPTI_ACTIVITY_KIND_MEMSET;
    pthread_mutex_lock(&cupti_lock);
    uint64_t number = is_on_gpu ? ++work_count : 0;
    if (is_at(number, SIM_SWITCH(FATAL_ERROR_AT)))
        tracer_fail();
    else if (is_every(number, SIM_SWITCH(DROP_EVERY)))
        dropped++;
    else
        place((struct entry){work, number});
    pthread_mutex_unlock(&cupti_lock);
}

static struct sim_description describe(const struct entry *entry, uint64_t now)
{
    struct sim_description record = entry->work->is;
    int64_t skew = entry->number ? SIM_SWITCH(GPU_CLOCK_SKEW_NS) : 0;
    uint64_t start = clock_convert(record.start) + skew, end = clock_convert(record.end) + skew;
    if (!sim_work_is_done(entry->work, now)) {
        bool is_running = entry->work->started && record.start <= now;
        start = is_running && SIM_SWITCH(FORCED_FLUSH) == SIM_FORCED_START_ONLY ? start : 0;
        end = 0;
    } else if (is_every(entry->number, SIM_SWITCH(ZERO_TIME_EVERY))) {
        start = end = 0;
    } else if (is_every(entry->number, SIM_SWITCH(REVERSED_TIME_EVERY))) {
        end = start - 1;
    } else if (SIM_SWITCH(WILD_TIME_AFTER) && entry->number > (uint64_t)SIM_SWITCH(WILD_TIME_AFTER)) {
        start += WILD_TIME_OFFSET_NS;
        end += WILD_TIME_OFFSET_NS;
    }
    record.start = start;
    record.end = end;
    if (is_every(entry->number, SIM_SWITCH(NULL_NAME_EVERY)))
        record.name = NULL;
    return record;
}

// The same order in every run.
static void shuffle(struct entry *entries, size_t length)
{
    uint64_t random = length;
    for (size_t i = length; i > 1; i--) {
        random = random * 6364136223846793005ULL + 1442695040888963407ULL;
        size_t other = (random >> 32) * i >> 32;
        struct entry swapped = entries[i - 1];
        entries[i - 1] = entries[other];
        entries[other] = swapped;
    }
}

// Copies a name into storage that every delivery reuses, so that one address stands for many names in turn.
static const char *unstable_name(const char *name, size_t *used)
{
    static char storage[64 << 20];
    size_t size = strlen(name) + 1;
    if (*used + size > sizeof storage)
        return name;
    *used += size;
    return memcpy(storage + *used - size, name, size);
}

static void buffer_free(struct buffer *buffer)
{
    for (size_t i = 0; i < buffer->length; i++)
        sim_work_release(buffer->entries[i].work);
    free(buffer->entries);
    free(buffer);
}

static void deliver(struct buffer *buffer, uint64_t now, bool is_forced)
{
    size_t valid = 0, names_used = 0;
    if (!is_filled_with(buffer->memory, buffer->size, OWNED_PATTERN))
        sim_violation("the tool wrote to a buffer that CUPTI owns");
    if (SIM_SWITCH(SHUFFLE))
        shuffle(buffer->entries, buffer->length);
    for (size_t i = 0; i < buffer->length; i++) {
        const struct entry *entry = &buffer->entries[i];
        if (!is_forced && !sim_work_is_done(entry->work, now))
            continue;
        struct sim_description record = describe(entry, now);
        if (record.name && SIM_SWITCH(UNSTABLE_NAMES))
            record.name = unstable_name(record.name, &names_used);
        record_write(buffer->memory + valid, &record);
        if (is_at(entry->number, SIM_SWITCH(INVALID_KIND_AT)))
            *(uint32_t *)(buffer->memory + valid) = INVALID_KIND;
        valid += record_size(record.kind);
    }

    bool was_in_tool = sim_in_tool;
    sim_in_tool = true;
    complete_buffer(NULL, 0, buffer->memory, buffer->size, valid);
    sim_in_tool = was_in_tool;

    if (!is_forced || SIM_SWITCH(FORCED_FLUSH) == SIM_FORCED_DELIVERED_AGAIN)
        for (size_t i = 0; i < buffer->length; i++)
            if (!sim_work_is_done(buffer->entries[i].work, now))
                place(buffer->entries[i]);
    buffer_free(buffer);
}

// Hands the tool records that a real CUPTI wrote, as they are.
void sim_deliver_saved(const uint8_t *records, size_t length)
{
    pthread_mutex_lock(&cupti_lock);
    struct buffer *buffer = request_buffer ? buffer_request(length) : NULL;
    if (!buffer)
        sim_violation("the tool gave no buffer for the saved records");
    buffers = buffer->next;
    memcpy(buffer->memory, records, length);
    sim_in_tool = true;
    complete_buffer(NULL, 0, buffer->memory, buffer->size, length);
    sim_in_tool = false;
    buffer_free(buffer);
    pthread_mutex_unlock(&cupti_lock);
}

static bool is_complete(struct buffer *buffer, uint64_t now)
{
    while (buffer->known_done < buffer->length && sim_work_is_done(buffer->entries[buffer->known_done].work, now))
        buffer->known_done++;
    return buffer->known_done == buffer->length;
}

static bool has_finished_work(const struct buffer *buffer, uint64_t now)
{
    for (size_t i = 0; i < buffer->length; i++)
        if (sim_work_is_done(buffer->entries[i].work, now))
            return true;
    return false;
}

enum flush {
    FLUSH_FULL,
    FLUSH_COMPLETE,
    FLUSH_FORCED
};

static bool is_due(struct buffer *buffer, enum flush flush, uint64_t now)
{
    if (flush == FLUSH_FULL)
        return buffer->is_full && is_complete(buffer, now);
    return flush == FLUSH_FORCED || is_complete(buffer, now) ||
           (!SIM_SWITCH(UNFINISHED_WITHHOLDS) && has_finished_work(buffer, now));
}

static void flush_buffers(enum flush flush)
{
    struct buffer *due = NULL; // oldest first
    pthread_mutex_lock(&cupti_lock);
    uint64_t now = sim_now();
    for (struct buffer **link = &buffers, *buffer; (buffer = *link);) {
        if (is_due(buffer, flush, now)) {
            *link = buffer->next;
            buffer->next = due;
            due = buffer;
        } else {
            link = &buffer->next;
        }
    }
    for (struct buffer *next; due; due = next) {
        next = due->next;
        deliver(due, now, flush == FLUSH_FORCED);
    }
    pthread_mutex_unlock(&cupti_lock);
}

static void *deliver_full_buffers(void *unused)
{
    for (;;) {
        sim_sleep(WORKER_PERIOD_NS);
        flush_buffers(FLUSH_FULL);
    }
    return unused;
}

// The buffers that were out are never given back.
void activity_reset(void)
{
    for (int kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
        enabled[kind] = false;
    for (struct buffer *next; buffers; buffers = next) {
        next = buffers->next;
        buffer_free(buffers);
    }
    request_buffer = NULL;
    promised_zeroed = false;
}

// Buffers that the previous tool handed out are delivered to the new one.
CUPTI_FUNCTION(cuptiActivityRegisterCallbacks, (CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                                CUpti_BuffersCallbackCompleteFunc funcBufferCompleted))
{
    REQUIRE_START();
    if (!funcBufferRequested || !funcBufferCompleted)
        return CUPTI_ERROR_INVALID_PARAMETER;
    sim_note_tool((const void *)funcBufferRequested);
    pthread_mutex_lock(&cupti_lock);
    if (!complete_buffer)
        sim_start_thread(deliver_full_buffers);
    if (!request_buffer || SIM_SWITCH(LAST_REGISTRATION_WINS)) {
        request_buffer = funcBufferRequested;
        complete_buffer = funcBufferCompleted;
    }
    pthread_mutex_unlock(&cupti_lock);
    return CUPTI_SUCCESS;
}

CUPTI_FUNCTION(cuptiActivityFlushAll, (uint32_t flag))
{
    REQUIRE_START();
    if (sim_in_tool)
        sim_violation("cuptiActivityFlushAll from inside a CUPTI callback");
    while (SIM_SWITCH(FLUSH_BLOCKS) == SIM_FLUSH_BLOCKS_ALWAYS ||
           (SIM_SWITCH(FLUSH_BLOCKS) == SIM_FLUSH_BLOCKS_BEHIND_SYNC && sim_threads_in_sync))
        sim_sleep(WORKER_PERIOD_NS / 10);
    flush_buffers(flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? FLUSH_FORCED : FLUSH_COMPLETE);
    return CUPTI_SUCCESS;
}

CUPTI_FUNCTION(cuptiActivityGetNumDroppedRecords, (CUcontext context, uint32_t streamId, size_t *count))
{
    REQUIRE_START();
    if (context || streamId || !count)
        return CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_lock(&cupti_lock);
    *count = dropped;
    dropped = 0;
    pthread_mutex_unlock(&cupti_lock);
    return CUPTI_SUCCESS;
}

static CUptiResult set_enabled(CUpti_ActivityKind kind, bool enable)
{
    if (kind <= CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT)
        return CUPTI_ERROR_INVALID_KIND;
    if (enable && kind == CUPTI_ACTIVITY_KIND_KERNEL)
        sim_violation("the tool enabled activity kind 3, which serialises the GPU");
    if (enable && kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE)
        sim_violation("the tool enabled activity kind 51, which hides the kernels of graphs");
    pthread_mutex_lock(&cupti_lock);
    if (enable && kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !enabled[kind])
        sim_tracing_period++;
    enabled[kind] = enable;
    pthread_mutex_unlock(&cupti_lock);
    return CUPTI_SUCCESS;
}

static void report_devices(void)
{
    for (uint32_t device = 0; device < SIM_SWITCH(DEVICES); device++)
        sim_run_script(&(struct sim_description){.kind = CUPTI_ACTIVITY_KIND_DEVICE, .device = device}, 1, 0);
}

CUPTI_FUNCTION(cuptiActivityEnable, (CUpti_ActivityKind kind))
{
    REQUIRE_START();
    CUptiResult result = set_enabled(kind, true);
    if (kind == CUPTI_ACTIVITY_KIND_DEVICE && sim_is_injecting())
        report_devices();
    return result;
}

CUPTI_FUNCTION(cuptiActivityEnableAndDump, (CUpti_ActivityKind kind))
{
    REQUIRE_START();
    CUptiResult result = set_enabled(kind, true);
    if (kind == CUPTI_ACTIVITY_KIND_DEVICE)
        report_devices();
    return result;
}

CUPTI_FUNCTION(cuptiActivityDisable, (CUpti_ActivityKind kind))
{
    REQUIRE_START();
    return set_enabled(kind, false);
}

CUPTI_FUNCTION(cuptiActivitySetAttribute, (CUpti_ActivityAttribute attr, size_t *valueSize, void *value))
{
    REQUIRE_START();
    if (!valueSize || !value || !*valueSize)
        return CUPTI_ERROR_INVALID_PARAMETER;
    CUptiResult result = CUPTI_SUCCESS;
    pthread_mutex_lock(&cupti_lock);
    if (attr == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER)
        promised_zeroed = *(const uint8_t *)value;
#if CUDA_VERSION >= 12040
    else if (attr == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER && request_buffer)
        result = CUPTI_ERROR_INVALID_OPERATION;
    else if (attr == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER)
        sim_switch_set("PER_THREAD_BUFFERS", *(const uint8_t *)value);
#endif
    else if (attr > CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED)
        result = CUPTI_ERROR_INVALID_PARAMETER;
    pthread_mutex_unlock(&cupti_lock);
    return result;
}
