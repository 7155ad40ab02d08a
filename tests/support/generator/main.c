/* generate-run: writes a made-up job of any size through the real timeline and store. */
#include <err.h>
#include <ftw.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "collector/format/layout.h"
#include "collector/store/machine_samples.h"
#include "collector/support/message.h"
#include "collector/support/text.h"
#include "proto/arch/clock.h"
#include "proto/fields.h"
#include "proto/os/hash.h"
#include "tests/support/generator/condensed.h"

static struct plan plan = {.ranks = 8,
                           .steps = 100,
                           .per_host = 8,
                           .layers = 4,
                           .seed = 1,
                           .skew_ms = 5,
                           .straggler = -1,
                           .straggler_ms = 50,
                           .save_every = 10,
                           .noise_percent = 1};
static double detail_mib = 1, start_s = 1750000000, absent_ranks, is_condensed, live_ms, hang_s;
static struct condensed_options condensing = {.summary_mib = 8, .plain_segments = 2, .jobs = 1};

static const struct {
    const char *name;
    double *value;
    const char *help; /* begins with the value's name, in capitals, if it takes one */
} OPTIONS[] = {
    {"ranks", &plan.ranks, "N"},
    {"steps", &plan.steps, "N, of about 100 ms"},
    {"per-host", &plan.per_host, "N ranks on each host"},
    {"layers", &plan.layers, "N, each with two collectives a step"},
    {"gpu", &plan.gpu, "with kernels, NCCL and device memory"},
    {"straggler", &plan.straggler, "RANK sleeps in read_shard (data.py:27)"},
    {"straggler-since", &plan.straggler_since, "STEP"},
    {"straggler-ms", &plan.straggler_ms, "MS a step"},
    {"slower", &plan.slower_percent, "PERCENT of a step is added to augment (data.py:55), on every rank"},
    {"slower-since", &plan.slower_since, "STEP"},
    {"slower-kernel", &plan.slower_kernel, "added to Attention.forward and its flash_fwd_kernel instead"},
    {"slower-forward", &plan.slower_forward, "added to the host's time in MLP.forward instead"},
    {"check-ms", &plan.check_ms, "MS a step in check_weights, which is otherwise not called"},
    {"extracted", &plan.extracted, "the optimizer is called through a function of its own, update"},
    {"wait-ms", &plan.wait_ms, "MS a step that train waits for its loader"},
    {"save-ms", &plan.save_ms, "MS asleep in save, which is otherwise not called"},
    {"save-every", &plan.save_every, "N steps"},
    {"work", &plan.work_percent, "PERCENT more work in everything, as from a larger batch"},
    {"crowded", &plan.crowded_percent, "PERCENT of the time is spent waiting for a core that other programs have"},
    {"crowds-itself", &plan.crowds_itself, "the job's own threads have that core instead"},
    {"unmeasured", &plan.unmeasured, "with no samples of the machine, as in an imported run"},
    {"noise", &plan.noise_percent, "PERCENT by which the machine's speed wanders, over some 20 steps"},
    {"speed", &plan.speed_percent, "PERCENT by which the machine is slower at everything"},
    {"probe", &plan.probe_percent, "PERCENT by which the probe alone is slower, on top of that"},
    {"backward-noise", &plan.backward_noise_percent, "PERCENT by which the backward pass wanders on its own"},
    {"skew-ms", &plan.skew_ms, "MS by which the hosts' clocks differ"},
    {"no-sequence", &plan.no_sequence, "collectives have no numbers"},
    {"attached", &plan.attached, "each rank is recorded from a moment in the first tenth of the steps, then detached"},
    {"detail-mib", &detail_mib, "MIB of detail kept on each host"},
    {"start", &start_s, "SECONDS since 1970"},
    {"absent", &absent_ranks, "N more ranks are in the process group, and not in the run"},
    {"condensed", &is_condensed, "as the condenser would leave it, without playing every step. It has no detail"},
    {"summary-mib", &condensing.summary_mib, "MIB for each host's summaries, with --condensed"},
    {"plain-segments", &condensing.plain_segments,
     "N, each 1/16 of that, follow the condensed file. A collector leaves 1 to 6"},
    {"jobs", &condensing.jobs, "N processes write the hosts, with --condensed"},
    {"live", &live_ms, "MS of real time for each step: all hosts are written together, as by a running job"},
    {"hang", &hang_s, "SECONDS for which it is hung after its last step, with --live"},
    {"seed", &plan.seed, "N"},
};

