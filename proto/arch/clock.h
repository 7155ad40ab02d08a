/* The clock of the rings. A tick is 8 to 16 ns. Finer bits are noise, and would cost more disk than all the rest of an
 * event. "TSC", as the messages have it, stands for the cycle counter of any processor. */
#pragma once

#include <stdbool.h>

#include "proto/arch/machine.h"
#include "proto/os/time.h"

enum {
    SYSTEM_CLOCK_SHIFT = 4
};

static inline uint64_t clock_tick(bool use_tsc)
{
    return __builtin_expect(use_tsc, 1) ? machine_ticks() : monotonic_ns() >> SYSTEM_CLOCK_SHIFT;
}

/* Whether the TSC runs at one rate and in step on every core. */
bool clock_tsc_is_safe(void);
