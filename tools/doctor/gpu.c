/* Whether the driver and CUPTI are there, and work together. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "tools/doctor/checks.h"

enum {
    OLDEST_CUPTI = 18,
    FIRST_UNKNOWN_CUPTI = 140000,
    CUPTI_TAKEN = 39,
    CUDA_STUB = 34,
    CUDA_NO_DEVICE = 100
};

#define CUPTI_FIX "install a CUDA build of torch, which brings CUPTI, or set LIBPROF_CUPTI to a libcupti.so"

/* Returns the driver's result, or -1 if there is no driver. */
static int start_driver(int *device_count, int *version)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*initialise)(unsigned) = driver ? (int (*)(unsigned))dlsym(driver, "cuInit") : NULL;
    if (!initialise)
        return -1;
    int result = initialise(0);
    int (*get_count)(int *) = (int (*)(int *))dlsym(driver, "cuDeviceGetCount");
    int (*get_version)(int *) = (int (*)(int *))dlsym(driver, "cuDriverGetVersion");
    if (result == 0 && get_count)
        result = get_count(device_count);
    if (result == 0 && get_version)
        get_version(version);
    return result;
}

static void probe_driver(const char *unused)
{
    (void)unused;
    int device_count = 0, version = 0;
    int result = start_driver(&device_count, &version);
    printf("%d %d %d\n", result, device_count, version);
}

static bool check_driver(void)
{
    char answer[ANSWER_BYTES];
    int signal_number = run_apart(probe_driver, NULL, answer);
    int result, device_count, version;
    if (sscanf(answer, "%d %d %d", &result, &device_count, &version) != 3) {
        say("NVIDIA driver", false, "it %s as it started", how_it_ended(signal_number));
        say_fix("see that nvidia-smi works");
    } else if (result == -1 || result == CUDA_STUB) {
        say("NVIDIA driver", false, result == -1 ? "libcuda.so.1 was not found" : "libcuda.so.1 is only a stub");
        say_fix("on a machine with a GPU, install the driver; in a container, pass the GPU in");
    } else if (result == CUDA_NO_DEVICE || (result == 0 && device_count == 0)) {
        say("NVIDIA driver", false, "it sees no GPU");
        say_fix("check CUDA_VISIBLE_DEVICES, and that nvidia-smi lists one");
    } else if (result != 0) {
        say("NVIDIA driver", false, "it failed to start, with error %d", result);
        say_fix("see that nvidia-smi works");
    } else {
        say("NVIDIA driver", true, "for CUDA %d.%d, with %d GPU%s", version / 1000, version % 1000 / 10, device_count,
            device_count == 1 ? "" : "s");
        return true;
    }
    return false;
}

static bool find_cupti_in(const char *root, const char *folders, char path[PATH_MAX])
{
    char pattern[PATH_MAX];
    glob_t found;
    if (!root || snprintf(pattern, sizeof pattern, "%s/%s/libcupti.so.*", root, folders) >= (int)sizeof pattern ||
        glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return false;
    snprintf(path, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
    return true;
}

/* In the order in which a job would come by one: with its own packages first. */
static bool find_cupti(char *python_folders, char path[PATH_MAX])
{
    for (char *folder; (folder = strsep(&python_folders, "\n"));)
        if (folder[0] == '/' && find_cupti_in(folder, "{nvidia/*/lib,lib}", path))
            return true;
    if (variable("LIBPROF_CUPTI"))
        return snprintf(path, PATH_MAX, "%s", variable("LIBPROF_CUPTI")) > 0;

    char list[ANSWER_BYTES], *rest = list;
    snprintf(list, sizeof list, "%s", variable("LD_LIBRARY_PATH") ? variable("LD_LIBRARY_PATH") : "");
    for (char *folder; (folder = strsep(&rest, ":"));)
        if (folder[0] && find_cupti_in(folder, ".", path))
            return true;
    const char *roots[] = {variable("CUDA_HOME"), variable("CUDA_PATH"), "/usr/local/cuda", "/usr"};
    for (size_t i = 0; i < sizeof roots / sizeof *roots; i++)
        if (find_cupti_in(roots[i], "{extras/CUPTI/lib64,lib64,lib,lib/*-linux-gnu}", path))
            return true;
    return false;
}

static void ignore_callback(void)
{
}

/* Prints the version and the result of subscribing, or why the library cannot be used. */
static void probe_cupti(const char *path)
{
    int device_count = 0, driver_version = 0;
    if (start_driver(&device_count, &driver_version) != 0)
        return;
    void *cupti = dlopen(path, RTLD_LAZY);
    int (*get_version)(uint32_t *) = cupti ? (int (*)(uint32_t *))dlsym(cupti, "cuptiGetVersion") : NULL;
    int (*subscribe)(void **, void (*)(void), void *) =
        get_version ? (int (*)(void **, void (*)(void), void *))dlsym(cupti, "cuptiSubscribe") : NULL;
    if (!subscribe) {
        printf("cannot be loaded: %s", dlerror());
        return;
    }
    uint32_t version = 0;
    void *subscriber;
    int result = get_version(&version);
    if (result == 0)
        result = subscribe(&subscriber, ignore_callback, NULL);
    printf("%u %d\n", version, result);
}

static void check_cupti(const char *path)
{
    char answer[ANSWER_BYTES];
    int signal_number = run_apart(probe_cupti, path, answer);
    unsigned version;
    int result;
    if (signal_number) {
        say("GPU work", false, "%s %s with this driver", path, how_it_ended(signal_number));
        say_fix("update the driver, or use another CUPTI; until then, run jobs with LIBPROF_TRACE=python,nvtx");
    } else if (sscanf(answer, "%u %d", &version, &result) != 2) {
        say("GPU work", false, "%s %s", path, answer);
        say_fix(CUPTI_FIX);
    } else if ((version && version < OLDEST_CUPTI) || version >= FIRST_UNKNOWN_CUPTI || strstr(path, ".so.11")) {
        say("GPU work", false, "%s is too %s", path, version >= FIRST_UNKNOWN_CUPTI ? "new" : "old");
        say_fix("use CUDA 12.1 to 13.x");
    } else if (result == CUPTI_TAKEN) {
        say("GPU work", false, "another tool has subscribed to CUPTI");
        say_fix("run without Nsight or cuda-gdb");
    } else if (result != 0) {
        say("GPU work", false, "%s could not start, with error %d", path, result);
        say_fix("update the driver, which is probably older than this CUPTI");
    } else if (is_taken_by_another_tool("CUDA_INJECTION64_PATH")) {
        say("GPU work", false, "the driver loads %s, so libprof starts late or not at all",
            variable("CUDA_INJECTION64_PATH"));
        say_fix("unset CUDA_INJECTION64_PATH");
    } else {
        say("GPU work", true, "through %s (API version %u)", path, version);
    }
}

/* Without a driver CUPTI is only looked for: some versions crash in any call. */
void check_gpu(char *python_folders)
{
    char path[PATH_MAX];
    bool has_driver = check_driver();
    if (!find_cupti(python_folders, path)) {
        say("GPU work", false, "no CUPTI library was found");
        say_fix(CUPTI_FIX);
    } else if (!has_driver) {
        say("GPU work", false, "needs the driver; CUPTI is at %s", path);
    } else {
        check_cupti(path);
    }
}
