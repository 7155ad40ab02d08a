#include "preload/recorder/identity.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/guest/fork_reset.h"
#include "preload/guest/proc_reader.h"
#include "preload/recorder/memory.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/software.h"
#include "proto/fields.h"
#include "proto/framing.h"
#include "proto/os/affix.h"
#include "proto/os/hash.h"
#include "proto/source_kinds.h"

enum {
    REASON_BYTES = 400
};

struct identity identity;

struct facts {
    Pb__Status status;
    Pb__SourceState states[SOURCE_COUNT];
    char reasons[SOURCE_COUNT][REASON_BYTES];
};

/* A leaf lock, over `facts`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct facts facts = {.status = PB__STATUS__INIT};
static _Atomic bool has_news;

/* With the lock held. */
static void publish_role(void)
{
    has_news = true;
    if (shared.header && framed_size(&facts.status.base) <= sizeof shared.header->role)
        framing_write(shared.header->role, &facts.status.base);
}

/* The script or module that Python runs. Behind a launcher such as torchrun, the script that the launcher will run. */
static const char *python_script(int argc, char **argv)
{
    int first = 1;
    for (; first < argc && argv[first][0] == '-' && argv[first][1]; first++) {
        const char *option = argv[first];
        const char *letter = option[1] == '-' ? NULL : strpbrk(option, "cmWX");
        const char *value = !letter ? "" : letter[1] ? letter + 1 : first + 1 < argc ? argv[++first] : "";
        if (letter && *letter == 'c') {
            identity.runs_own_command = !strstr(value, "from multiprocessing.");
            return "python";
        }
        if (letter && *letter == 'm') {
            if (letter[1])
                return value;
            break;
        }
    }
    for (int i = first; i < argc; i++)
        if (text_ends_with(argv[i], ".py") && argv[i][0] != '-')
            return argv[i];
    return first < argc && argv[first][0] != '-' ? argv[first] : "python";
}

void identity_load(int argc, char **argv, bool is_python)
{
    const char *path = is_python ? python_script(argc, argv) : argc > 0 ? argv[0] : "program";
    snprintf(identity.script, sizeof identity.script, "%s", basename(path));
    if (is_python)
        software_locate(path);
    uint64_t hash = 0;
    for (int i = 1; i < argc; i++)
        hash = hash_text(argv[i], hash);
    identity.arguments = (uint16_t)hash;
}

void identity_begin_recording(void)
{
    identity.process = random_id();
    identity.uses_tsc = clock_tsc_is_safe();
    identity.start_tick = clock_tick(identity.uses_tsc);
    if (identity.is_attached)
        identity.parent = 0; /* an id from an earlier run */
    else
        identity_read_launcher_variables();
}

RESET_IN_FORK_CHILD(become_child)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (identity.process)
        identity.parent = identity.process;
    identity.process = 0;
    identity.is_attached = false;
    settings.inherited_key = true;
    facts.status = (Pb__Status)PB__STATUS__INIT;
    facts.states[PB__SOURCE__SOURCE_CUDA] = PB__SOURCE_STATE__SOURCE_IDLE;
    facts.reasons[PB__SOURCE__SOURCE_CUDA][0] = '\0';
}

/* A value that is gone stays as it was: Lightning deletes WORLD_SIZE when it has finished. */
static bool read_number(const char *variable, protobuf_c_boolean *has_value, uint32_t *value)
{
    const char *text = variable ? getenv(variable) : NULL;
    char *end;
    unsigned long number = text ? strtoul(text, &end, 10) : 0;
    if (!text || end == text || number > INT32_MAX)
        return false;
    *has_value = true;
    *value = (uint32_t)number;
    return true;
}

/* Slurm gives a batch script, and the shell of salloc, the variables of task 0 and the allocation's number of tasks.
 * Only the steps that srun makes have ordinary numbers. */
static bool is_slurm_task(uint32_t rank)
{
    protobuf_c_boolean is_step = false;
    read_number("SLURM_STEP_ID", &is_step, &(uint32_t){0});
    return is_step || rank;
}

