/* Measuring the machine while a job makes steps, so that a slower machine can be told from a slower job.
 *
 * The probe is a fixed piece of work of some 40 us. It runs on a core that the job is using: in a virtual machine, one
 * core can be half as fast as the next for seconds on end, so another core tells nothing. */
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <utlist.h>

#include "collector/server/model/run_clock.h"
#include "collector/server/policies/policy.h"
#include "collector/store/machine_samples.h"
#include "collector/support/text.h"
#include "proto/fields.h"
#include "proto/os/hash.h"
#include "proto/os/small_file.h"

enum {
    /* A short run needs turns often and a long one does not, so the interval grows by its first length in so many. */
    FIRST_INTERVAL_MS = 25,
    TURNS_PER_GROWTH = 256,
    LONGEST_INTERVAL_MS = 1000,
    TURNS_PER_SAMPLE = 8,
    /* Getting onto a crowded core takes time, in which we serve nobody. */
    TURN_TIMES_PER_INTERVAL = 10,
    MOST_PROCESSES_ASKED = 3,
    /* The first try finds the caches cold, and in a virtual machine one interrupt takes longer than a try. The job
     * feels neither as much, so only the fastest counts. */
    TRIES_PER_PROBE = 3,
    /* A probe that takes so many times the fastest was interrupted in every try. */
    INTERRUPTED_RATIO = 4,
};

struct gauge {
    bool is_on;
    uint64_t due_ns, turns, fastest_probe_ns, own_cpu_ns;
    cpu_set_t cores;        /* that the open sample is of */
    Pb__MachineSample open; /* its sums over the cores are still the kernel's totals at its start */
};

/* A client's CPU time when the gauge last looked. */
struct gauged {
    uint64_t cpu_ns, main_thread_ns;
};

static const struct state_key GAUGE = {sizeof(struct gauge)}, GAUGED = {sizeof(struct gauged)};

/* Probes compare only if they were the same instructions. Count up for any change to the work or its timing. */
#ifdef __OPTIMIZE__
#define PROBE_NAME "2 optimized " __VERSION__
#else
#define PROBE_NAME "2 " __VERSION__
#endif

/* Loads, stores and branches, as in an interpreter. A chain of arithmetic would follow the clock's rate alone, and miss
 * a busy hyperthread next door. It is aligned since a tight loop's speed depends on where it lies. */
__attribute__((noinline, aligned(64))) static uint32_t sort_numbers(void)
{
    uint32_t numbers[256], random = 1;
    for (size_t count = 0; count < COUNT_OF(numbers); count++) {
        random = random * 1664525 + 1013904223;
        size_t place = count;
        for (; place && numbers[place - 1] > random; place--)
            numbers[place] = numbers[place - 1];
        numbers[place] = random;
    }
    __asm__ volatile("" : : "r"(numbers) : "memory");
    return numbers[0];
}

static uint64_t fastest_try_ns(void)
{
    uint64_t fastest_ns = UINT64_MAX;
    for (int tries = 0; tries < TRIES_PER_PROBE; tries++) {
        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        sort_numbers();
        uint64_t ns = clock_ns(CLOCK_MONOTONIC) - start_ns;
        fastest_ns = ns < fastest_ns ? ns : fastest_ns;
    }
    return fastest_ns;
}

/* Where we may not go to `core`, or it is -1, the probe runs where we are. */
static uint64_t probe_on(int core)
{
    cpu_set_t usual, one;
    CPU_ZERO(&one);
    CPU_SET((size_t)core, &one);
    bool has_moved =
        core >= 0 && sched_getaffinity(0, sizeof usual, &usual) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
    uint64_t probe_ns = fastest_try_ns();
    if (has_moved)
        sched_setaffinity(0, sizeof usual, &usual);
    return probe_ns;
}

struct whereabouts {
    int core; /* -1 if unknown, or if a real-time thread could keep us from ever leaving it */
    bool is_running;
};

