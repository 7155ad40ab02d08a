// The ways of unwinding that a second unwinder in the process would break. Each calls back into Python first.
#include <mutex>
#include <pthread.h>
#include <stdexcept>

using Callback = void (*)();

namespace
{
struct Witness {
    int *destroyed;
    ~Witness()
    {
        ++*destroyed;
    }
};

struct Task {
    Callback callback;
    int destroyed;
};

void *exit_early(void *argument)
{
    auto *task = static_cast<Task *>(argument);
    Witness witness{&task->destroyed};
    task->callback();
    pthread_exit(nullptr);
}
} // namespace

extern "C" void throw_uncaught(Callback callback)
{
    callback();
    throw std::runtime_error("thrown on purpose");
}

extern "C" int throw_and_catch(Callback callback)
{
    int destroyed = 0;
    try {
        Witness witness{&destroyed};
        throw_uncaught(callback);
    } catch (const std::runtime_error &) {
        return destroyed;
    }
    return 0;
}

extern "C" int throw_through_call_once(Callback callback)
{
    std::once_flag flag;
    int caught = 0;
    for (int i = 0; i < 2; i++) {
        try {
            std::call_once(flag, throw_uncaught, callback);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    return caught;
}

extern "C" int exit_thread_through_destructor(Callback callback)
{
    Task task{callback, 0};
    pthread_t thread;
    if (pthread_create(&thread, nullptr, exit_early, &task) == 0)
        pthread_join(thread, nullptr);
    return task.destroyed;
}
