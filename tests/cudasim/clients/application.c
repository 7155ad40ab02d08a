// Stands where PyTorch's C++ stands: turns the plain arguments that ctypes can pass into calls of the real API.
#include "tests/cudasim/sim.h"

#include <pthread.h>

typedef cudaError_t runtime_launch(const void *, dim3, dim3, void **, size_t, cudaStream_t);

// How the function is called. cudasim.py mirrors this.
enum launch_form {
    RUNTIME,
    RUNTIME_CONFIG,
    DRIVER,
    DRIVER_CONFIG,
    DRIVER_COOPERATIVE
};

struct launch {
    void *function;
    enum launch_form form;
    uint32_t grid, block;
    const char *name;
    uint64_t duration, count;
    CUstream stream;
};

static int launch_once(const struct launch *launch)
{
    const dim3 grid = {launch->grid, 1, 1}, block = {launch->block, 1, 1};
    CUfunction kernel = (CUfunction)launch->name;
    CUstream stream = launch->stream;
    sim_plan.duration = launch->duration;
    switch (launch->form) {
    case RUNTIME:
        return ((runtime_launch *)launch->function)(kernel, grid, block, NULL, 0, stream);
    case RUNTIME_CONFIG:
        return ((__typeof__(cudaLaunchKernelExC) *)launch->function)(
            &(cudaLaunchConfig_t){.gridDim = grid, .blockDim = block, .stream = stream}, kernel, NULL);
    case DRIVER:
        return ((__typeof__(cuLaunchKernel) *)launch->function)(kernel, grid.x, 1, 1, block.x, 1, 1, 0, stream, NULL,
                                                                NULL);
    case DRIVER_CONFIG:
        return ((__typeof__(cuLaunchKernelEx) *)launch->function)(
            &(CUlaunchConfig){grid.x, 1, 1, block.x, 1, 1, 0, stream, NULL, 0}, kernel, NULL, NULL);
    default:
        return ((__typeof__(cuLaunchCooperativeKernel) *)launch->function)(kernel, grid.x, 1, 1, block.x, 1, 1, 0,
                                                                           stream, NULL);
    }
}

int application_launch(const struct launch *launch)
{
    int result = cuInit(0);
    for (uint64_t i = 0; i < launch->count && result == 0; i++)
        result = launch_once(launch);
    return result;
}

// One lasting thread that Python never enters, like autograd's thread for a device.
static struct {
    pthread_mutex_t turn, lock;
    pthread_cond_t changed;
    const struct launch *launch;
    uint32_t device;
    int result;
} backward = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void *serve_launches(void *unused)
{
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    pthread_mutex_lock(&backward.lock);
    for (;;) {
        while (!backward.launch)
            pthread_cond_wait(&backward.changed, &backward.lock);
        sim_current_device = backward.device;
        backward.result = application_launch(backward.launch);
        backward.launch = NULL;
        pthread_cond_broadcast(&backward.changed);
    }
    return unused;
}

static void start_backward_thread(void)
{
    sim_start_thread(serve_launches);
}

int application_launch_from_c_thread(const struct launch *launch)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_backward_thread);
    pthread_mutex_lock(&backward.turn);
    pthread_mutex_lock(&backward.lock);
    backward.launch = launch;
    backward.device = sim_current_device;
    pthread_cond_broadcast(&backward.changed);
    while (backward.launch)
        pthread_cond_wait(&backward.changed, &backward.lock);
    int result = backward.result;
    pthread_mutex_unlock(&backward.lock);
    pthread_mutex_unlock(&backward.turn);
    return result;
}

void application_plan_duration(uint64_t duration)
{
    sim_plan.duration = duration;
}

void application_plan_script(const struct sim_description *script, size_t length)
{
    sim_plan.script = script;
    sim_plan.script_length = length;
}

void application_run_unlaunched(const struct sim_description *script, size_t length)
{
    sim_run_script(script, length, sim_correlation_new());
}
