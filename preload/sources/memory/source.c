/* Tensor memory. torch's allocators tell its own profiler of each block, through functions of libc10 that they call
 * whether or not that runs. We step in between. The mangled names state the arguments, so a torch that changes those is
 * simply not hooked. The hooks stay after a detach, and then only pass the call on. */
#include "preload/recorder/source.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "preload/guest/fork_guard.h"
#include "preload/guest/fork_reset.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/slots.h"
#include "preload/sources/memory/blocks.h"
#include "preload/sources/memory/imports.h"
#include "proto/os/count_of.h"

#define REPORTER "_ZN3c1025ProfiledCPUMemoryReporter"
#define USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

/* c10::Device is two bytes, and is passed as one number: the type, and above it the index. */
enum {
    TORCH_CPU = 0,
    TORCH_CUDA = 1,
    NO_POOL = LIMIT_POOLS
};

static struct originals {
    void (*host_new)(void *reporter, void *address, size_t bytes);
    void (*host_delete)(void *reporter, void *address);
    void (*host_failure)(void *reporter, size_t bytes);
    void (*usage)(void *address, int64_t change, size_t allocated, size_t reserved, uint16_t device);
    void (*device_failure)(int64_t bytes, size_t allocated, size_t reserved, uint16_t device);
} torch;

/* A caller reaches a hook by a plain load of the word that we wrote last. Arm may run a later load ahead of that. */
static const struct originals *originals(void)
{
    atomic_thread_fence(memory_order_acquire);
    return &torch;
}

/* What the collector has been told of each device. A race between two threads only tells it twice. */
static struct device {
    _Atomic uint64_t reserved_bytes, capacity_bytes;
    _Atomic uint32_t connection; /* plus 1 */
    _Atomic bool was_asked;
} devices[LIMIT_POOLS];
static _Atomic bool has_unasked_device;

/* A child must not touch its parent's driver. */
RESET_IN_FORK_CHILD(forget_devices)
{
    has_unasked_device = false;
}

static bool is_on(void)
{
    return !writers_paused && source_is_wanted(PB__SOURCE__SOURCE_MEMORY);
}

static uint32_t pool_of(uint16_t device)
{
    uint32_t type = device & 0xff, index = device >> 8;
    return type == TORCH_CPU ? HOST_POOL : type == TORCH_CUDA && index + 1 < LIMIT_POOLS ? index + 1 : NO_POOL;
}

static void tell_of_reserve(uint32_t pool, uint64_t reserved_bytes)
{
    struct device *device = &devices[pool];
    uint32_t connection = writers_connection + 1;
    /* Unlike one that works on the host, this thread is about to launch, and so to need a ring anyway. */
    struct writer *writer = recorder_writer();
    if (!writer || (device->reserved_bytes == reserved_bytes && device->connection == connection))
        return;
    device->reserved_bytes = reserved_bytes;
    device->connection = connection;
    if (!device->was_asked)
        has_unasked_device = true;
    writer_note(writer, NOTE_RESERVE, (uint64_t[]){pool, reserved_bytes, device->capacity_bytes}, 3, NULL, 0);
}

static void tell_of_failure(uint32_t pool, uint64_t bytes, uint64_t allocated, uint64_t reserved)
{
    if (thread_writer && pool != NO_POOL && is_on())
        writer_note(thread_writer, NOTE_NO_MEMORY, (uint64_t[]){pool, bytes, allocated, reserved}, 4, NULL, 0);
}

static void on_host_new(void *reporter, void *address, size_t bytes)
{
    if (__builtin_expect(!blocks_pass_over_on_host(bytes), 0) && bytes && is_on())
        blocks_add(address, bytes, HOST_POOL, 0);
    originals()->host_new(reporter, address, bytes);
}

static void on_host_delete(void *reporter, void *address)
{
    if (__builtin_expect(blocks_may_hold(address), 0))
        blocks_remove(address, 0);
    originals()->host_delete(reporter, address);
}

static void on_host_failure(void *reporter, size_t bytes)
{
    tell_of_failure(HOST_POOL, bytes, 0, 0);
    originals()->host_failure(reporter, bytes);
}

/* Of a device, under its allocator's lock; or of memory that processes share, whose totals mean nothing. */
static void on_usage(void *address, int64_t change, size_t allocated, size_t reserved, uint16_t device)
{
    uint32_t pool = pool_of(device);
    uint64_t total = pool == HOST_POOL ? 0 : allocated + 1;
    if (change < 0) {
        blocks_remove(address, total);
    } else if (change && pool != NO_POOL && is_on()) {
        if (pool != HOST_POOL)
            tell_of_reserve(pool, reserved);
        blocks_add(address, (size_t)change, pool, total);
    }
    originals()->usage(address, change, allocated, reserved, device);
}

static void on_device_failure(int64_t bytes, size_t allocated, size_t reserved, uint16_t device)
{
    tell_of_failure(pool_of(device), (uint64_t)bytes, allocated, reserved);
    originals()->device_failure(bytes, allocated, reserved, device);
}

enum hook_id {
    HOST_DELETE, /* before HOST_NEW, so that no block is seen whose end is not */
    HOST_NEW,
    HOST_FAILURE,
    SHARED_USAGE,
    DEVICE_USAGE,
    DEVICE_FAILURE,
};

