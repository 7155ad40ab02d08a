// The switches, and how a broken rule ends the test.
#include "tests/cudasim/sim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INITIAL_VALUE(name, initial) initial,
#define NAME(name, initial) #name,

_Atomic int64_t sim_switches[SIM_SWITCH_COUNT] = {SIM_SWITCHES(INITIAL_VALUE)};
_Atomic uint64_t sim_clock_stepped_at;
static const char *const names[] = {SIM_SWITCHES(NAME)};

// No signal and no exit handler: the code under test must get no chance to smooth this over.
void sim_violation(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "cudasim: VIOLATION: %s\n", message);
    _exit(SIM_VIOLATION_STATUS);
}

void *sim_allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        sim_violation("out of memory");
    return memory;
}

void sim_switch_set(const char *name, int64_t value)
{
    for (int i = 0; i < SIM_SWITCH_COUNT; i++) {
        if (strcmp(name, names[i]) != 0)
            continue;
        if (i == SIM_DEVICES && (value < 0 || value > SIM_MAX_DEVICES))
            sim_violation("CUDASIM_DEVICES must be from 0 to %d", SIM_MAX_DEVICES);
        if (i == SIM_CLOCK_STEP_NS)
            sim_clock_stepped_at = sim_now();
        sim_switches[i] = value;
        return;
    }
    sim_violation("there is no switch CUDASIM_%s", name);
}

// A misspelt switch would leave a test passing without testing anything, so it is a violation too.
__attribute__((constructor)) static void read_environment(void)
{
    for (char **entry = environ; *entry; entry++) {
        char name[64], *end;
        int value_at = 0;
        if (sscanf(*entry, "CUDASIM_%63[^=]=%n", name, &value_at) != 1 || !value_at)
            continue;
        if (strcmp(name, "MISSING") == 0 || strcmp(name, "DIR") == 0)
            continue;
        int64_t value = strtoll(*entry + value_at, &end, 0);
        if (*end || end == *entry + value_at)
            sim_violation("%s is not a number", *entry);
        sim_switch_set(name, value);
    }
}
