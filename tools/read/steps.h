/* A process's steps and their GPU figures, folded into buckets. */
#pragma once

#include "collector/format/phase.h"
#include "proto/counters.h"
#include "proto/store.pb-c.h"
#include "tools/read/sketch.h"

struct step_collectives {
    uint64_t wait_ns;       /* for late peers */
    uint64_t matched, last; /* how many had peers, and to how many of those this rank came last */
};

/* One step, or the sums of `bucket.count`. One that was in a damaged frame has no start or end. */
struct step {
    struct bucket bucket;
    uint64_t phases_ns[PHASE_COUNT];
    uint64_t evaluation_ns; /* in between, and in no phase. A few steps of a run in format 1 may sum to less than 0 */
    uint64_t parts_ns[PART_COUNT], compile_ns; /* all within `other` */
    uint64_t sync_ns;                          /* in calls that are meant to wait for the GPU, unlike launches */
    uint64_t recorded;                         /* how many of the steps were not lost */
    uint64_t deep;                             /* and how many were slowed by recording their operators */
    struct step_collectives collectives;       /* a rank's. The analysis fills in these and the two flags */

    uint64_t start_ns, end_ns;
    uint64_t resident_bytes;                     /* the most */
    uint64_t earlier_run_delay_ns, run_delay_ns; /* the process's total, before and after */
    uint64_t counters[COUNTER_COUNT];            /* each merged by its rule */
    bool lacks_gpu_data;
    bool is_paused; /* it is in no figure, and has the phases of a neighbour */
};

struct gpu_figures {
    int64_t compute_ns, exposed_comm_ns, exposed_copy_ns, idle_ns;
    uint64_t kernels, operations, unattributed;
    uint64_t peer_wait_ns; /* the part of exposed communication that waits for other ranks. From the analysis */
    uint64_t launched_ns[PHASE_COUNT], idle_during_ns[PHASE_COUNT];
    uint64_t launched_parts_ns[PART_COUNT], idle_during_parts_ns[PART_COUNT]; /* within `other` of those */
    uint64_t device_bytes;                                                    /* the most, if it changed */
};

struct gpu_step {
    struct bucket bucket;
    struct gpu_figures figures;
};

struct step_digest {
    struct buckets host, gpu; /* of struct step, and of struct gpu_step */
    struct gpu_figures gpu_outside_steps;
    bool has_gpu;
    sketch_list sketches; /* of the steps from FIRST_SKETCHED_STEP on */
};

enum {
    FIRST_SKETCHED_STEP = 4 /* any before it may be warm-up, and none of those is ever merged */
};

struct step_digest step_digest_new(void);

/* `offset` is added to the stored number. */
void step_digest_add(struct step_digest *digest, const Pb__Step *stored, uint32_t offset,
                     const struct resolution *resolution);
void step_digest_add_gpu(struct step_digest *digest, const Pb__GpuStep *stored, uint32_t offset,
                         const struct resolution *resolution);

/* Moves `later`'s steps behind these. */
void step_digest_append(struct step_digest *digest, struct step_digest *later);
void step_digest_detach(struct step_digest *digest);
void step_digest_free(struct step_digest *digest);

static inline uint64_t step_duration_ns(const struct step *step)
{
    uint64_t total = 0;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        total += step->phases_ns[phase];
    return total;
}

/* All but waiting for peers and for the GPU. */
static inline uint64_t step_work_ns(const struct step *step)
{
    return step_duration_ns(step) - step->phases_ns[PHASE_COLLECTIVES] - step->phases_ns[PHASE_GPU_WAIT];
}

/* One of its sums, for each of its steps. */
static inline double step_mean(const struct step *step, uint64_t sum)
{
    return step->bucket.count ? (double)sum / step->bucket.count : 0;
}

/* Gives each of its steps the mean phases of another's. */
void step_borrow_phases(struct step *step, const struct step *from);

void gpu_figures_add(struct gpu_figures *sum, const struct gpu_figures *part);