static const char *parse_arguments(int argc, char **argv)
{
    struct option options[COUNT_OF(OPTIONS) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        options[i] = (struct option){.name = OPTIONS[i].name, .has_arg = OPTIONS[i].help[0] < 'a'};
    int index, result;
    while ((result = getopt_long(argc, argv, "", options, &index)) == 0)
        *OPTIONS[index].value = optarg ? strtod(optarg, NULL) : 1;
    if (result == -1 && optind == argc - 1 && fmin(fmin(plan.ranks, plan.steps), fmin(plan.per_host, plan.layers)) >= 1)
        return argv[optind];
    fputs("usage: generate-run [options] RUN\n", stderr);
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        fprintf(stderr, "  --%-17s%s\n", OPTIONS[i].name, OPTIONS[i].help);
    exit(2);
}

static double *wandering_speeds(uint64_t random, double usual, double noise_percent)
{
    const double memory = 0.95;
    double wander = random_normal(&random);
    double *speeds = allocate((size_t)plan.steps, sizeof *speeds);
    for (uint32_t step = 0; step < plan.steps; step++) {
        wander = memory * wander + sqrt(1 - memory * memory) * random_normal(&random);
        speeds[step] = usual * exp(wander * noise_percent / 100);
    }
    return speeds;
}

static struct player new_player(uint32_t rank)
{
    return (struct player){.plan = &plan, .rank = rank, .random = (uint64_t)plan.seed << 40 | (rank + 1)};
}

/* Plays all ranks together without recording them. Returns when the last of them enters each collective. */
static uint64_t *rehearse(void)
{
    uint32_t ranks = (uint32_t)plan.ranks, stretches = stretch_count(&plan);
    uint64_t *last_entries = allocate((size_t)plan.steps * stretches, sizeof *last_entries), *last = last_entries;
    struct player *players = allocate(ranks, sizeof *players);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        players[rank] = new_player(rank);
        play_start(&players[rank]);
    }
    for (uint32_t step = 0; step < plan.steps; step++) {
        for (uint32_t stretch = 0; stretch < stretches; stretch++, last++) {
            for (uint32_t rank = 0; rank < ranks; rank++) {
                uint64_t entry_ns = play_stretch(&players[rank], step, stretch);
                *last = entry_ns > *last ? entry_ns : *last;
            }
            for (uint32_t rank = 0; rank < ranks; rank++)
                play_collective_end(&players[rank], step, stretch, *last);
        }
        for (uint32_t rank = 0; rank < ranks; rank++)
            play_step_end(&players[rank], step);
    }
    free(players);
    return last_entries;
}

static void begin_rank(struct player *player, struct store *store, Pb__Status *status, const uint64_t *last_entries)
{
    player->recording = recording_begin(store, player->rank + 1, FIRST_PID + player->rank, "");
    player->builder = allocate(1, sizeof *player->builder);
    pb__status__init(status);
    PB_SET(status, group_rank, player->rank);
    PB_SET(status, group_size, (uint32_t)(plan.ranks + absent_ranks));
    Pb__Process *process = &player->recording->process;
    process->status = status;
    process->python = "3.12.7";
    PB_SET_TEXT(process, script, "train.py");
    PB_SET(process, attached, plan.attached != 0);
    if (plan.attached)
        player->heard_from_ns = last_entries[(player->rank + 1) * UINT64_C(2654435761) %
                                             ((uint64_t)plan.steps * stretch_count(&plan) / 10 + 1)];
    play_start(player);
}

static void play_step(struct player *player, uint32_t step, const uint64_t *last_entries)
{
    Pb__Status *status = player->recording->process.status;
    PB_SET(status, resident_bytes,
           (UINT64_C(3) << 30) + step * UINT64_C(65536) + player->rank % 7 * (UINT64_C(9) << 20));
    PB_SET(status, sender_cpu_ns, player->now_ns / 200);
    timeline_set_usage(player->recording->timeline, status->resident_bytes,
                       (uint64_t)((double)player->now_ns * plan.crowded_percent / 100));
    for (uint32_t stretch = 0; stretch < stretch_count(&plan); stretch++) {
        play_stretch(player, step, stretch);
        play_collective_end(player, step, stretch, last_entries[(size_t)step * stretch_count(&plan) + stretch]);
    }
    play_step_end(player, step);
    player_flush(player);
}

