/* A made-up FSDP job, which each rank plays as events. Times are the job's own, from 0. */
#pragma once

#include "collector/store/store.h"

enum {
    STEPS_PER_FLUSH = 25,
    STEPS_PER_LIVE_FLUSH = 7,
    FIRST_PID = 1000
};

struct plan {
    double ranks, steps, per_host, layers, seed, skew_ms;
    double gpu, no_sequence, attached;
    double straggler, straggler_since, straggler_ms;
    double slower_percent, slower_since, slower_kernel, slower_forward;
    double check_ms, extracted, wait_ms, save_ms, save_every;
    double work_percent, crowded_percent, crowds_itself, unmeasured;
    double noise_percent, speed_percent, probe_percent, backward_noise_percent;
    double *speeds;          /* by step: how long the machine takes over any work, around 1 */
    double *backward_speeds; /* on top of that */
};

struct player {
    const struct plan *plan;
    uint32_t rank;
    uint64_t now_ns, gpu_free_ns, random, launches;

    /* With no recording, a rank only finds out when it reaches each collective. */
    struct recording *recording;
    struct batch_builder *builder;
    uint64_t origin_ns; /* the job's time 0, on the host's clock */
    uint64_t heard_from_ns, written_ns;
    bool is_heard;
    uint32_t depth, open_names[16], open_lines[16];
};

double random_fraction(uint64_t *state);

/* Normally distributed. */
double random_normal(uint64_t *state);

/* What a host's clock is ahead by, modulo 2^64. */
uint64_t host_skew_ns(const struct plan *plan, uint32_t host);

/* A step is this many stretches of work, each of which ends in a collective, and then its end. */
uint32_t stretch_count(const struct plan *plan);

void play_start(struct player *player);

/* Returns when the rank, or its GPU, enters the collective. */
uint64_t play_stretch(struct player *player, uint32_t step, uint32_t stretch);
void play_collective_end(struct player *player, uint32_t step, uint32_t stretch, uint64_t last_entry_ns);
void play_step_end(struct player *player, uint32_t step);

/* Hands the events so far to the store. */
void player_flush(struct player *player);