static struct hook {
    const char *library, *symbol;
    void *replacement, *original; /* the second is where the function's address is kept */
    struct import import;
} hooks[] = {
    [HOST_DELETE] = {"libc10.so", REPORTER "6DeleteEPv", .replacement = on_host_delete, &torch.host_delete},
    [HOST_NEW] = {"libc10.so", REPORTER "3NewEPvm", .replacement = on_host_new, &torch.host_new},
    [HOST_FAILURE] = {"libc10.so", REPORTER "11OutOfMemoryEm", .replacement = on_host_failure, &torch.host_failure},
    [SHARED_USAGE] = {"libtorch_cpu.so", USAGE, .replacement = on_usage, &torch.usage},
    [DEVICE_USAGE] = {"libc10_cuda.so", USAGE, .replacement = on_usage, &torch.usage},
    [DEVICE_FAILURE] = {"libc10_cuda.so", "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
                        .replacement = on_device_failure, &torch.device_failure},
};
static _Atomic bool has_tried, is_hooked;

/* Returns false if the library is there, and cannot be hooked. */
static bool install(struct hook *hook)
{
    struct library library;
    if (!library_find(&library, hook->library))
        return true;
    /* As the loader would, so that another tool's definition is still called. */
    void *original = dlsym(RTLD_DEFAULT, hook->symbol);
    original = original ? original : dlsym(library.handle, hook->symbol);
    dlerror();
    struct import import = original ? import_find(&library, hook->symbol) : (struct import){0};
    if (!import.word)
        return false;
    memcpy(hook->original, &original, sizeof original);
    if (!import_redirect(import, hook->replacement))
        return false;
    hook->import = import;
    return true;
}

/* torch reads these as it is loaded. */
static bool uses_async_allocator(void)
{
    static const char *const VARIABLES[] = {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"};
    for (size_t i = 0; hooks[DEVICE_USAGE].import.word && i < COUNT_OF(VARIABLES); i++) {
        const char *options = getenv(VARIABLES[i]);
        if (options)
            return strstr(options, "cudaMallocAsync");
    }
    return false;
}

static void install_all(void)
{
    struct library library;
    if (!library_find(&library, "libtorch_cpu.so"))
        return;
    has_tried = true;
    fork_guard_hold();
    bool has_host = install(&hooks[HOST_DELETE]) && install(&hooks[HOST_NEW]);
    install(&hooks[HOST_FAILURE]);
    install(&hooks[SHARED_USAGE]);
    bool has_devices = install(&hooks[DEVICE_USAGE]) && install(&hooks[DEVICE_FAILURE]);
    fork_guard_release();
    is_hooked = true;
    const char *gap = !has_host                ? "this build of torch does not tell of its allocations on the host"
                      : !has_devices           ? "this build of torch does not tell of its allocations on a GPU"
                      : uses_async_allocator() ? "the cudaMallocAsync backend does not tell of its allocations"
                                               : NULL;
    source_set_state(PB__SOURCE__SOURCE_MEMORY,
                     gap ? PB__SOURCE_STATE__SOURCE_PARTIAL : PB__SOURCE_STATE__SOURCE_RECORDING, gap);
}

/* Not in a hook, where the loader's lock would be taken under the allocator's. Neither call needs a context. */
static void ask_for_capacities(void)
{
    has_unasked_device = false;
    fork_guard_hold();
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*get_device)(int *, int) = driver ? dlsym(driver, "cuDeviceGet") : NULL;
    int (*get_capacity)(size_t *, int) = driver ? dlsym(driver, "cuDeviceTotalMem_v2") : NULL;
    dlerror();
    fork_guard_release();
    for (int pool = HOST_POOL + 1; pool < LIMIT_POOLS; pool++) {
        int handle;
        size_t bytes;
        if (!devices[pool].connection || atomic_exchange(&devices[pool].was_asked, true) || !get_device ||
            !get_capacity || get_device(&handle, pool - 1) != 0 || get_capacity(&bytes, handle) != 0)
            continue;
        devices[pool].capacity_bytes = bytes;
        devices[pool].connection = 0;
    }
}

static void on_new_torch_code(void)
{
    if ((has_tried && !has_unasked_device) || !source_is_wanted(PB__SOURCE__SOURCE_MEMORY))
        return;
    int saved_errno = errno;
    if (has_tried)
        ask_for_capacities();
    else
        install_all();
    errno = saved_errno;
}

/* A first call that was being bound as we wrote its word has written the original over ours. A word that holds anything
 * else is another tool's, which calls us. */
static void keep_hooks(void)
{
    for (size_t i = 0; is_hooked && i < COUNT_OF(hooks); i++) {
        struct import import = hooks[i].import;
        if (import.word && !import.is_read_only &&
            __atomic_load_n(import.word, __ATOMIC_RELAXED) == *(void **)hooks[i].original)
            import_redirect(import, hooks[i].replacement);
    }
}

static void begin_anew(const Pb__Attach *request)
{
    (void)request;
    blocks_restate();
    for (size_t pool = 0; pool < LIMIT_POOLS; pool++)
        devices[pool].connection = 0;
}

static void init(void)
{
    slots.on_new_torch_code = on_new_torch_code;
}

const struct event_source memory_source = {
    .id = PB__SOURCE__SOURCE_MEMORY,
    .init = init,
    .before_attach = begin_anew,
    .poll = keep_hooks,
};
