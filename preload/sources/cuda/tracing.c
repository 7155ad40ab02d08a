#include "preload/sources/cuda/tracing.h"

#include <inttypes.h>

#include "preload/recorder/recorder.h"
#include "preload/recorder/slots.h"
#include "preload/sources/cuda/activity.h"
#include "preload/sources/cuda/buffers.h"
#include "preload/sources/cuda/callbacks.h"
#include "preload/sources/cuda/coverage.h"
#include "preload/sources/cuda/device_name.h"
#include "preload/sources/cuda/graphs.h"
#include "preload/sources/cuda/library.h"
#include "preload/sources/cuda/other_tool.h"
#include "preload/sources/cuda/status.h"

/* Forced-out work never gets its times, so a flush is forced only after this long without a record: soon if the job has
 * stopped launching too, and late if it may merely be keeping the GPU busy. Each time that the job then goes on, as one
 * with very long steps does, both times double. */
#define STALL_NS (4 * NS_PER_S)
#define BUSY_STALL_NS (20 * NS_PER_S)

enum {
    DRAIN_ATTEMPTS = 20,
    DRAIN_PAUSE_NS = 10000000,
    MAX_DOUBLINGS = 4
};

/* The first is the one that tracing cannot do without. */
static const uint32_t activity_kinds[] = {ACTIVITY_KERNEL, ACTIVITY_MEMCPY, ACTIVITY_PEER_COPY, ACTIVITY_MEMSET,
                                          ACTIVITY_MEMORY};
enum {
    ACTIVITY_KIND_COUNT = sizeof activity_kinds / sizeof *activity_kinds
};

static struct {
    uint64_t launches, launch_ns; /* the count at the last flush, and when it last changed */
    uint64_t waiting_since_ns;    /* since when CUPTI has had something to deliver */
    bool is_forced;               /* nothing has been launched since a forced flush */
    unsigned doublings;
    uint64_t finished_when_forced;
    uint64_t unfinished_reported;
    uint64_t launches_counted_lost;
    uint64_t unanswered_ns; /* when launches were last found to have no records */
} watch;

/* How far the records are known to be complete. */
static struct {
    uint64_t flush_ns, launches; /* as the latest flush began */
    uint64_t answered_ns;        /* when a flush last began after which no launch lacked an answer */
    uint64_t noted_launches, noted_delivery_ns;
    bool noted_none_held;
} horizon;

static enum start_result fail(int result, const char *function)
{
    const char *name = NULL;
    if (!cupti.result_name || cupti.result_name(result, &name) != RESULT_OK || !name)
        name = "unknown";
    const char *fix = "run prof doctor";
    if (result == RESULT_NOT_INITIALIZED || result == RESULT_UNKNOWN)
        fix = "the NVIDIA driver may be older than this CUPTI, so update it";
    else if (result == RESULT_NO_PRIVILEGE)
        fix = "the driver lets only administrators profile, so set its option NVreg_RestrictProfilingToAdminUsers=0";
    cuda_status_alarm("CUPTI could not start (error %d, %s, from %s): %s", result, name, function, fix);
    return START_FAILED;
}

static void disable_activities(void)
{
    for (size_t i = 0; i < ACTIVITY_KIND_COUNT; i++)
        cupti.disable_activity(activity_kinds[i]);
}

static enum start_result enable_everything(void)
{
    activity_follow_clock();
    other_tool_loses_buffers();
    int result = cupti.register_buffers(buffers_lend, buffers_take_back);
    if (result != RESULT_OK)
        return fail(result, "cuptiActivityRegisterCallbacks");
    /* First, so that no graph's work is traced whose launch has gone unseen. */
    int callbacks_result = callbacks_enable();
    result = cupti.enable_activity(activity_kinds[0]);
    if (result != RESULT_OK)
        return fail(result, "cuptiActivityEnable");
    for (size_t i = 1; i < ACTIVITY_KIND_COUNT; i++) {
        result = cupti.enable_activity(activity_kinds[i]);
        if (result != RESULT_OK)
            cuda_status_problem("CUPTI refused some records of copies or memory (kind %u, error %d)", activity_kinds[i],
                                result);
    }
    callbacks_heed();
    if (callbacks_result != RESULT_OK)
        cuda_status_problem("CUPTI refused to report launches (error %d), so kernels are not tied to code",
                            callbacks_result);
    return START_DONE;
}

