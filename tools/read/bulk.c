#include "tools/read/bulk.h"

#include "tools/read/follower.h"
#include "tools/read/parallel.h"
#include "tools/read/trainings.h"

static struct digest read_again(struct run *run, size_t host, struct host_reading reading, struct follower *follower)
{
    const struct run_host *known = &run->hosts.items[host];
    reading.plan = &run->plan;
    reading.host_count = 1;
    reading.known_processes = run->process_table;
    reading.known_parts = run->parts.items + known->first_part;
    reading.part_count = known->end_part - known->first_part;
    char **paths = allocate(reading.part_count, sizeof *paths);
    for (size_t i = 0; i < reading.part_count; i++)
        paths[i] = reading.known_parts[i]->path;
    reading.paths = paths;
    struct digest digest = digest_read(&reading, follower ? follower_digest(follower, &reading) : NULL);
    for (size_t i = 0; i < reading.part_count; i++)
        reading.known_parts[i]->has_bad_window |= digest.parts.items[i]->has_bad_window;
    free(paths);
    return digest;
}

#define PROCESSES_EACH(slot, run, host)                                                                                \
    for (__auto_type(slot) = (run)->processes.items + (run)->hosts.items[host].first_process;                          \
         (slot) < (run)->processes.items + (run)->hosts.items[host].end_process; (slot)++)

static struct process *owner_of(const struct run *run, size_t host, const struct process *read)
{
    struct process *process = run_find_process(run, read->id);
    return process && process->part->host == host ? process : NULL;
}

static void renumber_windows(window_list *windows, uint32_t new_first)
{
    ARRAY_EACH (window, windows) {
        uint32_t count = (uint32_t)minus_or_zero(window->end_step, window->first_step);
        window->precedes_steps |= window->first_step < new_first && window->end_step <= new_first;
        window->first_step = (uint32_t)minus_or_zero(window->first_step, new_first);
        window->end_step = (uint32_t)minus_or_zero(window->end_step, new_first);
        window->unnumbered_steps += count - (uint32_t)minus_or_zero(window->end_step, window->first_step);
    }
}

static bool holds_pause(const struct process *process, const struct window *window)
{
    ARRAY_EACH (pause, &process->pauses) {
        /* A pause's edges are known only roughly. */
        uint64_t margin_ns = (pause->to_ns - pause->from_ns) / 100;
        if (window->start_ns + margin_ns < pause->to_ns && window->end_ns > pause->from_ns + margin_ns)
            return true;
    }
    /* A thread's time is counted when it is next heard of, so the window in which such a step ended has some of it. */
    return process->pauses.count &&
           process_steps(process, (struct step_range){window->first_step, window->end_step}).is_paused;
}

static bool is_mostly_deep(const struct process *process, const struct window *window)
{
    if (!process->sets_deep_steps_aside)
        return false;
    /* One in which no step ended lies within the step that it began in. */
    uint32_t end_step = window->end_step > window->first_step ? window->end_step : window->first_step + 1;
    struct step steps = process_steps(process, (struct step_range){window->first_step, end_step});
    return 2 * steps.deep > steps.bucket.count;
}

/* A running job has moved on since the first reading. The windows that it has begun since are left out. */
static void move_windows(const struct process *process, window_list *read, window_list *to)
{
    uint64_t known_until_ns = process->part->is_being_written ? process->part->info->written_ns : UINT64_MAX;
    if (process->is_cut)
        windows_cut(read, &process->cut);
    renumber_windows(read, process->unnumbered_steps);
    ARRAY_EACH (window, read) {
        window->is_paused = holds_pause(process, window) || is_mostly_deep(process, window);
        if (window->start_ns > known_until_ns)
            window_free(window);
        else
            *ARRAY_PUSH(to) = *window;
    }
    ARRAY_FREE(read);
}

static void keep_windows(struct run *run, const struct process *wanted)
{
    size_t host = wanted->part->host;
    struct host_reading reading = {.content = CONTENT_WINDOWS, .names = run->names, .only = wanted};
    struct digest digest = read_again(run, host, reading, run->plan.follower);
    ARRAY_EACH (read, &digest.processes) {
        struct process *process = owner_of(run, host, *read);
        if (process && !process->keeps_windows)
            move_windows(process, &(*read)->kept_windows.list, &process->kept_windows.list);
    }
    PROCESSES_EACH (process, run, host)
        (*process)->keeps_windows |= reading_takes(&reading, *process);
    digest_free(&digest);
}

