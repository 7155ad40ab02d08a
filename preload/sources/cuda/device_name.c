#include "preload/sources/cuda/device_name.h"

#include <dlfcn.h>
#include <string.h>

#include "preload/guest/fork_guard.h"
#include "preload/guest/fork_reset.h"
#include "preload/recorder/recorder.h"

/* A collector that has taken a lost one's place must learn it too. */
#define REPEAT_NS (30 * NS_PER_S)

static _Atomic uint32_t busy_device; /* plus 1 */
static uint32_t named_device, reported_generation;
static uint64_t reported_ns;
static char name[96];

RESET_IN_FORK_CHILD(forget_device)
{
    busy_device = named_device = 0;
}

void device_name_see_kernel(uint32_t device)
{
    if (!atomic_load_explicit(&busy_device, memory_order_relaxed))
        busy_device = device + 1;
}

/* Neither function needs a context, or makes one. */
static void ask_driver(uint32_t ordinal)
{
    fork_guard_hold();
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*get)(int *, int) = driver ? (int (*)(int *, int))dlsym(driver, "cuDeviceGet") : NULL;
    int (*get_name)(char *, int, int) = driver ? (int (*)(char *, int, int))dlsym(driver, "cuDeviceGetName") : NULL;
    int device = 0;
    if (!get || !get_name || get(&device, (int)ordinal) != 0 || get_name(name, sizeof name - 1, device) != 0)
        name[0] = '\0';
    if (driver)
        dlclose(driver);
    fork_guard_release();
}

void device_name_report(void)
{
    uint32_t device = busy_device;
    bool is_new = device != named_device;
    if (is_new)
        ask_driver(device - 1);
    named_device = device;
    bool is_due = is_new || reported_generation != names_generation || monotonic_ns() - reported_ns > REPEAT_NS;
    struct writer *writer = device && name[0] && is_due ? recorder_writer() : NULL;
    if (!writer)
        return;
    writer_note(writer, NOTE_GPU_MODEL, NULL, 0, name, strlen(name));
    reported_generation = names_generation;
    reported_ns = monotonic_ns();
}
