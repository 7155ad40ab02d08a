/* prof doctor: what can and cannot be recorded on this machine, and what to do about it. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collector/store/machine.h"
#include "collector/store/remote.h"
#include "proto/clock.h"
#include "proto/settings.h"
#include "tools/attach/refusals.h"
#include "tools/commands.h"

enum {
    PROBE_SECONDS = 30,
    ANSWER_BYTES = 8192
};
enum {
    OLDEST_PYTHON_MINOR = 9,
    NEWEST_PYTHON_MINOR = 14
};
enum {
    OLDEST_CUPTI = 18,
    FIRST_UNKNOWN_CUPTI = 140000,
    CUPTI_TAKEN = 39,
    CUDA_STUB = 34,
    CUDA_NO_DEVICE = 100
};

#define CUPTI_FIX "install a CUDA build of torch, which brings CUPTI, or set LIBPROF_CUPTI to a libcupti.so"

static const char usage[] = "usage: prof doctor\n\n"
                            "Says what can and cannot be recorded on this machine, and how to fix it.\n"
                            "Run it in the job's environment: it looks at the python3 on PATH.\n"
                            "\n"
                            "Examples:\n"
                            "  prof doctor\n"
                            "  LIBPROF_DIR=/shared/runs prof doctor\n"
                            "  srun --gpus 1 prof doctor\n";

__attribute__((format(printf, 3, 4))) static void say(const char *topic, bool works, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%-14s %-4s ", topic, works ? "yes" : "no");
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

static void say_fix(const char *fix)
{
    printf("%-19s Fix: %s.\n", "", fix);
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Runs `probe` in a child, since other people's libraries may crash or hang. `answer` gets what it printed. Returns 0,
 * or the number of the signal that ended it. */
static int run_apart(void (*probe)(const char *), const char *argument, char answer[ANSWER_BYTES])
{
    answer[0] = '\0';
    FILE *output = tmpfile();
    if (!output)
        return 0;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(output), STDOUT_FILENO);
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setenv("LIBPROF", "off", 1);
        unsetenv("CUDA_INJECTION64_PATH");
        alarm(PROBE_SECONDS);
        probe(argument);
        fflush(stdout);
        _exit(0);
    }
    int status = 0;
    if (child > 0)
        waitpid(child, &status, 0);
    rewind(output);
    answer[fread(answer, 1, ANSWER_BYTES - 1, output)] = '\0';
    fclose(output);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static const char *how_it_ended(int signal_number)
{
    return signal_number == SIGALRM ? "hung" : "crashed";
}

/* Returns whether a file of this name lies in the same folder as `neighbour`, which may be NULL. */
static bool find_beside(const char *neighbour, const char *name, char path[PATH_MAX])
{
    return neighbour && snprintf(path, PATH_MAX, "%.*s%s", (int)(basename(neighbour) - neighbour), neighbour, name) &&
           access(path, F_OK) == 0;
}

static void check_installation(const char *library)
{
    char self[PATH_MAX], collector[PATH_MAX];
    const char *missing = !library                                                             ? "libprof.so"
                          : !find_beside(realpath("/proc/self/exe", self), "profd", collector) ? "profd"
                                                                                               : NULL;
    if (missing) {
        say("libprof", false, "%s was not installed with this prof", missing);
        say_fix("install libprof again, or keep its three files in one folder");
    } else {
        say("libprof", true, "%s, version " LIBPROF_VERSION, library);
    }
    if (machine_this()->is_sagemaker)
        say("SageMaker", true, "this host is %s, and the verdict goes to the job's log", machine_this()->host);
}

static void check_bucket(const char *address)
{
    char *problem = remote_check(address);
    say("Runs", !problem, problem ? "%s" : "go to %s, which can be listed", problem ? problem : address);
    if (problem)
        say_fix("see that `aws s3 ls` lists that address, or set LIBPROF_DIR to a folder");
    free(problem);
}

static void check_run_folder(const struct settings *settings)
{
    const char *folder = settings->directory;
    if (strstr(folder, "://"))
        return check_bucket(folder);

    /* The folder is made on demand, so the nearest one that exists decides. */
    char existing[PATH_MAX + 2];
    snprintf(existing, sizeof existing, "/%s", folder);
    for (char *slash; access(existing, F_OK) != 0 && (slash = strrchr(existing + 1, '/'));)
        *slash = '\0';
    strncat(existing, "/", sizeof existing - strlen(existing) - 1);
    bool is_writable = access(existing, W_OK | X_OK) == 0;
    say("Runs", is_writable, is_writable ? "go to %s" : "%s cannot be written", folder);
    if (!is_writable)
        say_fix("set LIBPROF_DIR to a folder that can");
}

