// Uses CUPTI the way torch.profiler's Kineto does, through ordinary versioned imports that a preload can interpose.
#include "tests/cudasim/sim.h"

#include <stdlib.h>
#include <string.h>
#include <x86intrin.h>

#define BUFFER_BYTES (1 << 20)

static const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                                           CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_RUNTIME,
                                           CUPTI_ACTIVITY_KIND_DRIVER};
static CUpti_SubscriberHandle subscriber;
static bool is_tracing;
static atomic_int kernels;
static double ticks_per_ns;

// The first kernels of the profile. cudasim.py mirrors this.
struct kineto_kernel {
    const char *name;
    uint64_t duration;
} kineto_kernels[1 << 16];

// Never reused, and told apart by address from the buffers of whoever had CUPTI before.
static uint8_t *own_buffers[4096];
static size_t own_buffer_count;

static void request(uint8_t **buffer, size_t *size, size_t *most_records)
{
    if (own_buffer_count == sizeof own_buffers / sizeof *own_buffers)
        sim_violation("the Kineto-like client ran out of buffers");
    *buffer = own_buffers[own_buffer_count++] = sim_allocate(BUFFER_BYTES);
    *size = BUFFER_BYTES;
    *most_records = 0;
}

static void keep(const CUpti_ActivityKernel9 *kernel)
{
    size_t index = kernels++;
    if (index < sizeof kineto_kernels / sizeof *kineto_kernels)
        kineto_kernels[index] =
            (struct kineto_kernel){kernel->name, (double)(kernel->end - kernel->start) / ticks_per_ns};
}

static void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid)
{
    (void)context, (void)stream, (void)size;
    for (size_t i = 0; i < own_buffer_count; i++) {
        if (own_buffers[i] != buffer)
            continue;
        for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS;)
            if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
                keep((const CUpti_ActivityKernel9 *)record);
        free(buffer);
        own_buffers[i] = NULL;
        return;
    }
}

static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *details)
{
    (void)data, (void)domain, (void)id, (void)details;
}

static uint64_t read_ticks(void)
{
    return __rdtsc();
}

// Returns CUPTI's first error, after which the profile stays CPU-only.
int kineto_start(bool subscribes)
{
    CUptiResult result = subscribes && !subscriber ? cuptiSubscribe(&subscriber, ignore, NULL) : CUPTI_SUCCESS;
    kernels = 0;
    memset(kineto_kernels, 0, sizeof kineto_kernels);
    struct sim_moment start = sim_moment_on(read_ticks);
    if (result == CUPTI_SUCCESS)
        result = cuptiActivityRegisterTimestampCallback(read_ticks);
    ticks_per_ns = sim_rate_since(start, read_ticks); // that call takes milliseconds
    if (result == CUPTI_SUCCESS)
        result = cuptiActivityRegisterCallbacks(request, complete);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds && result == CUPTI_SUCCESS; i++)
        result = cuptiActivityEnable(kinds[i]);
    is_tracing = result == CUPTI_SUCCESS;
    return result;
}

// Returns how many kernels the profile got. The subscription and the clock stay unless CUPTI is torn down.
int kineto_stop(bool tears_down)
{
    if (!is_tracing)
        return 0;
    is_tracing = false;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        cuptiActivityDisable(kinds[i]);
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    if (tears_down) {
        cuptiFinalize();
        subscriber = NULL;
    }
    return kernels;
}