static struct whereabouts find_main_thread(pid_t pid)
{
    enum {
        STATE_FIELD = 3,
        CORE_FIELD = 39,
        PRIORITY_FIELD = 40
    }; /* of proc_pid_stat(5) */
    char path[64], text[1024];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, pid);
    char *rest = pid && small_file_read(path, text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    const char *fields[PRIORITY_FIELD + 1] = {0};
    for (int field = STATE_FIELD - 1; field <= PRIORITY_FIELD; field++)
        fields[field] = strsep(&rest, " ");
    if (!fields[PRIORITY_FIELD] || strcmp(fields[PRIORITY_FIELD], "0") != 0)
        return (struct whereabouts){.core = -1};
    return (struct whereabouts){(int)strtol(fields[CORE_FIELD], NULL, 10), fields[STATE_FIELD][0] == 'R'};
}

static bool makes_steps(const struct client *client)
{
    return timeline_pulse(client->recording->timeline).steps > 0;
}

static bool works_for_steps(const struct client *client)
{
    return client_status(client)->has_worker_id || makes_steps(client);
}

/* Ranks and their loaders' workers take turns. One that is asleep passes, since its core's speed holds up nothing. */
static int choose_core(const struct host_job *job, uint64_t turn)
{
    const struct client *client;
    size_t count = 0;
    DL_COUNT(job->clients, client, count);
    client = job->clients;
    for (size_t skipped = count ? turn % count : 0; skipped; skipped--)
        client = client->next;
    struct whereabouts found = {.core = -1};
    for (size_t asked = 0; count-- && asked < MOST_PROCESSES_ASKED && !found.is_running;
         client = client->next ? client->next : job->clients) {
        if (works_for_steps(client)) {
            found = find_main_thread(client->pid);
            asked++;
        }
    }
    return found.core;
}

static cpu_set_t cores_of_ranks(const struct host_job *job)
{
    cpu_set_t all, own;
    CPU_ZERO(&all);
    const struct client *client;
    DL_FOREACH (job->clients, client)
        if (client->pid && makes_steps(client) && sched_getaffinity(client->pid, sizeof own, &own) == 0)
            CPU_OR(&all, &all, &own);
    return all;
}

static void read_kernel_totals(Pb__MachineSample *sample, const cpu_set_t *cores)
{
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IO_WAIT,
        INTERRUPTS,
        SOFT_INTERRUPTS,
        STOLEN,
        COLUMNS
    }; /* of proc_stat(5) */
    static char text[CPU_SETSIZE * 128];
    char *lines = small_file_read("/proc/stat", text, sizeof text) > 0 ? text : NULL;
    uint64_t ns[COLUMNS], tick_ns = NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK);
    for (char *rest; (rest = strsep(&lines, "\n")) && text_starts_with(rest, "cpu");) {
        rest += strlen("cpu");
        bool is_sum = *rest == ' ';
        size_t core = is_sum ? 0 : strtoul(rest, &rest, 10);
        for (int column = 0; column < COLUMNS; column++)
            ns[column] = strtoull(rest, &rest, 10) * tick_ns;
        uint64_t busy_ns = ns[USER] + ns[NICE] + ns[SYSTEM] + ns[INTERRUPTS] + ns[SOFT_INTERRUPTS];
        if (is_sum) {
            PB_SET(sample, busy_ns, busy_ns);
            PB_SET(sample, idle_ns, ns[IDLE] + ns[IO_WAIT]);
            PB_SET(sample, stolen_ns, ns[STOLEN]);
        } else if (CPU_ISSET(core, cores)) {
            PB_SET(sample, cores, sample->cores + 1);
            PB_SET(sample, cores_busy_ns, sample->cores_busy_ns + busy_ns + ns[STOLEN]);
        }
    }
}

/* How much a total has grown since it was last taken. */
static uint64_t take_growth(uint64_t *taken, uint64_t total)
{
    uint64_t growth = minus_or_zero(total, *taken);
    *taken = total;
    return growth;
}