static void probe_python(const char *unused)
{
    (void)unused;
    execlp("python3", "python3", "-c",
           "import os, site, sys, sysconfig\n"
           "threaded = bool(sysconfig.get_config_var('Py_GIL_DISABLED'))\n"
           "sites = set(site.getsitepackages() + [site.getusersitepackages()]) & set(sys.path)\n"
           "wheel = any(os.path.exists(folder + '/libprof.pth') for folder in sites)\n"
           "print(sys.implementation.name + '-free-threaded' * threaded, '%d.%d' % sys.version_info[:2], +wheel)\n"
           "print(*filter(None, sys.path), sys.prefix, sep='\\n')",
           (char *)NULL);
}

/* Leaves the folders that this Python imports from in `folders`, one to a line. */
static void check_python(char folders[ANSWER_BYTES])
{
    run_apart(probe_python, NULL, folders);
    char kind[64];
    int major, minor, has_wheel;
    if (sscanf(folders, "%63s %d.%d %d", kind, &major, &minor, &has_wheel) != 4) {
        say("Python calls", false, "no python3 on PATH");
        say_fix("run prof doctor in the job's environment");
        return;
    }
    bool works =
        strcmp(kind, "cpython") == 0 && major == 3 && minor >= OLDEST_PYTHON_MINOR && minor <= NEWEST_PYTHON_MINOR;
    say("Python calls", works, "python3 is %s %d.%d", kind, major, minor);
    if (!works)
        say_fix("use CPython 3.9 to 3.14, built with the GIL");
    say("LIBPROF=on", has_wheel,
        has_wheel ? "is enough, without LD_PRELOAD" : "is not enough: the wheel is not installed for this python3");
    if (!has_wheel)
        say_fix("pip install the wheel, or use prof run or LD_PRELOAD");
}

static bool is_taken_by_another_tool(const char *name)
{
    return variable(name) && !strstr(basename(variable(name)), "libprof");
}

static void check_nvtx(void)
{
    if (is_taken_by_another_tool("NVTX_INJECTION64_PATH")) {
        say("NVTX ranges", false, "they go to %s", variable("NVTX_INJECTION64_PATH"));
        say_fix("unset NVTX_INJECTION64_PATH");
        return;
    }
    say("NVTX ranges", true, "need no GPU");
    if (variable("NCCL_NVTX_DISABLE") && strcmp(variable("NCCL_NVTX_DISABLE"), "0") != 0) {
        say("NCCL sizes", false, "NCCL is told not to describe its operations");
        say_fix("unset NCCL_NVTX_DISABLE");
    }
}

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
static void check_gpu(char *python_folders)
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

static void probe_unwinder(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY);
    if (library && dlsym(library, "unw_backtrace"))
        puts("found");
}

static void check_native_stacks(const char *library)
{
    char answer[ANSWER_BYTES], shipped[PATH_MAX];
    const char *unwinder = find_beside(library, "libunwind.so.8", shipped) ? shipped : "libunwind.so.8";
    run_apart(probe_unwinder, unwinder, answer);
    say("Native stacks", answer[0],
        answer[0] ? "with LIBPROF_TRACE=python,cuda,nvtx,native, through %s" : "%s cannot be loaded", unwinder);
    if (!answer[0])
        say_fix("install libunwind8, or copy it beside libprof.so");
}

__attribute__((format(printf, 1, 2))) static void say_bad_setting(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    say("Settings", false, "%s", line);
}

/* Its parent, since Yama may allow the tracing of descendants alone, and a job is none of ours. */
static void probe_ptrace(const char *unused)
{
    (void)unused;
    if (ptrace(PTRACE_SEIZE, getppid(), NULL, NULL) == 0)
        puts("allowed");
}

static void check_attach(void)
{
    char answer[ANSWER_BYTES];
    run_apart(probe_ptrace, NULL, answer);
    say("Attach", answer[0], answer[0] ? "ptrace is allowed" : "only to a job in standby, since ptrace is refused");
    if (!answer[0])
        say_fix(refusal_for_error(getpid(), -EPERM));
}

static void check_clock(void)
{
    bool is_fast = clock_tsc_is_safe();
    say("Fast clock", is_fast, is_fast ? "the TSC" : "the TSC is not safe here, so each event costs more");
}

int doctor_main(int argc, char **argv)
{
    if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        usage_help(usage);
    if (argc > 1)
        usage_error(usage, "doctor takes no arguments, such as `%s`", argv[1]);

    char python_folders[ANSWER_BYTES], *library = find_library();
    static struct settings settings;
    check_installation(library);
    settings_read(&settings, say_bad_setting);
    check_run_folder(&settings);
    check_python(python_folders);
    check_nvtx();
    check_gpu(python_folders);
    check_native_stacks(library);
    check_attach();
    check_clock();
    free(library);
    return 0;
}
