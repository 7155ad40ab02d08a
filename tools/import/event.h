/* An event of a trace, in the fixed size in which it is sorted. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Of two that begin and end together, the one listed first encloses the other. */
enum trace_kind {
    TRACE_LABEL,
    TRACE_PYTHON,
    TRACE_OPERATOR,
    TRACE_CUDA_CALL,
    TRACE_KERNEL,
    TRACE_MEMCPY,
    TRACE_MEMSET,
    TRACE_MEMORY,
    TRACE_IGNORED,
};

enum trace_flag {
    TRACE_RECORDS_GRADIENT = 1 << 0, /* an operator that autograd numbered */
    TRACE_HAS_GPU_WORK = 1 << 1,     /* a CUDA call with operations in the trace */
    TRACE_LAUNCHES_NCCL = 1 << 2,
    TRACE_COPIES_TO_HOST = 1 << 3,
};

/* Times are the file's own, without its base time. */
struct trace_event {
    uint64_t due_ns; /* when the timeline gets it: its start, or for GPU work no earlier than its launch */
    uint64_t start_ns, end_ns;
    uint64_t bytes;
    uint32_t position; /* in the file */
    uint32_t name, correlation;
    uint32_t track; /* the number of its thread, or its stream */
    uint32_t graph, group;
    uint16_t device;
    uint8_t kind, flags;
    uint8_t collective; /* see nccl.h */
};

static inline bool is_gpu_work(enum trace_kind kind)
{
    return kind >= TRACE_KERNEL && kind <= TRACE_MEMSET;
}
