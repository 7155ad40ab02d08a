// A C++ library, as torch is one: it launches from nested functions, and relies on the system's exception handling.
#include <mutex>
#include <pthread.h>
#include <stdexcept>

namespace operators
{

using Launch = void (*)();
volatile int returns;

template <typename Scalar> __attribute__((noinline)) void matmul(Launch launch)
{
    launch();
    returns = returns + 1;
}

__attribute__((noinline)) void dispatch(Launch launch, int depth)
{
    depth ? dispatch(launch, depth - 1) : matmul<float>(launch);
    returns = returns + 1;
}

struct Counted {
    int &count;
    ~Counted()
    {
        count++;
    }
};

void *leave_thread(void *count)
{
    Counted guard{*static_cast<int *>(count)};
    pthread_exit(nullptr);
}

} // namespace operators

extern "C" void run_operator(operators::Launch launch, int depth)
{
    operators::dispatch(launch, depth);
    operators::returns = operators::returns + 1;
}

// Both of these crash if libunwind's _Unwind functions displace libgcc's. Returns 2.
extern "C" int count_unwindings()
{
    int count = 0;
    try {
        std::once_flag once;
        std::call_once(once, [] { throw std::runtime_error("through call_once"); });
    } catch (const std::runtime_error &) {
        count++;
    }
    pthread_t thread;
    pthread_create(&thread, nullptr, operators::leave_thread, &count);
    pthread_join(thread, nullptr);
    return count;
}