enum start_result tracing_start(bool is_with_driver)
{
    if (cupti_has_failed || !cupti_open())
        return START_FAILED;
    int result = callbacks_subscribe();
    if (result != RESULT_OK)
        return result == RESULT_ALREADY_SUBSCRIBED ? START_TAKEN : fail(result, "cuptiSubscribe");

    if (slots.prepare_native_stacks)
        slots.prepare_native_stacks();
    graphs_begin_period(!is_with_driver && cupti.version < FIRST_VERSION_WITH_SOUND_GRAPH_CORRELATIONS);
    if (enable_everything() != START_DONE) {
        callbacks_disable();
        callbacks_unsubscribe();
        return START_FAILED;
    }
    activity_progress.launches_answered = watch.launches = launches_begun;
    watch.waiting_since_ns = watch.launch_ns = horizon.answered_ns = monotonic_ns();
    watch.unanswered_ns = 0;
    horizon.noted_launches = watch.launches;
    horizon.noted_delivery_ns = activity_progress.delivery_ns;
    horizon.noted_none_held = true;
    cuda_status_idle("the job started CUDA, but has run nothing on the GPU");
    return START_DONE;
}

static void flush(uint32_t flag)
{
    if (cupti_has_failed)
        return;
    activity_follow_clock();
    buffers_expect_flush();
    horizon.flush_ns = monotonic_ns();
    horizon.launches = launch_last_queued;
    activity_is_forced = flag == FLUSH_FORCED;
    int result = cupti.flush(flag);
    activity_is_forced = false;

    /* CUPTI 12.1 has no callback with which to announce its end, and another tool may finalise it unseen. */
    if ((result == RESULT_NOT_INITIALIZED || result == RESULT_INVALID_OPERATION) &&
        !atomic_exchange(&cupti_has_failed, true)) {
        callbacks_ignore();
        coverage_stops();
        cuda_status_alarm("CUPTI shut itself down, or another tool ended it (error %d from a flush)", result);
    }

    size_t dropped = 0;
    if (!cupti_has_failed && cupti.dropped_records && cupti.dropped_records(NULL, 0, &dropped) == RESULT_OK && dropped)
        activity_count_dropped(dropped);
}

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* How many launches up to `last_queued` began after CUPTI last said anything. */
static uint64_t unanswered_launches(uint64_t last_queued)
{
    uint64_t settled = larger(activity_progress.launches_answered, watch.launches_counted_lost);
    return last_queued > settled ? last_queued - settled : 0;
}

static void count_unanswered(uint64_t last_queued)
{
    uint64_t count = unanswered_launches(last_queued);
    if (!count)
        return;
    recorder_count_loss(LOSS_GPU_UNDELIVERED, count);
    watch.launches_counted_lost = last_queued;
    watch.unanswered_ns = monotonic_ns();
    coverage_stops();
    if (!cupti_has_failed)
        cuda_status_problem("kernels were launched, but CUPTI gave no records of them: another profiler in the job has "
                            "probably taken its buffers, so run without that one");
}

static void force_flush(void)
{
    uint64_t last_queued = launch_last_queued;
    flush(FLUSH_FORCED);
    buffers_write_off();
    count_unanswered(last_queued);
    watch.is_forced = true;
    watch.finished_when_forced = activity_progress.finished;
    watch.waiting_since_ns = monotonic_ns();
}

static bool is_waiting_for_records(void)
{
    return buffers_are_out() || unanswered_launches(launch_last_queued);
}

/* Then a forced flush would spoil that tool's records, and bring libprof none. */
static bool records_go_elsewhere(void)
{
    return watch.unanswered_ns > activity_progress.delivery_ns && !buffers_are_out();
}