void identity_read_launcher_variables(void)
{
    /* Inner launchers come first: under srun and torchrun, SLURM_PROCID numbers the torchruns. */
    static const struct {
        const char *rank, *local_rank, *world_size;
    } families[] = {
        {"RANK", "LOCAL_RANK", "WORLD_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"},
        {"PMI_ID", "MPI_LOCALRANKID", "PMI_SIZE"},
        {NULL, "LOCAL_RANK", "WORLD_SIZE"},
        {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"}, /* last */
    };
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    Pb__Status *status = &facts.status;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (!getenv(families[i].rank ? families[i].rank : families[i].local_rank))
            continue;
        status->has_rank = read_number(families[i].rank, &status->has_rank, &status->rank);
        read_number(families[i].local_rank, &status->has_local_rank, &status->local_rank);
        if (i + 1 < COUNT_OF(families) || is_slurm_task(status->rank))
            read_number(families[i].world_size, &status->has_world_size, &status->world_size);
        break;
    }
    if (!read_number("NODE_RANK", &status->has_node_rank, &status->node_rank))
        read_number("GROUP_RANK", &status->has_node_rank, &status->node_rank);
    read_number("TORCHELASTIC_RESTART_COUNT", &status->has_restart_count, &status->restart_count);
    PB_SET(status, rendezvous, rendezvous_from_environment());
    publish_role();
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void identity_set_process_group(uint32_t rank, uint32_t size)
{
    pthread_mutex_lock(&lock);
    PB_SET(&facts.status, group_rank, rank);
    PB_SET(&facts.status, group_size, size);
    publish_role();
    pthread_mutex_unlock(&lock);
}

void identity_set_worker(uint32_t worker_id)
{
    pthread_mutex_lock(&lock);
    PB_SET(&facts.status, worker_id, worker_id);
    publish_role();
    pthread_mutex_unlock(&lock);
}

bool identity_is_worker(void)
{
    pthread_mutex_lock(&lock);
    bool is_worker = facts.status.has_worker_id;
    pthread_mutex_unlock(&lock);
    return is_worker;
}

void identity_set_gil_is_held(bool is_held)
{
    pthread_mutex_lock(&lock);
    facts.status.has_gil_is_held |= is_held;
    facts.status.gil_is_held = is_held;
    has_news = true;
    pthread_mutex_unlock(&lock);
}

void identity_set_has_no_gil(bool has_none)
{
    pthread_mutex_lock(&lock);
    if (facts.status.is_without_gil != has_none) {
        PB_SET(&facts.status, is_without_gil, has_none);
        has_news = true;
    }
    pthread_mutex_unlock(&lock);
}

void source_set_state(Pb__Source source, Pb__SourceState state, const char *reason)
{
    reason = reason ? reason : "";
    pthread_mutex_lock(&lock);
    if (facts.states[source] != state || strncmp(facts.reasons[source], reason, REASON_BYTES - 1) != 0) {
        facts.states[source] = state;
        snprintf(facts.reasons[source], REASON_BYTES, "%s", reason);
        has_news = true;
    }
    pthread_mutex_unlock(&lock);
}

void identity_fill_hello(Pb__Hello *hello)
{
    PB_SET(hello, protocol, PROTOCOL_VERSION);
    PB_SET(hello, process, identity.process);
    PB_SET(hello, parent, identity.parent);
    PB_SET(hello, pid, (uint32_t)getpid());
    PB_SET(hello, parent_pid, (uint32_t)getppid());
    PB_SET_TEXT(hello, script, identity.script);
    hello->python = identity.python;
    PB_SET(hello, attached, identity.is_attached);
    PB_SET(hello, uses_tsc, identity.uses_tsc);
    PB_SET(hello, start_tick, identity.start_tick);
    PB_SET(hello, run_key, settings.run_key);
    PB_SET(hello, inherited_key, settings.inherited_key);
    PB_SET_TEXT(hello, run_name, settings.run_name);
    PB_SET_TEXT(hello, directory, settings.directory);
    PB_SET(hello, max_disk_bytes, settings.max_disk_bytes);
    PB_SET(hello, hang_ns, settings.hang_ns);
    PB_SET_TEXT(hello, step_marker, settings.step_marker);
}

bool identity_has_news(void)
{
    return has_news;
}

static uint64_t second_number_in(const char *path)
{
    char text[128];
    const char *second = proc_reader_read_file(path, text, sizeof text) > 0 ? strchr(text, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) : 0;
}

Pb__Status *identity_status(void)
{
    static struct facts copy;
    static uint64_t losses[LOSS_KIND_COUNT];
    static Pb__SourceStatus sources[SOURCE_COUNT], *source_list[SOURCE_COUNT];

    pthread_mutex_lock(&lock);
    has_news = false;
    copy = facts;
    pthread_mutex_unlock(&lock);

    for (int kind = 0; kind < LOSS_KIND_COUNT; kind++)
        losses[kind] = shared.header->losses[kind];
    for (unsigned i = 0; i < SOURCE_COUNT; i++) {
        pb__source_status__init(source_list[i] = &sources[i]);
        PB_SET(&sources[i], source, (Pb__Source)i);
        PB_SET(&sources[i], state,
               source_is_wanted((Pb__Source)i) ? copy.states[i] : PB__SOURCE_STATE__SOURCE_DISABLED);
        sources[i].reason = copy.reasons[i];
    }
    copy.status.losses = losses;
    copy.status.n_losses = LOSS_KIND_COUNT;
    copy.status.sources = source_list;
    copy.status.n_sources = SOURCE_COUNT;
    copy.status.software = software_describe(identity.is_attached);
    PB_SET(&copy.status, arguments, identity.arguments);
    PB_SET(&copy.status, resident_bytes, second_number_in("/proc/self/statm") * (uint64_t)getpagesize());
    PB_SET(&copy.status, run_delay_ns, second_number_in("/proc/self/schedstat"));
    return &copy.status;
}
