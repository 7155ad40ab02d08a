// Streams on a virtual timeline. Work gets its start and end as soon as they can be known, usually at once and in
// the future; it is done when the real clock passes that end. So the host runs ahead and no thread plays the GPU.
#include "tests/cudasim/driver/driver.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LAUNCH_LATENCY_NS 3000
#define POLL_NS 200000
#define SLOW_POLL_NS 5000000
#define FIRST_DEFAULT_STREAM 7
#define FIRST_CREATED_STREAM (FIRST_DEFAULT_STREAM + SIM_MAX_DEVICES)

_Atomic unsigned sim_threads_in_sync;

// Guards the streams' queues. Never held while the tracer is called.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t meeting_began = PTHREAD_COND_INITIALIZER;
static struct CUstream_st *_Atomic streams;
static unsigned open_meetings;

uint64_t sim_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

// The closest of several readings, since the thread can lose the processor, or miss the cache, in the middle of one.
struct sim_moment sim_moment_on(uint64_t (*read_other)(void))
{
    struct sim_moment best = {0};
    uint64_t closest = SIM_NEVER;
    for (int attempt = 0; attempt < 16; attempt++) {
        uint64_t before = sim_now(), other = read_other(), gap = sim_now() - before;
        if (gap < closest) {
            closest = gap;
            best = (struct sim_moment){before + gap / 2, other};
        }
    }
    return best;
}

double sim_rate_since(struct sim_moment since, uint64_t (*read_other)(void))
{
    struct sim_moment now = sim_moment_on(read_other);
    return (double)(now.other - since.other) / (double)(now.time - since.time);
}

void sim_sleep(uint64_t duration)
{
    struct timespec left = {duration / 1000000000, duration % 1000000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void sim_start_thread(void *(*body)(void *))
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, body, NULL) != 0)
        sim_violation("cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

struct sim_work *sim_work_new(const struct sim_description *description)
{
    struct sim_work *work = malloc(sizeof *work);
    if (!work)
        sim_violation("out of memory");
    *work = (struct sim_work){.is = *description, .references = 1};
    return work;
}

struct sim_work *sim_work_hold(struct sim_work *work)
{
    if (work)
        work->references++;
    return work;
}

void sim_work_release(struct sim_work *work)
{
    if (!work || --work->references > 0)
        return;
    free(work->meetings);
    free(work);
}

void work_set_meetings(struct sim_work *work, const struct sim_meeting *meetings, size_t count)
{
    if (!count)
        return;
    work->meetings = memcpy(sim_allocate(count * sizeof *meetings), meetings, count * sizeof *meetings);
    work->meeting_count = count;
}

bool sim_work_is_done(const struct sim_work *work, uint64_t now)
{
    return work->scheduled && work->is.end <= now;
}

CUstream sim_stream_new(uint32_t id)
{
    static _Atomic uint32_t next_id = FIRST_CREATED_STREAM;
    CUstream stream = sim_allocate(sizeof *stream);
    stream->id = id ? id : next_id++;
    stream->device = sim_current_device;
    stream->next = streams;
    while (!atomic_compare_exchange_weak(&streams, &stream->next, stream))
        continue;
    return stream;
}

CUstream sim_stream_or_per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

CUstream stream_resolve(CUstream handle)
{
    static struct CUstream_st *_Atomic defaults[SIM_MAX_DEVICES];
    static _Thread_local CUstream per_thread[SIM_MAX_DEVICES];
    uint32_t device = sim_current_device;
    if (handle == CU_STREAM_PER_THREAD) {
        if (!per_thread[device])
            per_thread[device] = sim_stream_new(0);
        return per_thread[device];
    }
    if (handle && handle != CU_STREAM_LEGACY)
        return handle;
    if (!defaults[device]) {
        pthread_mutex_lock(&lock);
        if (!defaults[device])
            defaults[device] = sim_stream_new(FIRST_DEFAULT_STREAM + device);
        pthread_mutex_unlock(&lock);
    }
    return defaults[device];
}

uint32_t sim_stream_id(CUstream stream)
{
    return stream_resolve(stream)->id;
}

CUgraph sim_stream_capture(CUstream stream)
{
    return stream_resolve(stream)->capture;
}

void stream_leave_capture(CUgraph graph)
{
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->capture == graph)
            stream->capture = NULL;
}

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

// When the last rank starts this collective, or SIM_NEVER while one has not said.
static uint64_t meet(const struct sim_meeting *meeting, uint64_t start)
{
    const struct sim_venue *venue = meeting->venue;
    struct sim_arrival *arrivals = venue->arrivals + meeting->number % SIM_MEETING_SLOTS * venue->ranks;
    arrivals[venue->rank].start = start;
    arrivals[venue->rank].number = meeting->number;
    for (uint32_t rank = 0; rank < venue->ranks; rank++) {
        if (arrivals[rank].number != meeting->number)
            return SIM_NEVER;
        start = later(start, arrivals[rank].start);
    }
    return start;
}

static bool schedule(CUstream stream, struct sim_work *work)
{
    if (!work->started) {
        if (work->after && !work->after->scheduled)
            return false;
        work->is.start = later(later(work->submitted, stream->free_at), work->after ? work->after->is.end : 0);
        atomic_store_explicit(&work->started, true, memory_order_release);
        sim_work_release(work->after);
        work->after = NULL;
    }
    uint64_t running_from = work->is.start;
    for (size_t i = 0; i < work->meeting_count; i++)
        running_from = later(running_from, meet(&work->meetings[i], work->is.start));
    if (running_from == SIM_NEVER || work->duration == SIM_NEVER)
        return false;
    if (work->meeting_count)
        open_meetings--;
    stream->free_at = work->is.end = running_from + work->duration;
    atomic_store_explicit(&work->scheduled, true, memory_order_release);
    return true;
}

