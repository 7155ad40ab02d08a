// The driver's kernel launches.
#include "tests/cudasim/driver/driver.h"

#define USUAL_KERNEL_NS 5000

static CUresult launch(struct sim_call *call, const CUlaunchConfig *config)
{
    const struct sim_description kernel = {
        .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
        .name = call->kernel,
        .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
        .shared_bytes = config->sharedMemBytes,
        .registers = 32,
    };
    if (!kernel.grid[0] || !kernel.block[0]) {
        sim_plan = (struct sim_plan){0};
        return sim_call_exit(call, CUDA_ERROR_INVALID_VALUE);
    }
    return sim_call_exit(call, work_enqueue(call, call->stream, &kernel, USUAL_KERNEL_NS));
}

#define SHAPE_PARAMETERS                                                                                               \
    unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ, unsigned blockDimX, unsigned blockDimY,                   \
        unsigned blockDimZ, unsigned sharedMemBytes, CUstream hStream
#define SHAPE gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes, hStream

// Each launch function comes in two forms, which differ in what the null stream means.
#define DEFINE_LAUNCHES(suffix, meant_stream)                                                                          \
    CUresult cuLaunchKernel##suffix(CUfunction f, SHAPE_PARAMETERS, void **kernelParams, void **extra)                 \
    {                                                                                                                  \
        DRIVER_CALL_ON(cuLaunchKernel##suffix, f, meant_stream(hStream), f, SHAPE, kernelParams, extra);               \
        return launch(&call, &(CUlaunchConfig){SHAPE, NULL, 0});                                                       \
    }                                                                                                                  \
    CUresult cuLaunchCooperativeKernel##suffix(CUfunction f, SHAPE_PARAMETERS, void **kernelParams)                    \
    {                                                                                                                  \
        DRIVER_CALL_ON(cuLaunchCooperativeKernel##suffix, f, meant_stream(hStream), f, SHAPE, kernelParams);           \
        return launch(&call, &(CUlaunchConfig){SHAPE, NULL, 0});                                                       \
    }                                                                                                                  \
    CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *config, CUfunction f, void **kernelParams, void **extra)   \
    {                                                                                                                  \
        DRIVER_CALL_ON(cuLaunchKernelEx##suffix, f, meant_stream(config->hStream), config, f, kernelParams, extra);    \
        return launch(&call, config);                                                                                  \
    }

DEFINE_LAUNCHES(, (CUstream))
DEFINE_LAUNCHES(_ptsz, sim_stream_or_per_thread)
