// Starting the driver, loading the injected tool, and what every API call goes through.
#include "tests/cudasim/driver/driver.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define INJECTION_VARIABLE "CUDA_INJECTION64_PATH"
#define DEVICE_FILE "/dev/nvidiactl"

enum driver_state {
    NOT_STARTED,
    INJECTING,
    RUNNING,
    FORKED
};

const struct sim_tracer *_Atomic sim_tracer;
_Thread_local bool sim_in_tool;
_Thread_local uint32_t sim_current_device;
_Thread_local struct sim_plan sim_plan;
_Atomic unsigned sim_tracing_period;
uint32_t sim_contexts[SIM_MAX_DEVICES];

static _Atomic enum driver_state state;
static pid_t owner;
static _Atomic uint32_t next_correlation;
static void *_Atomic tool_base;
static _Thread_local bool is_injecting;
static _Thread_local unsigned call_depth;
static _Thread_local uint32_t outer_correlation;

static void *open_tool_named_at_exec(void)
{
    FILE *file = fopen("/proc/self/environ", "re");
    char *entry = NULL;
    size_t size = 0;
    void *tool = NULL;
    if (!file)
        return NULL;
    while (!tool && getdelim(&entry, &size, 0, file) > 0)
        if (strncmp(entry, INJECTION_VARIABLE "=", sizeof INJECTION_VARIABLE) == 0)
            tool = dlopen(entry + sizeof INJECTION_VARIABLE, RTLD_NOW);
    free(entry);
    fclose(file);
    return tool;
}

static void inject_tool(void)
{
    const char *path = getenv(INJECTION_VARIABLE);
    void *tool = NULL;
    if (SIM_SWITCH(INJECTION) == SIM_INJECTION_INITIAL_ENVIRONMENT)
        tool = open_tool_named_at_exec();
    else if (SIM_SWITCH(INJECTION) == SIM_INJECTION_LIVE_ENVIRONMENT && path && *path)
        tool = dlopen(path, RTLD_NOW);
    if (!tool)
        return;
    int (*initialize)(void) = (int (*)(void))dlsym(tool, "InitializeInjection");
    if (!initialize)
        sim_violation("the injected library does not export InitializeInjection");
    is_injecting = true;
    if (initialize() != 1)
        sim_violation("InitializeInjection did not return 1");
    is_injecting = false;
}

static void mark_forked(void)
{
    state = FORKED;
}

static void start_driver(void)
{
    if (SIM_SWITCH(DEVICES) == 0)
        return;
    owner = getpid();
    next_correlation = SIM_SWITCH(FIRST_CORRELATION);
    for (uint32_t device = 0; device < SIM_MAX_DEVICES; device++)
        sim_contexts[device] = device;
    pthread_atfork(NULL, NULL, mark_forked);
    state = INJECTING;
    inject_tool();
    // Stays open, as in the real driver. Only the plain file that with-device-files makes: never a real GPU's.
    struct stat status;
    if (stat(DEVICE_FILE, &status) == 0 && S_ISREG(status.st_mode))
        open(DEVICE_FILE, O_RDONLY | O_CLOEXEC);
    state = RUNNING;
}

CUresult cuInit(unsigned Flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (is_injecting)
        sim_violation("a CUDA call inside InitializeInjection");
    if (Flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (state != RUNNING)
        pthread_once(&once, start_driver);
    return state == RUNNING ? CUDA_SUCCESS : state == FORKED ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    if (is_injecting)
        sim_violation("a CUDA call inside InitializeInjection");
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    DRIVER_CALL(cuDeviceGetCount, count);
    *count = SIM_SWITCH(DEVICES);
    return sim_call_exit(&call, CUDA_SUCCESS);
}

void sim_check_cupti_call(const char *function)
{
    if (state == NOT_STARTED)
        sim_violation("%s before the driver started", function);
    if (state == FORKED) {
        // Programs often ignore how a child ended, so the parent goes too.
        dprintf(STDERR_FILENO, "cudasim: VIOLATION: %s in a forked child\n", function);
        if (getppid() == owner)
            kill(owner, SIGKILL);
        _exit(SIM_VIOLATION_STATUS);
    }
}

static void *library_of(const void *code)
{
    Dl_info library;
    return dladdr(code, &library) ? library.dli_fbase : NULL;
}

void sim_note_tool(const void *code)
{
    tool_base = library_of(code);
}

void sim_check_sync_caller(const void *return_address)
{
    if (sim_in_tool || (tool_base && library_of(return_address) == tool_base))
        sim_violation("the tool synchronised with the GPU");
}

uint32_t sim_correlation_new(void)
{
    uint32_t correlation = next_correlation++;
    return correlation ? correlation : next_correlation++; // 0 means unknown
}

static void report(struct sim_call *call, CUpti_ApiCallbackSite site)
{
    const struct sim_tracer *tracer = sim_tracer;
    if (tracer && !call->hidden)
        tracer->call(call, site);
}

bool sim_call_enter(struct sim_call *call)
{
    if (state != RUNNING) {
        if (is_injecting)
            sim_violation("a CUDA call inside InitializeInjection: %s", call->function);
        return false;
    }
    if (call_depth++ == 0)
        outer_correlation = sim_correlation_new();
    call->correlation = outer_correlation;
    call->hidden = sim_in_tool || (call_depth > 1 && !SIM_SWITCH(NESTED_CALLBACKS)) ||
                   (call->kernel && !SIM_SWITCH(CAPTURE_CALLBACKS) && stream_resolve(call->stream)->capture);
    report(call, CUPTI_API_ENTER);
    return true;
}

int sim_call_exit(struct sim_call *call, int result)
{
    call->result = result;
    report(call, CUPTI_API_EXIT);
    call_depth--;
    return result;
}

bool sim_is_injecting(void)
{
    return is_injecting;
}
