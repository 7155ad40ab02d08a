// A collective as NCCL shows it to a profiler: an NVTX range with a payload, and a kernel that waits for its peers.
#include "tests/cudasim/sim.h"

#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SCHEMA_COMM_INIT_RANK 0
#define KERNEL(length, name) "_Z" #length "ncclDevKernel_" name "24ncclDevKernelArgsStorageILm4096EE"

static const struct operation {
    const char *name, *kernel;
    uint32_t schema, extra_fields; // the 32-bit fields after the size: a reduction, a root or a peer
} operations[] = {
    {"ncclAllGather", KERNEL(31, "AllGather_RING_LL"), 4, 0},
    {"ncclAllReduce", KERNEL(39, "AllReduce_Sum_f32_RING_LL"), 5, 1},
    {"ncclBroadcast", KERNEL(31, "Broadcast_RING_LL"), 6, 1},
    {"ncclReduceScatter", KERNEL(43, "ReduceScatter_Sum_f32_RING_LL"), 7, 1},
    {"ncclReduce", KERNEL(36, "Reduce_Sum_f32_RING_LL"), 8, 2},
    {"ncclSend", KERNEL(22, "SendRecv"), 9, 1},
    {"ncclRecv", KERNEL(22, "SendRecv"), 10, 1},
};
#define OPERATION_COUNT (sizeof operations / sizeof *operations)

struct communicator {
    struct sim_arrival (*slots)[SIM_MAX_RANKS];
    uint64_t hash, launched;
    uint32_t rank, ranks;
    bool has_old_payloads;
    nvtxDomainHandle_t domain;
    nvtxStringHandle_t labels[OPERATION_COUNT];
};

static void push(nvtxDomainHandle_t domain, nvtxStringHandle_t label, uint32_t schema, const void *payload, size_t size)
{
    const nvtxPayloadData_t entries[] = {{NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + schema, size, payload}};
    const nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                              .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                              .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                              .message.registered = label,
                                              .payloadType = NVTX_PAYLOAD_TYPE_EXT,
                                              .reserved0 = 1,
                                              .payload.ullValue = (uintptr_t)entries};
    nvtxDomainRangePushEx(domain, &attributes);
}

// The old payloads are the new ones without the hash in front.
static size_t skipped_bytes(const struct communicator *communicator)
{
    return communicator->has_old_payloads ? sizeof communicator->hash : 0;
}

struct communicator *nccl_join(const char *path, uint32_t rank, uint32_t ranks, uint64_t hash, bool has_old_payloads)
{
    const size_t size = sizeof(struct sim_arrival[SIM_MEETING_SLOTS][SIM_MAX_RANKS]);
    if (rank >= ranks || ranks > SIM_MAX_RANKS)
        sim_violation("there is no rank %u of %u", rank, ranks);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, size) != 0)
        sim_violation("cannot create %s: %m", path);
    void *slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (slots == MAP_FAILED)
        sim_violation("cannot map %s: %m", path);
    close(file);

    struct communicator *communicator = sim_allocate(sizeof *communicator);
    *communicator =
        (struct communicator){slots, hash, 0, rank, ranks, has_old_payloads, nvtxDomainCreateA("NCCL"), {0}};
    for (size_t i = 0; i < OPERATION_COUNT; i++)
        communicator->labels[i] = nvtxDomainRegisterStringA(communicator->domain, operations[i].name);

    const struct {
        uint64_t hash;
        int32_t ranks, rank, device;
    } created = {hash, ranks, rank, sim_current_device};
    const int32_t created_of_old[] = {rank, ranks, sim_current_device};
    push(communicator->domain, nvtxDomainRegisterStringA(communicator->domain, "ncclCommInitRank"),
         SCHEMA_COMM_INIT_RANK, has_old_payloads ? (const void *)created_of_old : &created,
         has_old_payloads ? sizeof created_of_old : sizeof created);
    nvtxDomainRangePop(communicator->domain);
    return communicator;
}

static int launch(struct communicator *communicator, const char *kernel, uint64_t duration, CUstream stream)
{
    uint64_t number = ++communicator->launched;
    sim_plan.duration = duration;
    sim_plan.meeting = (struct sim_meeting){communicator->slots[number % SIM_MEETING_SLOTS], number, communicator->rank,
                                            communicator->ranks};
    return cuLaunchKernelEx(&(CUlaunchConfig){8, 1, 1, 512, 1, 1, 0, stream, NULL, 0}, (CUfunction)kernel, NULL, NULL);
}

// With `grouped` calls, one kernel serves them all and is launched after their ranges have ended.
int nccl_collective(struct communicator *communicator, const char *name, uint64_t bytes, int32_t peer,
                    uint64_t duration, CUstream stream, uint32_t grouped)
{
    size_t index = 0;
    while (strcmp(operations[index].name, name) != 0)
        if (++index == OPERATION_COUNT)
            sim_violation("there is no collective %s", name);
    const struct operation *operation = &operations[index];
    int result = 0;
    for (uint32_t call = 0; call < (grouped ? grouped : 1); call++) {
        struct {
            uint64_t hash, bytes;
            int32_t extra[2];
        } payload = {communicator->hash, bytes, {peer, 0}};
        size_t size = operation->extra_fields ? sizeof payload : offsetof(__typeof__(payload), extra);
        push(communicator->domain, communicator->labels[index], operation->schema,
             (const char *)&payload + skipped_bytes(communicator), size - skipped_bytes(communicator));
        // The payload is only promised to last for the push.
        explicit_bzero(&payload, sizeof payload);
        if (!grouped)
            result = launch(communicator, operation->kernel, duration, stream);
        nvtxDomainRangePop(communicator->domain);
    }
    return grouped ? launch(communicator, operation->kernel, duration, stream) : result;
}