static bool has_stalled(void)
{
    uint64_t launches = launches_begun;
    uint64_t last_delivery_ns = activity_progress.delivery_ns;
    uint64_t now = monotonic_ns();
    if (launches != watch.launches) {
        watch.launches = launches;
        watch.launch_ns = now;
        watch.is_forced = false;
    }
    if (!is_waiting_for_records()) {
        watch.waiting_since_ns = now;
        return false;
    }
    uint64_t silence = (now - larger(watch.waiting_since_ns, last_delivery_ns)) >> watch.doublings;
    return (!watch.is_forced || buffers_are_out()) &&
           (silence >= BUSY_STALL_NS || (silence >= STALL_NS && now - watch.launch_ns >= STALL_NS));
}

/* Once the job goes on, what was forced out is no hang, but work whose times are missing. */
static void report_forced_gap(void)
{
    uint64_t unfinished = activity_progress.unfinished;
    if (unfinished == watch.unfinished_reported || activity_progress.finished == watch.finished_when_forced)
        return;
    watch.unfinished_reported = unfinished;
    watch.doublings += watch.doublings < MAX_DOUBLINGS;
    cuda_status_problem("operations that were still running after a stall of some seconds were collected without their "
                        "times (%" PRIu64 " so far)",
                        unfinished);
}

/* A launch without a record holds the horizon back like a buffer: its record may be late, or have gone elsewhere. */
static void note_horizon(void)
{
    uint64_t held_ns = buffers_held_since(), delivery_ns = activity_progress.delivery_ns;
    if (!unanswered_launches(horizon.launches))
        horizon.answered_ns = horizon.flush_ns;
    uint64_t until_ns = held_ns < horizon.answered_ns ? held_ns : horizon.answered_ns;
    bool is_none_held = until_ns == horizon.flush_ns && held_ns == UINT64_MAX;
    bool is_news = !is_none_held || !horizon.noted_none_held || horizon.launches > horizon.noted_launches ||
                   delivery_ns != horizon.noted_delivery_ns;
    if (!is_news || cupti_has_failed || records_go_elsewhere())
        return;
    coverage_is_complete_until(until_ns);
    horizon.noted_launches = horizon.launches;
    horizon.noted_delivery_ns = delivery_ns;
    horizon.noted_none_held = is_none_held;
}

bool tracing_flush(void)
{
    flush(FLUSH_FINISHED);
    if (records_go_elsewhere())
        count_unanswered(launch_last_queued);
    else if (has_stalled() || buffers_are_over_budget())
        force_flush();
    if (coverage_has_stopped() && !cupti_has_failed && activity_progress.delivery_ns > watch.unanswered_ns)
        coverage_resumes();
    note_horizon();
    report_forced_gap();
    device_name_report();
    if (launch_last_queued)
        cuda_status_idle("kernels were launched, but no record of them has arrived");

    if (activity_progress.times_have_gone_bad)
        cuda_status_alarm("CUPTI began to give bad timestamps, as it can on long runs, so GPU tracing was turned off: "
                          "a newer CUPTI may help");
    return !activity_progress.times_have_gone_bad && !cupti_has_failed;
}

/* libprof never synchronises the GPU, but gives the work in flight a moment to finish. */
static void collect_everything(void)
{
    flush(FLUSH_FINISHED);
    for (int i = 0; i < DRAIN_ATTEMPTS && buffers_are_out() && !cupti_has_failed; i++) {
        nanosleep(&(struct timespec){.tv_nsec = DRAIN_PAUSE_NS}, NULL);
        flush(FLUSH_FINISHED);
    }
    force_flush();
    /* There is no later note, so this one must not wait for a buffer that came back on another thread. */
    coverage_follows_all_records();
    buffers_forget_returned();
    note_horizon();
    watch.unfinished_reported = activity_progress.unfinished;
}

void tracing_finish(void)
{
    callbacks_ignore();
    collect_everything();
}

void tracing_stop(bool other_tool_has_begun)
{
    if (cupti_has_failed) {
        count_unanswered(launch_last_queued);
        return;
    }
    callbacks_disable();
    if (!other_tool_has_begun) {
        disable_activities();
        collect_everything();
    }
    graphs_are_doubted = false;
    callbacks_unsubscribe();
}
