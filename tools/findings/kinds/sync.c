/* A host that waits for its GPU in every step, which then has nothing queued. */
#include <math.h>

#include "tools/findings/overhead.h"
#include "tools/text/terminal.h"

struct sync_evidence {
    double step_ns;
    struct blame blame;
};

static void detect(const struct job *job, findings *candidates)
{
    overhead_detect(job, candidates, sync_cost);
}

static void explain(const struct job *job, struct finding *finding)
{
    (void)job;
    struct subject subject = subject_of(finding->rank);
    overhead_find_onset(finding, &subject, gpu_series(&subject, unexplained_idle_ns));
    struct sync_evidence evidence = {subject.step_ns, overhead_blame_main_line(finding, &subject, SYNC_TIME)};
    finding->cost_ns = fmax(finding->cost_ns, idle_on_syncing_line_ns(&subject));
    if (finding->function && !finding->advice)
        finding->advice = "Keep that value on the GPU, and read it only every so many steps.";
    finding_set_evidence(finding, &evidence);
}

static void describe(const struct job *job, struct finding *finding)
{
    const struct sync_evidence *evidence = finding->evidence;
    const struct cause *cause = &evidence->blame.cause;
    finding_say(finding, "FORCED SYNC%s: the host waits for the GPU, which then idles for %s/step%s.",
                finding_when_text(finding), phrase_duration(finding->cost_ns), on_rank_text(job, finding->rank));
    if (!cause->site.function)
        return;
    finding_say(finding, "It waits %s/step in %s.", phrase_duration(cause->excess_ns), site_text(&cause->site));
    finding_say_source(finding, &evidence->blame);
}

static void write_evidence(yajl_gen json, const void *data)
{
    const struct sync_evidence *evidence = data;
    json_ms(json, "step_ms", evidence->step_ns);
    blame_write(json, &evidence->blame);
}

const struct detector sync_detector = {
    .detect = detect,
    .tells_only_worst = true,
    .explain = explain,
    .describe = describe,
    .write_evidence = write_evidence,
};
