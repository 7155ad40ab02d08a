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

// The closest of several readings, since the thread can lose the processor between two of them.
__attribute__((constructor)) static void find_realtime_offset(void)
{
    uint64_t closest = SIM_NEVER;
    for (int attempt = 0; attempt < 16; attempt++) {
        struct timespec real;
        uint64_t before = sim_now();
        clock_gettime(CLOCK_REALTIME, &real);
        uint64_t gap = sim_now() - before;
        if (gap < closest) {
            closest = gap;
            realtime_offset = real.tv_sec * 1000000000LL + real.tv_nsec - (before + gap / 2);
        }
    }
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
    uint64_t time = sim_now(), ticks = funcTimestamp();
    sim_sleep(CALIBRATION_NS);
    pthread_mutex_lock(&cupti_lock);
    foreign.ticks_per_ns = (double)(funcTimestamp() - ticks) / (double)(sim_now() - time);
    foreign.time = time;
    foreign.ticks = ticks;
    foreign.read = funcTimestamp;
    pthread_mutex_unlock(&cupti_lock);
    return CUPTI_SUCCESS;
}
