/* Which machine this is, so that a reader can tell whether a run was written on it. */
#pragma once

#include <stdint.h>

struct machine {
    char host[256];
    char boot_id[64];
    uint64_t pid_namespace;
};

const struct machine *machine_this(void);

uint64_t machine_own_peak_bytes(void);
