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
    TRACE_IS_BLOCK = 1 << 4,   /* memory that is taken or given back */
    TRACE_IS_REFUSED = 1 << 5, /* memory that could not be had */
};

/* Times are the file's own, without its base time. */
struct trace_event {
    uint64_t due_ns; /* when the timeline gets it: its start, or for GPU work no earlier than its launch */
    uint64_t start_ns, end_ns;
    union {
        struct { /* of a CUDA call, or of GPU work */
            uint64_t bytes;
            uint32_t correlation, graph, group;
            uint8_t collective; /* see nccl.h */
        };
        struct {
            uint64_t sequence; /* autograd's number + 1, or 0 */
            uint32_t forward_thread;
            uint32_t inputs; /* see input_table.h */
        } call;              /* of an operator */
        struct {
            uint64_t address;
            int64_t change;
            uint64_t allocated; /* plus 1, or 0 */
        } block;
        struct {
            uint64_t allocated, reserved, refused;
        } totals; /* of TRACE_MEMORY that is no block */
    };
    uint32_t position; /* in the file */
    uint32_t name;
    uint32_t track;  /* the number of its thread, or its stream */
    uint16_t device; /* of memory, its pool */
    uint8_t kind, flags;
};

static inline bool is_gpu_work(enum trace_kind kind)
{
    return kind >= TRACE_KERNEL && kind <= TRACE_MEMSET;
}