static bool schedule_stream(CUstream stream)
{
    bool moved = false;
    while (stream->first && schedule(stream, stream->first)) {
        struct sim_work *work = stream->first;
        stream->first = work->next;
        sim_work_release(work);
        moved = true;
    }
    return moved;
}

// Only another process can unblock a stream later, by arriving at a collective, so only that needs watching.
static void *watch_meetings(void *unused)
{
    for (uint64_t pause = POLL_NS;; sim_sleep(pause)) {
        pause = pause < SLOW_POLL_NS ? pause + pause / 16 : pause;
        pthread_mutex_lock(&lock);
        for (; !open_meetings; pause = POLL_NS)
            pthread_cond_wait(&meeting_began, &lock);
        for (bool moved = true; moved;) {
            moved = false;
            for (CUstream stream = streams; stream; stream = stream->next)
                moved |= schedule_stream(stream);
            pause = moved ? POLL_NS : pause;
        }
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void start_watching(void)
{
    sim_start_thread(watch_meetings);
}

void work_report(struct sim_work *work)
{
    const struct sim_tracer *tracer = sim_tracer;
    if (tracer && work->is.kind != CUPTI_ACTIVITY_KIND_INVALID && !work->untraced)
        tracer->work(work);
}

void stream_submit(CUstream stream, struct sim_work *work, struct sim_work *after)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    work->is.device = stream->device;
    work->is.stream = stream->id;
    work->after = sim_work_hold(after);
    work_report(work);
    work->submitted = sim_now() + (work->is.kind == CUPTI_ACTIVITY_KIND_INVALID ? 0 : LAUNCH_LATENCY_NS);

    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < work->meeting_count; i++)
        work->meetings[i].number = ++work->meetings[i].venue->meetings;
    if (work->meeting_count) {
        open_meetings++;
        pthread_once(&watching, start_watching);
        pthread_cond_signal(&meeting_began);
    }
    if (stream->first) {
        stream->last = stream->last->next = work;
    } else {
        stream->first = stream->last = work;
        schedule_stream(stream);
    }
    pthread_mutex_unlock(&lock);
}

void work_wait(const struct sim_work *work)
{
    sim_threads_in_sync++;
    for (uint64_t pause = POLL_NS; !work->scheduled; pause += pause < SLOW_POLL_NS ? pause / 16 : 0)
        sim_sleep(pause);
    uint64_t now = sim_now();
    if (work->is.end > now)
        sim_sleep(work->is.end - now);
    sim_threads_in_sync--;
}

void stream_admit(CUstream stream, struct sim_work *work)
{
    const int64_t depth = SIM_SWITCH(QUEUE_DEPTH);
    if (depth <= 0)
        return;
    struct sim_work *leaving = NULL;
    pthread_mutex_lock(&lock);
    *(stream->oldest_launch ? &stream->newest_launch->next_launch : &stream->oldest_launch) = sim_work_hold(work);
    stream->newest_launch = work;
    if (stream->launch_count < depth) {
        stream->launch_count++;
    } else {
        leaving = stream->oldest_launch;
        stream->oldest_launch = leaving->next_launch;
    }
    pthread_mutex_unlock(&lock);
    if (leaving && !sim_work_is_done(leaving, sim_now()))
        work_wait(leaving);
    sim_work_release(leaving);
}

bool stream_is_idle(CUstream stream)
{
    pthread_mutex_lock(&lock);
    bool is_idle = !stream->first && stream->free_at <= sim_now();
    pthread_mutex_unlock(&lock);
    return is_idle;
}

void stream_wait(CUstream stream)
{
    struct sim_work *marker = sim_work_new(&(struct sim_description){0});
    stream_submit(stream, sim_work_hold(marker), NULL);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyser cannot follow a reference count
    work_wait(marker);
    sim_work_release(marker);
}

void device_wait(void)
{
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->device == sim_current_device)
            stream_wait(stream);
}

void sim_run_script(const struct sim_description *script, size_t length, uint32_t correlation)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyser cannot follow a reference count
    for (size_t i = 0; i < length; i++) {
        struct sim_work *work = sim_work_new(&script[i]);
        work->is.correlation = correlation;
        work->started = work->scheduled = true;
        work_report(work);
        sim_work_release(work);
    }
}

CUresult work_enqueue(const struct sim_call *call, CUstream handle, const struct sim_description *description,
                      uint64_t usual_duration)
{
    const struct sim_plan plan = sim_plan;
    sim_plan = (struct sim_plan){0};
    if (plan.script) {
        sim_run_script(plan.script, plan.script_length, call->correlation);
        return CUDA_SUCCESS;
    }
    if (sim_switches[SIM_LAUNCH_US])
        sim_sleep(1000 * (uint64_t)sim_switches[SIM_LAUNCH_US]);
    CUstream stream = stream_resolve(handle);
    struct sim_work *work = sim_work_new(description);
    work->is.correlation = call->correlation;
    work->duration = plan.duration ? plan.duration : usual_duration;
    work_set_meetings(work, plan.meetings, plan.meeting_count);
    if (stream->capture) {
        graph_add(stream, work, 0);
    } else {
        stream_admit(stream, work);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyser cannot follow a reference count
        stream_submit(stream, work, NULL);
    }
    return CUDA_SUCCESS;
}
