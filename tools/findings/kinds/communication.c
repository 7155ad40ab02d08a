/* GPUs that run nothing but collectives for much of each step, and gradients that are reduced more often than used. */
#include <math.h>

#include "proto/arch/clock.h"
#include "tools/analysis/account.h"
#include "tools/findings/overhead.h"
#include "tools/text/terminal.h"

struct communication_evidence {
    const struct rank *worst; /* it only shows it most, and is not to blame */
    double step_ns, wait_ns, transfer_ns;
    double repeats; /* of DDP's reduction in a step, if they are the cause */
    struct blame backward;
};

static double exposed_communication_ns(const struct gpu_figures *gpu)
{
    return (double)gpu->exposed_comm_ns;
}

static double repeats_per_step(const struct subject *subject)
{
    struct step sum = process_steps(subject->rank->process, subject->steps);
    double repeats = step_mean(&sum, sum.counters[COUNTER_REPEATED_REDUCTIONS]);
    return repeats >= 0.5 ? repeats : 0;
}

/* These are sure to be wasted, so a small cost is worth telling. */
static double cost_of_repeats(const struct subject *subject)
{
    double repeats = repeats_per_step(subject);
    if (repeats <= 0)
        return 0;
    struct series peers = activity_series(subject->rank->process, subject->steps, ACTIVITY_PEERS);
    double cost_ns = series_steady_mean(&peers) * repeats / (repeats + 1);
    series_free(&peers);
    return cost_ns >= fmax(0.05 * subject->step_ns, NS_PER_MS) ? cost_ns : 0;
}

static double communication_cost(const struct subject *subject)
{
    double cost_ns = usual_gpu_cost(subject, exposed_communication_ns);
    return cost_ns >= 0.25 * subject->step_ns ? cost_ns : cost_of_repeats(subject);
}

static double transfer_ns(const struct gpu_figures *gpu)
{
    return (double)gpu->exposed_comm_ns - (double)gpu->peer_wait_ns;
}

/* A stage waits for its neighbours by design. */
static double cost_beside_bubble(const struct subject *subject)
{
    double cost_ns = usual_gpu_cost(subject, transfer_ns);
    return cost_ns >= 0.25 * subject->step_ns ? cost_ns : 0;
}

static void detect(const struct job *job, findings *candidates)
{
    overhead_detect(job, candidates, job->stage_count > 1 ? cost_beside_bubble : communication_cost);
}

static void explain(const struct job *job, struct finding *finding)
{
    struct subject subject = subject_of(finding->rank);
    struct rank_figures figures = rank_figures(job, subject.rank);
    struct communication_evidence evidence = {.worst = subject.rank,
                                              .step_ns = subject.step_ns,
                                              .wait_ns = figures.wait_ns,
                                              .transfer_ns = figures.transfer_ns,
                                              .repeats = repeats_per_step(&subject)};
    if (evidence.repeats > 0) {
        evidence.backward = overhead_find_line(&subject, PHASE_BACKWARD);
        finding_blame_site(finding, &evidence.backward.cause.site);
        finding->advice = "Run all but the last micro-batch of a step under the model's no_sync().";
    }
    finding_set_evidence(finding, &evidence);
    finding->rank = NULL;
    finding->shape = SHAPE_STEADY;
}

static void describe(const struct job *job, struct finding *finding)
{
    const struct communication_evidence *evidence = finding->evidence;
    if (evidence->repeats > 0) {
        finding_say(finding,
                    "REPEATED ALL-REDUCE: DDP reduces the gradients %.0f times a step, and only the last is needed.",
                    evidence->repeats + 1);
        finding_say(finding, "That costs %s%s/step%s.", process_has_gpu(evidence->worst->process) ? "" : "at least ",
                    phrase_duration(finding->cost_ns),
                    finding->function ? phrase(", in %s", site_text(&evidence->backward.cause.site)) : "");
        return;
    }
    finding_say(finding, "EXPOSED COMMUNICATION: for %s/step the GPU%s runs nothing but NCCL.",
                phrase_duration(finding->cost_ns), on_rank_text(job, evidence->worst));
    finding_say(finding, "Its collectives spend %s/step waiting for other ranks, and %s in transfer.",
                phrase_duration(evidence->wait_ns), phrase_duration(evidence->transfer_ns));
}

static void write_evidence(yajl_gen json, const void *data)
{
    const struct communication_evidence *evidence = data;
    json_ms(json, "step_ms", evidence->step_ns);
    json_integer(json, "worst_rank", evidence->worst->number);
    json_ms(json, "wait_ms", evidence->wait_ns);
    json_ms(json, "transfer_ms", evidence->transfer_ns);
    if (evidence->repeats > 0)
        json_number(json, "repeated_reductions", evidence->repeats);
}

const struct detector communication_detector = {
    .detect = detect,
    .tells_only_worst = true,
    .explain = explain,
    .describe = describe,
    .write_evidence = write_evidence,
};