/* One core, which is always busy. */
static void sample_machine(struct store *store, double speed, uint64_t start_ns, uint64_t end_ns)
{
    const uint64_t probes = 4;
    Pb__MachineSample sample = PB__MACHINE_SAMPLE__INIT;
    PB_SET(&sample, start_ns, start_ns);
    PB_SET(&sample, end_ns, end_ns);
    PB_SET(&sample, probes, probes);
    PB_SET(&sample, probe_ns, probes * (uint64_t)(40e3 * speed * (1 + plan.probe_percent / 100)));
    PB_SET(&sample, busy_ns, end_ns - start_ns);
    PB_SET(&sample, job_ns, sample.busy_ns * (uint64_t)(plan.crowds_itself ? 100 : 100 - plan.crowded_percent) / 100);
    if (!plan.unmeasured)
        store_add_machine_sample(store, &sample, 1);
}

static void end_rank(struct player *player)
{
    Pb__Process *process = &player->recording->process;
    /* A detach comes in the middle of a step. */
    if (plan.attached)
        play_stretch(player, (uint32_t)plan.steps - 1, 0);
    player_flush(player);
    PB_SET(process, end_ns, player->origin_ns + player->now_ns + 20 * NS_PER_MS);
    PB_SET(process, ending, plan.attached ? PB__ENDING__ENDING_DETACH : PB__ENDING__ENDING_EXIT);
    PB_SET(process, peak_resident_bytes, process->status->resident_bytes);
    recording_end(player->recording);
    free(player->builder);
}

struct played_host {
    char *name;
    struct store *store;
    uint64_t origin_ns;
    uint32_t count;
    struct player *players;
    Pb__Status *statuses;
};

static struct played_host begin_host(const char *run, uint32_t number, const uint64_t *last_entries)
{
    uint32_t first_rank = number * (uint32_t)plan.per_host;
    struct played_host host = {.name = text_format("node%04u", number),
                               .origin_ns = (uint64_t)start_s * NS_PER_S + host_skew_ns(&plan, number),
                               .count = (uint32_t)fmin(plan.per_host, plan.ranks - first_rank)};
    host.store = store_open(run, (struct store_options){.host = host.name,
                                                        .max_detail_bytes = (uint64_t)(detail_mib * 0x1p20),
                                                        .now_ns = host.origin_ns});
    if (!host.store)
        err(EXIT_FAILURE, "cannot write %s", run);
    host.players = allocate(host.count, sizeof *host.players);
    host.statuses = allocate(host.count, sizeof *host.statuses);
    for (uint32_t i = 0; i < host.count; i++) {
        host.players[i] = new_player(first_rank + i);
        host.players[i].origin_ns = host.origin_ns;
        begin_rank(&host.players[i], host.store, &host.statuses[i], last_entries);
    }
    return host;
}

static uint64_t host_now_ns(const struct played_host *host)
{
    return host->origin_ns + host->players->now_ns;
}

static void play_host_step(const struct played_host *host, uint32_t step, const uint64_t *last_entries)
{
    uint64_t start_ns = host_now_ns(host);
    for (uint32_t i = 0; i < host->count; i++)
        play_step(&host->players[i], step, last_entries);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): play_into() has set the speeds
    sample_machine(host->store, plan.speeds[step], start_ns, host_now_ns(host));
    if (step % (live_ms ? STEPS_PER_LIVE_FLUSH : STEPS_PER_FLUSH) == (live_ms ? 0 : STEPS_PER_FLUSH - 1))
        store_flush(host->store, host_now_ns(host));
}

static void end_host(const char *run, const struct played_host *host)
{
    for (uint32_t i = 0; i < host->count; i++)
        end_rank(&host->players[i]);
    int error = store_close(host->store, host_now_ns(host) + NS_PER_S);
    if (error)
        errx(EXIT_FAILURE, "cannot write %s: %s", run, strerror(-error));
    free(host->statuses);
    free(host->players);
    free(host->name);
}