const window_list *process_windows(const struct process *process)
{
    if (process->has_lent_windows)
        return &process->lent_windows;
    if (!process->keeps_windows)
        keep_windows(process->part->run, process);
    return &process->kept_windows.list;
}

struct visit {
    struct run *run;
    struct window_visitor visitor;
    ARRAY(size_t) hosts;
};

struct visited_host {
    struct names *names;
    void *folded;
};

static void take_back_windows(const struct run *run, size_t host)
{
    PROCESSES_EACH (process, run, host) {
        windows_free(&(*process)->lent_windows);
        (*process)->has_lent_windows = false;
    }
}

static void *lend_and_fold(void *context, size_t index)
{
    const struct visit *visit = context;
    struct run *run = visit->run;
    size_t host = visit->hosts.items[index];
    struct visited_host *visited = allocate(1, sizeof *visited);
    visited->names = names_new();
    struct digest digest =
        read_again(run, host, (struct host_reading){.content = CONTENT_WINDOWS, .names = visited->names}, NULL);
    ARRAY_EACH (read, &digest.processes) {
        struct process *process = owner_of(run, host, *read);
        if (process)
            move_windows(process, &(*read)->kept_windows.list, &process->lent_windows);
    }
    digest_free(&digest);
    PROCESSES_EACH (process, run, host)
        (*process)->has_lent_windows = true;
    if (visit->visitor.fold) {
        visited->folded = visit->visitor.fold(visit->visitor.context, host, visited->names);
        take_back_windows(run, host);
    }
    return visited;
}

static void merge_and_take_back(void *context, size_t index, void *result)
{
    const struct visit *visit = context;
    struct visited_host *visited = result;
    size_t host = visit->hosts.items[index], count = visited->names->symbols.count;
    const struct symbol **symbols = allocate(count, sizeof *symbols);
    for (size_t i = 0; i < count; i++)
        symbols[i] = names_adopt(visit->run->names, visited->names->symbols.items[i]);
    PROCESSES_EACH (process, visit->run, host)
        windows_rename(&(*process)->lent_windows, symbols);
    visit->visitor.merge(visit->visitor.context, host, visited->folded, symbols, count);
    take_back_windows(visit->run, host);
    free(symbols);
    names_free(visited->names);
    free(visited);
}

void run_visit_windows(struct run *run, struct window_visitor visitor)
{
    struct visit visit = {.run = run, .visitor = visitor};
    for (size_t host = 0; host < run->hosts.count; host++)
        if (visitor.hosts[host])
            *ARRAY_PUSH(&visit.hosts) = host;
    parallel_run((struct parallel_work){&visit, visit.hosts.count, lend_and_fold, merge_and_take_back});
    ARRAY_FREE(&visit.hosts);
}

void run_hold_collectives(struct run *run, size_t host)
{
    if (!run->plan.is_exact || run->hosts.items[host].holds_collectives)
        return;
    run->hosts.items[host].holds_collectives = true;
    struct digest digest =
        read_again(run, host, (struct host_reading){.content = CONTENT_COLLECTIVES, .names = run->names}, NULL);
    ARRAY_EACH (read, &digest.processes) {
        struct process *process = owner_of(run, host, *read);
        if (!process)
            continue;
        collective_list *list = &(*read)->collectives.sample;
        if (process->is_cut)
            collectives_cut(list, &process->cut);
        collectives_renumber(list, process->unnumbered_steps);
        ARRAY_EACH (collective, list)
            *ARRAY_PUSH(&process->collectives.sample) = *collective;
        ARRAY_FREE(list);
    }
    digest_free(&digest);
}

void run_release_collectives(struct run *run, size_t host)
{
    if (!run->plan.is_exact || run->hosts.count == 1)
        return;
    run->hosts.items[host].holds_collectives = false;
    PROCESSES_EACH (process, run, host)
        ARRAY_FREE(&(*process)->collectives.sample);
}
