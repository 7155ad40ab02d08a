// Allocations, copies and memsets. No byte is really stored or moved.
#include "tests/cudasim/driver/driver.h"

#include <pthread.h>
#include <stdlib.h>

#define BYTES_PER_NS 10
#define SHORTEST_COPY_NS 1000

struct allocation {
    uint64_t address, bytes;
    struct allocation *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

static CUpti_ActivityMemoryKind memory_kind(uint64_t address)
{
    if (address >= SIM_DEVICE_MEMORY(0))
        return CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    return address >= SIM_PINNED_MEMORY ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED : CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
}

static CUresult finish_memory_operation(struct sim_call *call, CUpti_ActivityMemoryOperationType operation,
                                        uint64_t address, uint64_t bytes)
{
    if (sim_plan.duration)
        sim_sleep(sim_plan.duration);
    sim_plan = (struct sim_plan){0};
    uint64_t now = sim_now();
    const struct sim_description record = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
                                           .device = sim_current_device,
                                           .operation = operation,
                                           .target_memory = memory_kind(address),
                                           .address = address,
                                           .bytes = bytes,
                                           .start = now,
                                           .end = now};
    sim_run_script(&record, 1, call->correlation);
    return sim_call_exit(call, CUDA_SUCCESS);
}

static uint64_t reserve(uint64_t region, uint64_t bytes)
{
    static uint64_t used;
    struct allocation *allocation = sim_allocate(sizeof *allocation);
    pthread_mutex_lock(&lock);
    uint64_t address = region + used;
    used += (bytes | 511) + 1;
    *allocation = (struct allocation){address, bytes, allocations};
    allocations = allocation;
    pthread_mutex_unlock(&lock);
    return address;
}

// Freeing waits for the whole device, which is what makes it a hidden stall.
static CUresult release(struct sim_call *call, uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct allocation **link = &allocations;
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    struct allocation *allocation = *link;
    if (allocation)
        *link = allocation->next;
    pthread_mutex_unlock(&lock);
    if (!allocation)
        return sim_call_exit(call, CUDA_ERROR_INVALID_VALUE);
    uint64_t bytes = allocation->bytes;
    free(allocation);
    device_wait();
    return finish_memory_operation(call, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE, address, bytes);
}

CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    DRIVER_CALL(cuMemAlloc_v2, dptr, bytesize);
    *dptr = reserve(SIM_DEVICE_MEMORY(sim_current_device), bytesize);
    return finish_memory_operation(&call, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, *dptr, bytesize);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    DRIVER_CALL(cuMemHostAlloc, pp, bytesize, Flags);
    uint64_t address = reserve(SIM_PINNED_MEMORY, bytesize);
    *pp = (void *)address;
    return finish_memory_operation(&call, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, address, bytesize);
}

CUresult cuMemFree_v2(CUdeviceptr dptr)
{
    DRIVER_CALL(cuMemFree_v2, dptr);
    return release(&call, dptr);
}

CUresult cuMemFreeHost(void *p)
{
    DRIVER_CALL(cuMemFreeHost, p);
    return release(&call, (uint64_t)p);
}

static CUresult transfer(struct sim_call *call, CUstream stream, const struct sim_description *work, bool blocks)
{
    blocks &= !sim_plan.script && !stream_resolve(stream)->capture;
    CUresult result = work_enqueue(call, stream, work, SHORTEST_COPY_NS + work->bytes / BYTES_PER_NS);
    if (blocks)
        stream_wait(stream_resolve(stream));
    return sim_call_exit(call, result);
}

static CUresult copy(struct sim_call *call, CUstream stream, CUpti_ActivityMemcpyKind direction, uint64_t target,
                     uint64_t source, size_t bytes, bool blocks)
{
    const struct sim_description work = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                                         .operation = direction,
                                         .source_memory = memory_kind(source),
                                         .target_memory = memory_kind(target),
                                         .bytes = bytes};
    return transfer(call, stream, &work, blocks);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    DRIVER_CALL(cuMemcpyHtoD_v2, dstDevice, srcHost, ByteCount);
    return copy(&call, NULL, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, dstDevice, (uint64_t)srcHost, ByteCount, true);
}

CUresult cuMemcpyDtoH_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    sim_check_sync_caller(__builtin_return_address(0));
    DRIVER_CALL(cuMemcpyDtoH_v2, dstHost, srcDevice, ByteCount);
    return copy(&call, NULL, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, (uint64_t)dstHost, srcDevice, ByteCount, true);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
    DRIVER_CALL(cuMemcpyDtoD_v2, dstDevice, srcDevice, ByteCount);
    return copy(&call, NULL, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, dstDevice, srcDevice, ByteCount, false);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream)
{
    DRIVER_CALL(cuMemcpyHtoDAsync_v2, dstDevice, srcHost, ByteCount, hStream);
    return copy(&call, hStream, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, dstDevice, (uint64_t)srcHost, ByteCount, false);
}

// Despite its name, this returns only when the data has arrived, unless the target is pinned.
CUresult cuMemcpyDtoHAsync_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    DRIVER_CALL(cuMemcpyDtoHAsync_v2, dstHost, srcDevice, ByteCount, hStream);
    bool blocks = memory_kind((uint64_t)dstHost) == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    return copy(&call, hStream, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, (uint64_t)dstHost, srcDevice, ByteCount, blocks);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    DRIVER_CALL(cuMemcpyDtoDAsync_v2, dstDevice, srcDevice, ByteCount, hStream);
    return copy(&call, hStream, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, dstDevice, srcDevice, ByteCount, false);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice, CUcontext srcContext,
                           size_t ByteCount, CUstream hStream)
{
    DRIVER_CALL(cuMemcpyPeerAsync, dstDevice, dstContext, srcDevice, srcContext, ByteCount, hStream);
    const struct sim_description work = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
                                         .operation = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
                                         .source_memory = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                         .target_memory = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                         .target_device = *(const uint32_t *)dstContext,
                                         .bytes = ByteCount};
    return transfer(&call, hStream, &work, false);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    DRIVER_CALL(cuMemsetD8Async, dstDevice, uc, N, hStream);
    const struct sim_description work = {
        .kind = CUPTI_ACTIVITY_KIND_MEMSET, .operation = uc, .target_memory = memory_kind(dstDevice), .bytes = N};
    return transfer(&call, hStream, &work, false);
}
