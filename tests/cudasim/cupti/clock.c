// CUPTI's clock: CLOCK_REALTIME, or whatever a tool's timestamp callback counts.
#include "tests/cudasim/cupti/internal.h"

#include <time.h>

#define CALIBRATION_NS 2000000

static int64_t realtime_offset;
static struct {
    CUpti_TimestampCallbackFunc read;
    uint64_t time, ticks;
    double ticks_per_ns;
} foreign;

static uint64_t read_realtime(void)
{
    struct timespec real;
    clock_gettime(CLOCK_REALTIME, &real);
    return real.tv_sec * 1000000000ULL + real.tv_nsec;
}

__attribute__((constructor)) static void find_realtime_offset(void)
{
    struct sim_moment now = sim_moment_on(read_realtime);
    realtime_offset = now.other - now.time;
}

uint64_t clock_convert(uint64_t time)
{
    if (foreign.read)
        return foreign.ticks + (int64_t)((double)(int64_t)(time - foreign.time) * foreign.ticks_per_ns);
    return time + realtime_offset + (time >= sim_clock_stepped_at ? SIM_SWITCH(CLOCK_STEP_NS) : 0);
}

void clock_reset(void)
{
    foreign.read = NULL;
}

CUPTI_FUNCTION(cuptiGetTimestamp, (uint64_t * timestamp))
{
    CHECK_CALL();
    *timestamp = clock_convert(sim_now());
    return CUPTI_SUCCESS;
}

CUPTI_FUNCTION(cuptiActivityRegisterTimestampCallback, (CUpti_TimestampCallbackFunc funcTimestamp))
{
    REQUIRE_START();
    if (!funcTimestamp)
        return CUPTI_ERROR_INVALID_PARAMETER;
    struct sim_moment start = sim_moment_on(funcTimestamp);
    sim_sleep(CALIBRATION_NS);
    pthread_mutex_lock(&cupti_lock);
    foreign.ticks_per_ns = sim_rate_since(start, funcTimestamp) * (1 + (double)SIM_SWITCH(CALLBACK_DRIFT_PPM) / 1e6);
    foreign.time = start.time;
    foreign.ticks = start.other;
    foreign.read = funcTimestamp;
    pthread_mutex_unlock(&cupti_lock);
    return CUPTI_SUCCESS;
}
