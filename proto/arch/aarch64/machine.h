#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#define MACHINE_NAME "aarch64"
#define MACHINE_UNWINDER_PC UNW_AARCH64_PC /* UNW_REG_IP is the link register */
#define MACHINE_CLOCKSOURCE "arch_sys_counter"
#define MACHINE_COUNTER_NAME "the processor's timer"
#define MACHINE_OWN_WAITS

/* The address of the result is in x8, and the first argument stays in x0. `hint 34` is `bti c`. */
#define MACHINE_OBJECT_RETURNER(name, function)                                                                        \
    static __typeof__(function)(function) __attribute__((used));                                                       \
    __asm__(".pushsection .text\n.balign 4\n" #name ":\nhint 34\nmov x1, x0\nmov x0, x8\nb " #function                 \
            "\n.popsection");                                                                                          \
    extern __typeof__(function)(name) __attribute__((visibility("hidden")))

enum {
    MACHINE_PAGE_BYTES = 64 << 10
};

static inline uint64_t machine_cycles(void)
{
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
}

/* The timer counts at 25 MHz on one machine and at 1 GHz on another. A power of two brings any rate to between 2^26
 * and 2^27 ticks a second. Linux demands one rate on all cores, so the job and its collector agree. */
static inline uint64_t machine_ticks(void)
{
    uint64_t hertz;
    __asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
    int doublings = __builtin_clz((uint32_t)hertz | 1) - 5;
    return doublings < 0 ? machine_cycles() >> -doublings : machine_cycles() << doublings;
}

/* `hint 7` is `xpaclri`, which does nothing where no address is signed. */
static inline uint64_t machine_without_signature(uint64_t address)
{
    register uint64_t link __asm__("x30") = address;
    __asm__("hint 7" : "+r"(link));
    return link;
}

static inline bool machine_is_select(long system_call)
{
    return system_call == SYS_pselect6;
}

void machine_call_for_object(void *result, int argument, void (*function)(void));