static void write_host(const char *run, uint32_t number, const uint64_t *last_entries)
{
    struct played_host host = begin_host(run, number, last_entries);
    for (uint32_t step = 0; step < plan.steps; step++)
        play_host_step(&host, step, last_entries);
    end_host(run, &host);
}

/* As its collector would, once the hang has lasted for 10 s. */
static void mark_hang(const struct played_host *host)
{
    for (struct player *player = host->players; player < host->players + host->count; player++) {
        struct pool pool = {0};
        Pb__Pause hang = PB__PAUSE__INIT;
        PB_SET(&hang, since_ns, player->origin_ns + player->now_ns);
        hang.position = timeline_position(player->recording->timeline, &pool);
        player->recording->process.hang = message_copy(&hang);
        player->now_ns += 10 * NS_PER_S;
        pool_free(&pool);
    }
    store_flush(host->store, host_now_ns(host));
}

static void write_live(const char *run, const uint64_t *last_entries)
{
    ARRAY(struct played_host) hosts = {0};
    for (uint32_t number = 0; number * plan.per_host < plan.ranks; number++)
        *ARRAY_PUSH(&hosts) = begin_host(run, number, last_entries);
    uint64_t due_ns = monotonic_ns();
    for (uint32_t step = 0; step < plan.steps; step++) {
        ARRAY_EACH (host, &hosts)
            play_host_step(host, step, last_entries);
        due_ns += (uint64_t)(live_ms * 1e6);
        usleep((useconds_t)(minus_or_zero(due_ns, monotonic_ns()) / 1000));
    }
    if (hang_s) {
        ARRAY_EACH (host, &hosts)
            mark_hang(host);
        printf("%.3f\n", (double)clock_ns(CLOCK_REALTIME) / 1e9);
        fflush(stdout);
        sleep((unsigned)hang_s);
    }
    ARRAY_EACH (host, &hosts)
        end_host(run, host);
    ARRAY_FREE(&hosts);
}

static void play_into(const char *run)
{
    plan.speeds = wandering_speeds((uint64_t)plan.seed << 40, 1 + plan.speed_percent / 100, plan.noise_percent);
    plan.backward_speeds = wandering_speeds(~((uint64_t)plan.seed << 40), 1, plan.backward_noise_percent);
    uint64_t *last_entries = rehearse();
    if (live_ms)
        write_live(run, last_entries);
    for (uint32_t host = 0; !live_ms && host * plan.per_host < plan.ranks; host++)
        write_host(run, host, last_entries);
    free(last_entries);
    free(plan.speeds);
    free(plan.backward_speeds);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void condense_into(const char *run)
{
    if (plan.attached || plan.slower_percent || plan.save_ms || plan.crowded_percent || absent_ranks)
        errx(2, "--condensed does not go with --attached, --slower, --save-ms, --crowded or --absent");
    if (plan.straggler >= 0 && plan.straggler_since < CYCLE_STEPS)
        errx(2, "--condensed needs --straggler-since %d or later", CYCLE_STEPS);
    if (condensing.summary_mib < 1 || condensing.plain_segments < 1 || condensing.jobs < 1)
        errx(2, "--summary-mib, --plain-segments and --jobs are at least 1");
    struct plan long_plan = plan;
    plan = pattern_plan(long_plan);
    char *short_run = text_format("%s/.pattern", run);
    play_into(short_run);
    path_list parts = run_parts(short_run);
    struct pattern *pattern = pattern_read(parts.items[0], &long_plan);
    nftw(short_run, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    condensed_run_write(run, &long_plan, pattern, condensing);
    path_list_free(&parts);
    free(short_run);
}

int main(int argc, char **argv)
{
    const char *path = parse_arguments(argc, argv), *name = basename(path);
    char *folder = text_format("%.*s.", (int)(name - path), path);
    char *run = run_folder_open(folder, name, "", hash_text(path, 0), false);
    if (!run)
        err(EXIT_FAILURE, "cannot write %s", path);
    if (is_condensed)
        condense_into(run);
    else
        play_into(run);
    free(run);
    free(folder);
    return EXIT_SUCCESS;
}
