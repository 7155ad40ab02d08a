/* A GPU that idles because its host does not launch work fast enough. */
#include <math.h>

#include "tools/findings/overhead.h"
#include "tools/text/terminal.h"

static const double LEAST_SHARE = 0.25;

struct starved_evidence {
    double step_ns, idle_share;
    struct blame blame;
};

/* Logging has a finding of its own, unless it is a sync. */
static double starved_ns(const struct gpu_figures *gpu)
{
    return fmax(unexplained_idle_ns(gpu) - (double)gpu->idle_during_parts_ns[PHASE_LOGGING - PHASE_COUNT], 0);
}

static double starved_gpu_cost(const struct subject *subject)
{
    double cost_ns = usual_gpu_cost(subject, starved_ns) - sync_cost(subject);
    return cost_ns >= LEAST_SHARE * subject->step_ns ? cost_ns : 0;
}

static void detect(const struct job *job, findings *candidates)
{
    overhead_detect(job, candidates, starved_gpu_cost);
    const struct finding *worst = NULL;
    ARRAY_EACH (candidate, candidates)
        worst = !worst || candidate->cost_ns > worst->cost_ns ? candidate : worst;
    if (!worst)
        return;
    struct subject subject = subject_of(worst->rank);
    if (sync_cost(&subject) > 0 &&
        usual_gpu_cost(&subject, starved_ns) - idle_on_syncing_line_ns(&subject) < LEAST_SHARE * subject.step_ns)
        candidates->count = 0;
}

static void explain(const struct job *job, struct finding *finding)
{
    (void)job;
    struct subject subject = subject_of(finding->rank);
    overhead_find_onset(finding, &subject, gpu_series(&subject, starved_ns));
    struct gpu_figures gpu = gpu_in_steps(subject.rank->process, subject.steps.first, subject.steps.end);
    struct starved_evidence evidence = {subject.step_ns, (double)gpu.idle_ns / fmax(gpu_span_ns(&gpu), 1),
                                        overhead_blame_main_line(finding, &subject, GPU_IDLE_TIME)};
    if (!finding->function)
        finding->advice = "Larger batches, torch.compile or CUDA graphs launch less.";
    finding_set_evidence(finding, &evidence);
}

static void describe(const struct job *job, struct finding *finding)
{
    const struct starved_evidence *evidence = finding->evidence;
    const struct blame *blame = &evidence->blame;
    finding_say(finding, "STARVED GPU%s: idle %.0f %% of the time%s. The host does not launch work fast enough.",
                finding_when_text(finding), 100 * evidence->idle_share, on_rank_text(job, finding->rank));
    if (!blame->cause.site.function) {
        finding_say(finding, "No one line accounts for it.");
        return;
    }
    finding_say(finding, "For %s/step of that, the host is %s.", phrase_duration(blame->cause.excess_ns),
                blame_text(blame));
    finding_say_source(finding, blame);
}

static void write_evidence(yajl_gen json, const void *data)
{
    const struct starved_evidence *evidence = data;
    json_ms(json, "step_ms", evidence->step_ns);
    json_number(json, "idle_share", evidence->idle_share);
    blame_write(json, &evidence->blame);
}

const struct detector starved_detector = {
    .detect = detect,
    .tells_only_worst = true,
    .explain = explain,
    .describe = describe,
    .write_evidence = write_evidence,
};
