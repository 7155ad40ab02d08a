/* Work for attach_target.py that an injection could spoil. Each function returns whether its result is right. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

int in_malloc(void)
{
    enum {
        BLOCKS = 64,
        ROUNDS = 100000
    };
    unsigned char *blocks[BLOCKS] = {0};
    int is_right = 1;
    for (unsigned i = 0, random = 1; i < ROUNDS + BLOCKS; i++) {
        unsigned char **block = &blocks[i % BLOCKS];
        is_right &= !*block || **block == i % BLOCKS;
        free(*block);
        random = random * 1103515245 + 12345;
        /* Too large for the thread's cache, so each takes the arena's lock. */
        *block = i < ROUNDS ? malloc(1100 + (random >> 16) % 4000) : NULL;
        if (*block)
            **block = i % BLOCKS;
    }
    return is_right;
}

#if defined(__x86_64__)
#include <immintrin.h>

/* The sums live in vector and x87 registers throughout, and errno is set long before it is read. */
__attribute__((target("avx"))) int in_floating_point(void)
{
    enum {
        ROUNDS = 4000000
    };
    __m256d sums = _mm256_setzero_pd(), steps = _mm256_set_pd(4, 3, 2, 1);
    long double wide_sum = 0;
    *(volatile int *)&errno = EDOM;
    for (int i = 0; i < ROUNDS; i++) {
        sums = _mm256_add_pd(sums, steps);
        wide_sum += 0.5L;
        __asm__ volatile("" : "+x"(sums), "+t"(wide_sum));
    }
    double lanes[4];
    _mm256_storeu_pd(lanes, sums);
    return lanes[0] == ROUNDS && lanes[3] == 4.0 * ROUNDS && wide_sum == ROUNDS * 0.5L &&
           *(volatile int *)&errno == EDOM;
}

#else
#include <arm_sve.h>

/* Only the odd lanes count, so a predicate is live too. Every lane is checked, also past the 128 bits that a system
 * call keeps. */
__attribute__((target("+sve"))) static int sums_in_scalable_vectors(int rounds)
{
    svfloat64_t sums = svdup_f64(0), steps = svdup_f64(1);
    svbool_t all = svptrue_b64(), odd = svdupq_b64(0, 1);
    for (int i = 0; i < rounds; i++) {
        sums = svadd_m(odd, sums, steps);
        __asm__ volatile("" : "+w"(sums), "+Upl"(odd));
    }
    return svaddv(all, sums) == (double)rounds * (double)svcntd() / 2;
}

int in_floating_point(void)
{
    enum {
        ROUNDS = 400000
    };
    double sum = 0;
    *(volatile int *)&errno = EDOM;
    for (int i = 0; i < ROUNDS; i++) {
        sum += 0.5;
        __asm__ volatile("" : "+w"(sum));
    }
    return sum == ROUNDS * 0.5 && (!(getauxval(AT_HWCAP) & HWCAP_SVE) || sums_in_scalable_vectors(ROUNDS)) &&
           *(volatile int *)&errno == EDOM;
}
#endif

int in_dlopen(void)
{
    int is_right = 1;
    for (int i = 0; i < 20; i++) {
        void *library = dlopen("libresolv.so.2", RTLD_NOW);
        is_right &= library && dlsym(library, "ns_initparse") && dlclose(library) == 0;
    }
    return is_right;
}

/* The kernel fails these two with EINTR when a tracer stops them. */
int in_epoll(void)
{
    int poller = epoll_create1(0), result = epoll_wait(poller, &(struct epoll_event){0}, 1, 100);
    close(poller);
    return result == 0;
}

int in_signal_wait(void)
{
    sigset_t wanted, mask;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR2);
    int timed_out = sigtimedwait(&wanted, NULL, &(struct timespec){.tv_nsec = 100000000}) < 0 && errno == EAGAIN;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    return timed_out && !sigismember(&mask, SIGTERM);
}

int in_sleep(void)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    int result = nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return result == 0 && (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec >= 100000000;
}
