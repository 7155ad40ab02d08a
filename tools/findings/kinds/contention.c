/* Ranks that were ready to run and had no core, and steps that the machine has made slower. */
#include <math.h>

#include "proto/arch/clock.h"
#include "tools/findings/overhead.h"
#include "tools/findings/slowing.h"
#include "tools/text/terminal.h"

static const double LEAST_SHARE = 0.2, LEAST_TOLD_SHARE = 0.05;

struct contention_evidence {
    const struct rank *worst;
    struct crowding crowding;
    double before_ns, step_ns; /* there is a step before only if they have changed */
};

static const struct {
    const char *name, *advice;
} TAKERS[] = {
    [TAKER_UNKNOWN] = {"unknown", NULL},
    [TAKER_OTHERS] = {"others", "Give the job cores of its own, or see what else runs on that machine."},
    [TAKER_THREADS] = {"own_threads", "Lower OMP_NUM_THREADS, torch.set_num_threads() or num_workers, until the ranks' "
                                      "threads and workers fit the cores."},
    [TAKER_RANKS] = {"own_ranks", "Run no more ranks on a host than it has cores."},
    [TAKER_LIMIT] = {"limit", "See whether the container's CPU quota or an affinity holds the job back."},
};

static const struct rank *most_crowded_rank(const struct job *job)
{
    const struct rank *worst = NULL;
    double most = LEAST_SHARE;
    ARRAY_EACH (rank, &job->ranks) {
        struct step sum = is_subject(rank) ? process_steps(rank->process, rank_steps(rank)) : (struct step){0};
        double share = step_duration_ns(&sum) >= NS_PER_S ? starved_share(rank->process, rank_steps(rank)) : 0;
        worst = share > most ? rank : worst;
        most = fmax(most, share);
    }
    return worst;
}

/* Time without a core is already inside every phase and every other finding, so only a change has a cost. */
static void detect(const struct job *job, findings *candidates)
{
    struct slowing slowing = job_slowing(job);
    const struct rank *worst = most_crowded_rank(job);
    /* Threads that fight over the cores throughout make steps erratic, and no stretch of that is a change. */
    if (worst && slowing.is_machines && slowing.crowding.share < 2 * starved_share(worst->process, rank_steps(worst)))
        slowing.is_machines = crowding_of(job, worst, rank_steps(worst)).taker != TAKER_THREADS;
    worst = slowing.is_machines ? slowing.crowded_rank : worst;
    if (!worst)
        return;
    struct finding *finding = finding_add(candidates, NULL);
    struct contention_evidence evidence = {worst, slowing.crowding, slowing.change.before_ns, slowing.change.after_ns};
    if (slowing.is_machines) {
        finding_set_pattern(finding, slowing.change.pattern, slowing.steps);
        finding->cost_ns =
            slowing.change.pattern.total / (double)(slowing.change.pattern.end - slowing.change.pattern.first);
    } else {
        struct subject subject = subject_of(worst);
        evidence = (struct contention_evidence){worst, crowding_of(job, worst, subject.steps), 0, subject.step_ns};
        finding->shape = SHAPE_STEADY;
        finding->share = share_of_wall_time(job, worst, evidence.crowding.share * subject.step_ns * steps_in(&subject));
        finding->is_aside = evidence.crowding.taker != TAKER_THREADS;
    }
    /* Lost time is the main thread's, and another may run the steps. */
    if (evidence.crowding.share < LEAST_TOLD_SHARE)
        evidence.crowding.taker =
            evidence.crowding.others_cores > evidence.crowding.cores / 2 ? TAKER_OTHERS : TAKER_UNKNOWN;
    finding->advice = TAKERS[evidence.crowding.taker].advice;
    finding_set_evidence(finding, &evidence);
}

static const char *taker_text(const struct crowding *crowding)
{
    const char *cores = phrase_count((uint64_t)crowding->cores, "core");
    switch (crowding->taker) {
    case TAKER_OTHERS:
        return phrase("Other programs kept %.1f of its %s busy.", crowding->others_cores, cores);
    case TAKER_THREADS:
        return phrase("The job's own threads and workers outnumber its %s.", cores);
    case TAKER_RANKS:
        return phrase("The job's own ranks outnumber its %s.", cores);
    case TAKER_LIMIT:
        return phrase("Most of its %s were idle meanwhile.", cores);
    default:
        return NULL;
    }
}

static void describe(const struct job *job, struct finding *finding)
{
    (void)job;
    const struct contention_evidence *evidence = finding->evidence;
    const char *lost = phrase("%u had no core for %.0f %% of the time", evidence->worst->number,
                              100 * evidence->crowding.share),
               *taker = taker_text(&evidence->crowding);
    if (finding->is_aside) {
        finding_say(finding, "The machine is busy: rank %s, which inflates every figure.%s%s", lost, taker ? " " : "",
                    taker ? taker : "");
        return;
    }
    if (evidence->before_ns <= 0) {
        finding_say(finding, "TOO MANY THREADS: rank %s.", lost);
    } else {
        finding_say(finding, "SLOWER MACHINE%s: %s -> %s.", finding_when_text(finding),
                    phrase_duration(evidence->before_ns), phrase_duration(evidence->step_ns));
        if (evidence->crowding.share >= LEAST_TOLD_SHARE)
            finding_say(finding, "Rank %s, and no line has grown by itself.", lost);
        else if (taker)
            finding_say(finding, "The same code takes longer throughout.");
        else
            finding_say(finding, "The same code takes longer throughout, though it had a core: a neighbour may share "
                                 "that or its memory, or its clock is lower.");
    }
    if (taker)
        finding_say(finding, "%s", taker);
}

static void write_evidence(yajl_gen json, const void *data)
{
    const struct contention_evidence *evidence = data;
    if (evidence->before_ns > 0)
        json_ms(json, "step_before_ms", evidence->before_ns);
    json_ms(json, "step_ms", evidence->step_ns);
    json_integer(json, "worst_rank", evidence->worst->number);
    json_number(json, "no_core_share", evidence->crowding.share);
    json_text(json, "taken_by", TAKERS[evidence->crowding.taker].name);
    if (evidence->crowding.cores > 0) {
        json_integer(json, "cores", (int64_t)evidence->crowding.cores);
        json_number(json, "others_cores", evidence->crowding.others_cores);
    }
}

const struct detector contention_detector = {
    .detect = detect,
    .describe = describe,
    .write_evidence = write_evidence,
};
