/* Ancestry alone does not tell: one shell or test runner starts many jobs, and Slurm starts one job's ranks under no
 * common parent of their own. So ranks are matched by what their launcher told them, and the rest follow their rank. */
#include "tools/attach/members.h"

#include <unistd.h>

#include "collector/timeline/text.h"
#include "proto/fields.h"
#include "proto/hash.h"
#include "tools/attach/refusals.h"
#include "tools/terminal.h"

struct candidate {
    struct host_process process;
    struct candidate *parent;
    char *environment, *command;
    uint64_t signature; /* the same in all of a job's ranks, and in what they start. 0 in any other process */
    bool is_member;
};

typedef ARRAY(struct candidate) candidates;

static bool is_one_of_several(const char *environment)
{
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"};
    bool has_number = process_variable(environment, "SLURM_PROCID") || process_variable(environment, "PMI_RANK") ||
                      process_variable(environment, "OMPI_COMM_WORLD_RANK");
    for (size_t i = 0; i < COUNT_OF(sizes) && has_number; i++)
        if (process_variable(environment, sizes[i]))
            return strtol(process_variable(environment, sizes[i]), NULL, 10) > 1;
    return false;
}

static uint64_t signature_of(const struct candidate *candidate)
{
    static const char *const marks[] = {"MASTER_ADDR", "MASTER_PORT",  "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE",
                                        "PMI_KVSNAME", "SLURM_JOB_ID", "SLURM_STEP_ID"};
    const char *environment = candidate->environment;
    if (!process_variable(environment, "RANK") && !process_variable(environment, "LOCAL_RANK") &&
        !is_one_of_several(environment))
        return 0;
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (process_variable(environment, marks[i]))
            hash = hash_text(process_variable(environment, marks[i]), hash + i);
    if (!hash) {
        /* Only a common launcher makes such ranks one job. */
        const struct candidate *parent = candidate->parent;
        return parent && parent->signature ? parent->signature : (uint64_t)candidate->process.parent + 1;
    }
    /* Two containers may each have a job at 127.0.0.1:29500. */
    uint64_t place[] = {process_namespace(candidate->process.pid, "net"),
                        (uint64_t)process_status_number(candidate->process.pid, "Uid")};
    return hash_bytes(place, sizeof place, hash);
}

static struct candidate *find(const candidates *all, pid_t pid)
{
    for (size_t i = all->count; i--;)
        if (all->items[i].process.pid == pid)
            return &all->items[i];
    return NULL;
}

/* Oldest first, so that a parent comes before its children. */
static candidates list_candidates(void)
{
    host_processes processes = processes_list();
    candidates all = {0};
    ARRAY_EXTEND(&all, processes.count);
    all.count = 0;
    ARRAY_EACH (process, &processes) {
        struct candidate *candidate = &all.items[all.count];
        *candidate = (struct candidate){.process = *process,
                                        .parent = find(&all, process->parent),
                                        .environment = process_file(process->pid, "environ"),
                                        .command = process_file(process->pid, "cmdline")};
        candidate->signature = signature_of(candidate);
        all.count++;
    }
    ARRAY_FREE(&processes);
    return all;
}

static bool runs_python(const struct candidate *candidate)
{
    struct image image;
    bool is_python = image_open(&image, candidate->process.pid) == 0 && image_is_python(&image);
    image_close(&image);
    return is_python;
}

/* The name of the script that Python runs, or "". */
static const char *script_of(const struct candidate *candidate)
{
    const char *word = candidate->command && *candidate->command ? strchr(candidate->command, '\0') + 1 : "";
    while (word[0] == '-' && word[1] != 'c')
        word = strchr(word, '\0') + 1;
    return word[0] == '-' ? "" : basename(word);
}

static bool is_started_by_multiprocessing(const struct candidate *candidate)
{
    for (const char *word = candidate->command; word && *word; word = strchr(word, '\0') + 1)
        if (text_starts_with(word, "from multiprocessing.") || text_starts_with(word, "--multiprocessing-fork"))
            return true;
    return false;
}

/* Whether its parent is a rank of the same job, or what mp.spawn leaves of one. */
static bool belongs_with_parent(const struct candidate *candidate)
{
    const struct candidate *parent = candidate->parent;
    if (!parent)
        return false;
    if (candidate->signature && candidate->signature == parent->signature)
        return true;
    /* Lightning's rank 0 starts the others by running its own script again, and was itself given no variables. */
    bool is_peer =
        candidate->signature && (script_of(candidate)[0] && strcmp(script_of(candidate), script_of(parent)) == 0);
    return (is_peer || candidate->process.is_fork || is_started_by_multiprocessing(candidate)) && runs_python(parent);
}

static void add_descendants(candidates *all)
{
    ARRAY_EACH (candidate, all)
        candidate->is_member |= candidate->parent && candidate->parent->is_member;
}

static void add_with_parents(struct candidate *candidate)
{
    candidate->is_member = true;
    while (belongs_with_parent(candidate))
        (candidate = candidate->parent)->is_member = true;
}

static bool is_launcher(const candidates *all, const struct candidate *candidate)
{
    ARRAY_EACH (child, all)
        if (child->parent == candidate && child->signature && !belongs_with_parent(child))
            return true;
    return false;
}

static const char *find_rival_jobs(const candidates *all, pid_t pid)
{
    const struct candidate *first = NULL;
    ARRAY_EACH (candidate, all) {
        if (!candidate->is_member || !process_variable(candidate->environment, "LOCAL_RANK") ||
            is_launcher(all, candidate))
            continue;
        if (first && first->signature != candidate->signature)
            return phrase("process %d has more than one job under it: give a process of one, such as %d or %d", pid,
                          first->process.pid, candidate->process.pid);
        first = first ? first : candidate;
    }
    return NULL;
}

static host_processes take_members(candidates *all)
{
    host_processes members = {0};
    ARRAY_EACH (candidate, all)
        if (candidate->is_member && !is_launcher(all, candidate) && runs_python(candidate))
            *ARRAY_PUSH(&members) = candidate->process;
    ARRAY_EACH (candidate, all) {
        free(candidate->environment);
        free(candidate->command);
    }
    ARRAY_FREE(all);
    return members;
}

host_processes job_members(pid_t pid, const char **problem)
{
    candidates all = list_candidates();
    /* A thread's id will do too. */
    struct candidate *given = find(&all, (pid_t)process_status_number(pid, "Tgid"));
    if (given)
        add_with_parents(given);
    add_descendants(&all);
    *problem = find_rival_jobs(&all, pid);

    ARRAY_EACH (member, &all) {
        if (!member->is_member || !member->signature ||
            (member->parent && member->parent->signature == member->signature))
            continue;
        ARRAY_EACH (other, &all)
            if (other->signature == member->signature && !other->is_member)
                add_with_parents(other);
    }
    add_descendants(&all);
    return take_members(&all);
}

host_processes job_members_now(const host_processes *members)
{
    host_processes all = processes_list(), renewed = {0};
    ARRAY_EACH (process, &all) {
        bool is_known = false, is_new_child = false;
        ARRAY_EACH (member, members)
            is_known |= member->pid == process->pid && member->started == process->started;
        ARRAY_EACH (member, &renewed)
            is_new_child |= member->pid == process->parent;
        if (is_known || (is_new_child && runs_python(&(struct candidate){.process = *process})))
            *ARRAY_PUSH(&renewed) = *process;
    }
    ARRAY_FREE(&all);
    return renewed;
}
