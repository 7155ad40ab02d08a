#include "preload/transport/sampler.h"

#include <stdio.h>
#include <sys/mman.h>

#include "preload/guest/host.h"
#include "preload/guest/proc_reader.h"
#include "preload/recorder/identity.h"
#include "preload/recorder/memory.h"
#include "preload/recorder/slots.h"
#include "preload/recorder/stack_frame.h"
#include "preload/recorder/threads.h"
#include "preload/transport/drain.h"
#include "preload/transport/earlier_calls.h"
#include "preload/transport/link.h"
#include "proto/fields.h"

enum {
    SILENCE_TICKS = 150000, /* 1.2 to 2.4 ms */
    REPEAT_MS = 500,        /* an unchanged sample, which moves the thread's clock on in the collector */
    LONG_SILENCE_MS = 2000,
    MAX_NATIVE_FRAMES = 128,
    STACKS_BYTES = 2 << 20,
};

static struct thread_sample {
    uint64_t head, cpu_ns, sent_ns;
    uint64_t args[LIMIT_RECORD_ARGS];
    unsigned arg_count;
    /* For an unseen GPU wait. The stack of a thread that stirs cannot be read, so the search is repeated, ever later.
     */
    bool has_gpu_wait;
    uint64_t silent_since_ns, search_ns;
} samples[LIMIT_THREADS];
static uint32_t sample_count, next_stack_ring;

void sampler_forget(void)
{
    memset(samples, 0, sample_count * sizeof *samples);
    next_stack_ring = 0;
}

static bool is_asleep(pid_t tid)
{
    uint64_t cpu_before = host_thread_cpu_ns(tid);
    if (host_thread_cpu_ns(tid) != cpu_before)
        return false;
    /* Only /proc tells a thread that sleeps from one that waits for a processor. */
    char path[64], status[256];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    const char *name_end = proc_reader_read_file(path, status, sizeof status) > 0 ? strrchr(status, ')') : NULL;
    return name_end && name_end[1] ? name_end[2] != 'R' : host_thread_cpu_ns(tid) == cpu_before;
}

/* A function whose calls are all short is never silent. Without these, nothing would tell its lines apart. */
static void glimpse(uint32_t ring, uint64_t head, uint64_t tick)
{
    const struct writer *writer = threads_writer(ring);
    uint32_t line = slots_peek_place(writer, PEEK_AT_USER_CODE).line;
    bool asleep = line && is_asleep(writer->tid);
    if (line && shared.rings[ring].head == head)
        drain_queue_observation(ring, tick, NOTE_SAMPLE, (uint64_t[]){line, asleep, true}, 3);
}

static void sample_thread(uint32_t ring, uint64_t now_ns)
{
    const struct writer *writer = threads_writer(ring);
    struct ring_cursor sent = drain_cursor(ring);
    uint64_t tick = clock_tick(identity.uses_tsc);
    pid_t tid = writer->tid;
    if (!tid || !sent.word || shared.rings[ring].head != sent.word)
        return;
    if (tick < sent.tick + SILENCE_TICKS)
        return glimpse(ring, sent.word, tick);

    struct thread_sample sample = samples[ring];
    uint64_t cpu_ns = host_thread_cpu_ns(tid);
    if (sample.head != sent.word || sample.cpu_ns != cpu_ns || !sample.args[SAMPLE_ARG_IS_ASLEEP]) {
        if (sample.head != sent.word)
            sample = (struct thread_sample){
                .head = sent.word, .silent_since_ns = now_ns, .search_ns = now_ns + LONG_SILENCE_MS * NS_PER_MS};
        struct peeked_place place = slots_peek_place(writer, PEEK_AT_ANY_CODE);
        sample.cpu_ns = cpu_ns;
        sample.args[SAMPLE_ARG_LINE] = place.line;
        sample.args[SAMPLE_ARG_IS_ASLEEP] = is_asleep(tid);
        memcpy(sample.args + SAMPLE_ARG_SHED, place.shed, sizeof place.shed);
        sample.arg_count = place.shed_count ? SAMPLE_ARG_SHED + place.shed_count : SAMPLE_ARG_IS_ASLEEP + 1;
        if (shared.rings[ring].head != sent.word)
            return;
        if (place.true_depth && !sample.has_gpu_wait)
            earlier_calls_end_frames(ring, tick, place.true_depth);
    } else if (now_ns < sample.sent_ns + REPEAT_MS * NS_PER_MS) {
        return;
    }
    if (identity.is_attached && !sample.has_gpu_wait && now_ns > sample.search_ns) {
        sample.has_gpu_wait = earlier_calls_find_gpu_wait(ring, tick, sent.tick);
        sample.search_ns = now_ns + (now_ns - sample.silent_since_ns) / 2;
    }
    sample.sent_ns = now_ns;
    samples[ring] = sample;
    drain_queue_observation(ring, tick, NOTE_SAMPLE, sample.args, sample.arg_count);
}

void sampler_sample_threads(void)
{
    uint64_t now_ns = monotonic_ns();
    sample_count = shared.header->ring_count;
    for (uint32_t ring = 0; ring < sample_count; ring++)
        sample_thread(ring, now_ns);
}

static void add_native_frames(Pb__ThreadStack *stack, struct scratch *scratch)
{
    struct native_frame frames[MAX_NATIVE_FRAMES];
    size_t count = slots_native_stack((pid_t)stack->tid, frames, COUNT_OF(frames));
    stack->native_frames = scratch_take(scratch, count * sizeof *stack->native_frames);
    for (size_t i = 0; i < count && stack->native_frames; i++) {
        Pb__StackFrame *frame = stack_frame_new(scratch);
        if (!frame)
            break;
        PB_SET(frame->name, kind, PB__NAME_KIND__NAME_NATIVE);
        PB_SET_TEXT(frame->name, file, frames[i].file ? frames[i].file : "");
        PB_SET(frame->name, address, frames[i].address);
        stack->native_frames[stack->n_native_frames++] = frame;
    }
}

int sampler_queue_stacks(int timeout_ms)
{
    uint8_t *memory = mmap(NULL, STACKS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return 0;
    int result = 0;
    for (uint32_t count = shared.header->ring_count; next_stack_ring < count; next_stack_ring++) {
        const struct writer *writer = threads_writer(next_stack_ring);
        Pb__ThreadStack stack = PB__THREAD_STACK__INIT, *threads = &stack;
        PB_SET(&stack, tid, (uint32_t)writer->tid);
        if (!stack.tid)
            continue;
        struct scratch scratch = {memory, STACKS_BYTES};
        PB_SET(&stack, asleep, is_asleep((pid_t)stack.tid));
        if (slots.peek_stack)
            slots.peek_stack(writer, &stack, &scratch);
        add_native_frames(&stack, &scratch);
        result = drain_rings(timeout_ms);
        if (result < 0)
            break;

        Pb__Stacks stacks = PB__STACKS__INIT;
        stacks.threads = &threads;
        stacks.n_threads = 1;
        Pb__ToCollector message = PB__TO_COLLECTOR__INIT;
        message.body_case = PB__TO_COLLECTOR__BODY_STACKS;
        message.stacks = &stacks;
        link_queue(&message);
        link_flush(0);
    }
    munmap(memory, STACKS_BYTES);
    if (result < 0)
        return result;
    next_stack_ring = 0;
    return 0;
}
