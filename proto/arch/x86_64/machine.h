#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

/* As in the name of libunwind's library for it. */
#define MACHINE_NAME "x86_64"

/* libunwind's number for the register that holds the address of the present instruction. */
#define MACHINE_UNWINDER_PC UNW_REG_IP

/* What the kernel calls the cycle counter, where it trusts it as its own clock. */
#define MACHINE_CLOCKSOURCE "tsc"
#define MACHINE_COUNTER_NAME "the TSC"

/* The system calls that wait, and that newer processors lack. Each is followed by a comma. */
#define MACHINE_OWN_WAITS SYS_poll, SYS_select, SYS_epoll_wait, SYS_pause,

/* Declares `name`, which C++ can call as a function of one argument that returns an object. It runs the static
 * `function`, which takes the address for that object and then the argument, and returns the address. */
#define MACHINE_OBJECT_RETURNER(name, function) static __typeof__(function)(name) __attribute__((alias(#function)))

enum {
    MACHINE_PAGE_BYTES = 4096 /* the largest that a kernel may use */
};

static inline uint64_t machine_cycles(void)
{
    return __builtin_ia32_rdtsc();
}

/* The cycles, in ticks of 8 to 16 ns. */
static inline uint64_t machine_ticks(void)
{
    return machine_cycles() >> 5;
}

/* A processor may sign a return address in its unused bits. */
static inline uint64_t machine_without_signature(uint64_t address)
{
    return address;
}

static inline bool machine_is_select(long system_call)
{
    return system_call == SYS_select || system_call == SYS_pselect6;
}

/* Calls a C++ function that returns an object, and has it built at `result`. */
static inline void machine_call_for_object(void *result, int argument, void (*function)(void))
{
    ((void (*)(void *, int))function)(result, argument);
}
