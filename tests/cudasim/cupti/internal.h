// Shared by the files of the simulated libcupti.
#pragma once

#include "tests/cudasim/sim.h"

#include <pthread.h>

// Defines a CUPTI function, checked against NVIDIA's declaration. The symbol is resolved when it is looked up, so
// that CUDASIM_MISSING can make dlsym return NULL for it.
#define CUPTI_FUNCTION(name, parameters)                                                                               \
    static __typeof__(name) simulated_##name;                                                                          \
    __attribute__((used)) static __typeof__(name) *resolve_##name(void)                                                \
    {                                                                                                                  \
        return symbol_is_missing(#name) ? NULL : simulated_##name;                                                     \
    }                                                                                                                  \
    __typeof__(name)(name) __attribute__((ifunc("resolve_" #name)));                                                   \
    static CUptiResult simulated_##name parameters
#define CHECK_CALL() sim_check_cupti_call(__func__ + sizeof "simulated")
// For the functions that need CUPTI to have started on top of the driver.
#define REQUIRE_START()                                                                                                \
    CHECK_CALL();                                                                                                      \
    if (!tracer_start())                                                                                               \
    return CUPTI_ERROR_NOT_INITIALIZED

#pragma GCC visibility push(hidden)
// Recursive. Held during every call into the tool, so a tool that holds a lock of its own across a CUPTI call
// deadlocks here as it can with the real library.
extern pthread_mutex_t cupti_lock;

bool symbol_is_missing(const char *name);
bool tracer_start(void);
void tracer_fail(void);

void activity_add(struct sim_work *work);
bool activity_is_enabled(CUpti_ActivityKind kind);
void activity_reset(void);

uint64_t clock_convert(uint64_t time);
void clock_reset(void);

// 0 for a kind that the simulator does not produce.
size_t record_size(CUpti_ActivityKind kind);
void record_write(void *record, const struct sim_description *work);
#pragma GCC visibility pop
