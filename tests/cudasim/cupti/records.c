// Activity records, in the newest struct that this build's headers have for each kind.
#include "tests/cudasim/cupti/internal.h"

#include <string.h>
#include <unistd.h>

#if CUDA_VERSION >= 13000
typedef CUpti_ActivityKernel10 kernel_record;
#else
typedef CUpti_ActivityKernel9 kernel_record;
#endif
#if CUDA_VERSION >= 12080
typedef CUpti_ActivityMemcpy6 copy_record;
typedef CUpti_ActivityMemory4 memory_record;
typedef CUpti_ActivityDevice5 device_record;
#else
typedef CUpti_ActivityMemcpy5 copy_record;
typedef CUpti_ActivityMemory3 memory_record;
typedef CUpti_ActivityDevice4 device_record;
#endif

size_t record_size(CUpti_ActivityKind kind)
{
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return sizeof(kernel_record);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        return sizeof(copy_record);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return sizeof(CUpti_ActivityMemcpyPtoP4);
    case CUPTI_ACTIVITY_KIND_MEMSET:
        return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        return sizeof(memory_record);
    case CUPTI_ACTIVITY_KIND_DEVICE:
        return sizeof(device_record);
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
        return sizeof(CUpti_ActivityAPI);
    default:
        return 0;
    }
}

#define STREAM_WORK_FIELDS(work)                                                                                       \
    .kind = (work)->kind, .start = (work)->start, .end = (work)->end, .deviceId = (work)->device,                      \
    .contextId = (work)->device + 1, .streamId = (work)->stream, .correlationId = (work)->correlation,                 \
    .graphId = (work)->graph, .graphNodeId = (uint64_t)(work)->graph << 32 | (work)->graph_node
#define COPY_FIELDS(work)                                                                                              \
    STREAM_WORK_FIELDS(work), .copyKind = (work)->operation, .srcKind = (work)->source_memory,                         \
                              .dstKind = (work)->target_memory, .bytes = (work)->bytes

void record_write(void *record, const struct sim_description *work)
{
    switch (work->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        *(kernel_record *)record = (kernel_record){STREAM_WORK_FIELDS(work),
                                                   .name = work->name,
                                                   .registersPerThread = work->registers,
                                                   .gridX = work->grid[0],
                                                   .gridY = work->grid[1],
                                                   .gridZ = work->grid[2],
                                                   .blockX = work->block[0],
                                                   .blockY = work->block[1],
                                                   .blockZ = work->block[2],
                                                   .dynamicSharedMemory = work->shared_bytes};
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        *(copy_record *)record = (copy_record){COPY_FIELDS(work)};
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        *(CUpti_ActivityMemcpyPtoP4 *)record = (CUpti_ActivityMemcpyPtoP4){
            COPY_FIELDS(work), .srcDeviceId = work->device, .srcContextId = work->device + 1,
            .dstDeviceId = work->target_device, .dstContextId = work->target_device + 1};
        break;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        *(CUpti_ActivityMemset4 *)record =
            (CUpti_ActivityMemset4){STREAM_WORK_FIELDS(work), .value = work->operation, .bytes = work->bytes,
                                    .memoryKind = work->target_memory};
        break;
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        *(memory_record *)record = (memory_record){.kind = work->kind,
                                                   .memoryOperationType = work->operation,
                                                   .memoryKind = work->target_memory,
                                                   .correlationId = work->correlation,
                                                   .address = work->address,
                                                   .bytes = work->bytes,
                                                   .timestamp = work->end,
                                                   .processId = getpid(),
                                                   .deviceId = work->device,
                                                   .contextId = work->device + 1,
                                                   .streamId = CUPTI_INVALID_STREAM_ID};
        break;
    case CUPTI_ACTIVITY_KIND_DEVICE:
        *(device_record *)record = (device_record){.kind = work->kind,
                                                   .id = work->device,
                                                   .name = "Simulated GPU",
                                                   .globalMemorySize = 80ULL << 30,
                                                   .numMultiprocessors = 132,
                                                   .computeCapabilityMajor = 9,
                                                   .uuid = {{'s', 'i', 'm', (char)work->device}}};
        break;
    default:
        *(CUpti_ActivityAPI *)record = (CUpti_ActivityAPI){.kind = work->kind,
                                                           .cbid = work->operation,
                                                           .start = work->start,
                                                           .end = work->end,
                                                           .processId = getpid(),
                                                           .threadId = (uint32_t)work->address,
                                                           .correlationId = work->correlation};
    }
}

CUPTI_FUNCTION(cuptiActivityGetNextRecord, (uint8_t * buffer, size_t validBufferSizeBytes, CUpti_Activity **record))
{
    CHECK_CALL();
    if (!buffer || !record)
        return CUPTI_ERROR_INVALID_PARAMETER;
    size_t offset = *record ? (uint8_t *)*record - buffer + record_size((*record)->kind) : 0;
    if (offset + sizeof(CUpti_Activity) > validBufferSizeBytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    CUpti_Activity *next = (CUpti_Activity *)(buffer + offset);
    if (!record_size(next->kind))
        return CUDA_VERSION < 12040 ? CUPTI_ERROR_UNKNOWN : CUPTI_ERROR_INVALID_KIND;
    if (offset + record_size(next->kind) > validBufferSizeBytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = next;
    return CUPTI_SUCCESS;
}
