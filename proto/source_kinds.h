/* What users call each pb.Source. */
#pragma once

#include <stdbool.h>

#include "proto/events.pb-c.h"
#include "proto/os/count_of.h"

static const struct source_kind {
    const char *word;  /* in LIBPROF_TRACE */
    const char *title; /* in the report's list of what was not seen */
    bool is_default;
} SOURCE_KINDS[] = {
    [PB__SOURCE__SOURCE_PYTHON] = {"python", "Python frames", true},
    [PB__SOURCE__SOURCE_CUDA] = {"cuda", "Some GPU work", true},
    [PB__SOURCE__SOURCE_NVTX] = {"nvtx", "NVTX ranges", true},
    [PB__SOURCE__SOURCE_NATIVE] = {"native", "Native stacks", false},
    [PB__SOURCE__SOURCE_MEMORY] = {"memory", "Tensor memory", true},
    [PB__SOURCE__SOURCE_OPERATORS] = {"operators", "Operators", true},
};

enum {
    SOURCE_COUNT = COUNT_OF(SOURCE_KINDS)
};