/* The job's and our own, since the last call. A process that we cannot see counts for nothing. */
static void take_cpu_time(struct host_job *job, struct gauge *gauge)
{
    uint64_t sum_ns = 0;
    struct client *client;
    DL_FOREACH (job->clients, client) {
        clockid_t clock;
        struct timespec used;
        struct gauged *gauged = state_of(&client->states, &GAUGED);
        if (client->pid && clock_getcpuclockid(client->pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
            sum_ns += take_growth(&gauged->cpu_ns, (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec);
    }
    PB_SET(&gauge->open, helpers_ns, gauge->open.helpers_ns + sum_ns);
    sum_ns += take_growth(&gauge->own_cpu_ns, clock_ns(CLOCK_PROCESS_CPUTIME_ID));
    PB_SET(&gauge->open, job_ns, gauge->open.job_ns + sum_ns);
}

static uint64_t take_main_threads_time(struct host_job *job)
{
    uint64_t sum_ns = 0;
    struct client *client;
    DL_FOREACH (job->clients, client) {
        char path[64], text[128];
        snprintf(path, sizeof path, "/proc/%d/schedstat", client->pid);
        struct gauged *gauged = state_of(&client->states, &GAUGED);
        if (client->pid && makes_steps(client) && small_file_read(path, text, sizeof text) > 0)
            sum_ns += take_growth(&gauged->main_thread_ns, strtoull(text, NULL, 10));
    }
    return sum_ns;
}

static void begin_sample(struct host_job *job, struct gauge *gauge, uint64_t now_ns)
{
    Pb__MachineSample ended = gauge->open, *next = &gauge->open;
    pb__machine_sample__init(next);
    PB_SET(next, start_ns, now_ns);
    cpu_set_t cores = cores_of_ranks(job);
    read_kernel_totals(next, &cores);
    PB_SET(&ended, end_ns, now_ns);
    ended.busy_ns = minus_or_zero(next->busy_ns, ended.busy_ns);
    ended.idle_ns = minus_or_zero(next->idle_ns, ended.idle_ns);
    ended.stolen_ns = minus_or_zero(next->stolen_ns, ended.stolen_ns);
    ended.helpers_ns = minus_or_zero(ended.helpers_ns, take_main_threads_time(job));
    /* The totals of different cores do not subtract. The job is then taken to have had them to itself. */
    ended.cores_busy_ns =
        CPU_EQUAL(&cores, &gauge->cores) ? minus_or_zero(next->cores_busy_ns, ended.cores_busy_ns) : ended.job_ns;
    gauge->cores = cores;
    if (ended.has_start_ns)
        store_add_machine_sample(job->store, &ended, (uint32_t)hash_text(PROBE_NAME, 0));
}

static void take_turn(struct host_job *job, struct gauge *gauge, uint64_t now_ns)
{
    /* At each turn, since a loader's workers come and go. What the first finds is in no sample. */
    take_cpu_time(job, gauge);
    if (gauge->turns++ % TURNS_PER_SAMPLE == 0)
        begin_sample(job, gauge, now_ns);
    uint64_t probe_ns = probe_on(choose_core(job, gauge->turns));
    if (probe_ns && (!gauge->fastest_probe_ns || probe_ns < gauge->fastest_probe_ns))
        gauge->fastest_probe_ns = probe_ns;
    if (probe_ns && probe_ns < INTERRUPTED_RATIO * gauge->fastest_probe_ns) {
        PB_SET(&gauge->open, probes, gauge->open.probes + 1);
        PB_SET(&gauge->open, probe_ns, gauge->open.probe_ns + probe_ns);
    }
}

static bool has_made_steps(const struct host_job *job)
{
    const struct client *client;
    DL_FOREACH (job->clients, client)
        if (makes_steps(client))
            return true;
    return false;
}

static uint64_t interval_ns(const struct gauge *gauge, uint64_t turn_ns)
{
    double usual_ms = FIRST_INTERVAL_MS * (1 + (double)gauge->turns / TURNS_PER_GROWTH);
    return (uint64_t)fmax(fmin(usual_ms, LONGEST_INTERVAL_MS) * NS_PER_MS, (double)turn_ns * TURN_TIMES_PER_INTERVAL);
}

static int take_turn_if_due(struct host_job *job, int sleep_ms)
{
    if (!sleep_ms)
        return 0;
    struct gauge *gauge = state_of(&job->states, &GAUGE);
    uint64_t now_ns = run_clock_now();
    if (now_ns >= gauge->due_ns) {
        gauge->is_on = has_made_steps(job);
        if (gauge->is_on)
            take_turn(job, gauge, now_ns);
        gauge->due_ns = now_ns + interval_ns(gauge, run_clock_now() - now_ns);
    }
    uint64_t left_ms = (gauge->due_ns - now_ns) / NS_PER_MS + 1;
    return gauge->is_on && left_ms < (uint64_t)sleep_ms ? (int)left_ms : sleep_ms;
}

const struct policy POLICY_GAUGE = {.before_sleep = take_turn_if_due};
