#include "collector/format/name_kinds.h"

#include "proto/fields.h"

static const struct name_kind KINDS[] = {
    [PB__NAME_KIND__NAME_PYTHON] = {.category = "python", .is_call = true, .has_source = true},
    [PB__NAME_KIND__NAME_GC] = {.category = "gc", .is_call = true},
    [PB__NAME_KIND__NAME_CUDA_CALL] = {.category = "cuda", .is_call = true, .may_await_gpu = true, .is_launch = true},
    [PB__NAME_KIND__NAME_CUDA_SYNC] = {.category = "cuda", .is_call = true, .may_await_gpu = true},
    [PB__NAME_KIND__NAME_CUDA_ALLOC] = {.category = "cuda", .is_call = true, .may_await_gpu = true},
    [PB__NAME_KIND__NAME_KERNEL] = {.category = "kernel",
                                    .key = "kernel",
                                    .is_gpu_operation = true,
                                    .is_mangled = true},
    [PB__NAME_KIND__NAME_MEMCPY] = {.category = "gpu_memcpy", .key = "copy", .is_gpu_operation = true},
    [PB__NAME_KIND__NAME_MEMSET] = {.category = "gpu_memset", .key = "memset", .is_gpu_operation = true},
    [PB__NAME_KIND__NAME_NATIVE] = {.category = "native", .has_source = true},
    [PB__NAME_KIND__NAME_RANGE] = {.category = "range"},
    [PB__NAME_KIND__NAME_RUNNING] = {.category = "sample", .is_sample = true},
    [PB__NAME_KIND__NAME_ASLEEP] = {.category = "sample", .is_sample = true},
    [PB__NAME_KIND__NAME_THREAD] = {.category = "thread"},
    [PB__NAME_KIND__NAME_BLOCKED] = {.category = "blocked"},
    [PB__NAME_KIND__NAME_DEVICE] = {.category = "device"},
    [PB__NAME_KIND__NAME_OPERATOR] = {.category = "operator"},
    [PB__NAME_KIND__NAME_LAYER] = {.category = "layer"},
};

const struct name_kind *name_kind_of(Pb__NameKind kind)
{
    static const struct name_kind UNKNOWN = {.category = "unknown"};
    return (size_t)kind < COUNT_OF(KINDS) ? &KINDS[kind] : &UNKNOWN;
}
