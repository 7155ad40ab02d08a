/* Time outside the model's work: checkpoints, logging, other code, and lines that only wait. */
#include "tools/analysis/account.h"
#include "tools/findings/waste.h"
#include "tools/text/terminal.h"

static const double LEAST_SHARE = 0.1;
static const unsigned OWN_ACTIVITIES = 1U << ACTIVITY_CHECKPOINT | 1U << ACTIVITY_LOGGING | 1U << ACTIVITY_OTHER;

static const char *advice_for(const struct waste *waste)
{
    if (waste->activity == ACTIVITY_CHECKPOINT)
        return waste->cost.pattern.shape == SHAPE_ONCE ? "Write checkpoints in the background."
                                                       : "Save less often, or write in the background.";
    if (waste->activity == ACTIVITY_LOGGING)
        return "Log less, or less often.";
    if (waste->kind == WASTE_HOOK)
        return "Remove the hook, or let it return early in most steps.";
    if (waste->kind == WASTE_GIL)
        return "Move that thread's work into another process.";
    if (waste->kind == WASTE_WAITING && !waste->cost.blame.holder && !waste->cost.blame.cause.worker &&
        waste->cost.pattern.shape != SHAPE_ONCE)
        return "The job only waits there: do it in the background, or less often.";
    return NULL;
}

/* Where a call has switched the cost on, that is the line to change. */
static void blame_switch(struct blame *blame)
{
    const struct habit *habit = blame->library.habit;
    struct site caller = habit && habit->switch_file
                             ? only_caller_of(blame->rank->process, habit->switch_file, habit->switch_function)
                             : (struct site){0};
    blame->is_switch = caller.function;
    blame->cause.site = caller.function ? caller : blame->cause.site;
}

static void add_candidate(findings *candidates, const struct subject *subject, struct waste waste, bool is_shared)
{
    blame_switch(&waste.cost.blame);
    struct finding *finding = finding_add_cost(candidates, subject, &waste.cost);
    finding->advice = finding->advice ? finding->advice : advice_for(&waste);
    finding->is_shared = is_shared;
    finding_set_evidence(finding, &waste);
}

/* Ranks that differ in it make a straggler, so one is looked at. It is named only if it has much more than most. */
static void detect(const struct job *job, findings *candidates)
{
    struct suspects suspects = suspects_of(job, OWN_ACTIVITIES);
    if (!suspects.ranks[0])
        return;
    struct subject subject = subject_of(suspects.ranks[0]);
    double lead_ns = suspects.ns[0] - suspects.ns[1];
    for (enum activity activity = ACTIVITY_CHECKPOINT; activity <= ACTIVITY_LOGGING; activity++) {
        cost_list costs = costs_of_activity(
            &subject, activity, activity_series(subject.rank->process, subject.steps, activity), LEAST_SHARE);
        ARRAY_EACH (cost, &costs)
            add_candidate(candidates, &subject, (struct waste){*cost, activity, WASTE_OTHER_CODE},
                          suspects.ranks[1] && lead_ns < cost->ns / 2);
        ARRAY_FREE(&costs);
    }
    waste_list found = waste_of(&subject);
    ARRAY_EACH (waste, &found)
        add_candidate(candidates, &subject, *waste,
                      suspects.ranks[1] && (is_goodput(waste->activity) || lead_ns < waste->cost.ns / 2));
    ARRAY_FREE(&found);
}

static const char *title_of(const struct waste *waste)
{
    return waste->activity == ACTIVITY_CHECKPOINT ? "SLOW CHECKPOINT"
           : waste->activity == ACTIVITY_LOGGING  ? "SLOW LOGGING"
           : waste->kind == WASTE_GIL             ? "WAITING FOR THE GIL"
           : !is_goodput(waste->activity)         ? "OVERHEAD"
                                                  : phrase("OVERHEAD inside %s", ACTIVITY_NAMES[waste->activity]);
}

static void describe(const struct job *job, struct finding *finding)
{
    const struct waste *waste = finding->evidence;
    const struct blame *blame = &waste->cost.blame;
    finding_say(finding, "%s%s: %s%s, %s.", title_of(waste), finding_when_text(finding), cost_text(&waste->cost),
                on_rank_text(job, finding->rank), cost_share_text(&waste->cost));
    if (blame->is_switch) {
        finding_say(finding, "%s was switched on in %s.", blame->library.habit->mode, site_text(&blame->cause.site));
        return;
    }
    finding_say(finding, "%s %s.", blame->cause.excess_ns >= waste->cost.ns / 2 ? "Mostly" : "Most of all",
                blame_text(blame));
    finding_say_source(finding, blame);
    if (waste->kind == WASTE_HOOK)
        finding_say(finding, "That is a hook, which torch calls in every pass.");
    if (waste->kind == WASTE_BESIDE_MODEL)
        finding_say(finding, "That is most of the %s, and runs no model.", ACTIVITY_NAMES[waste->activity]);
}

static void write_evidence(yajl_gen json, const void *data)
{
    static const char *const kinds[] = {[WASTE_OTHER_CODE] = "code",          [WASTE_WAITING] = "waiting",
                                        [WASTE_LIBRARY] = "library",          [WASTE_HOOK] = "hook",
                                        [WASTE_EXTRA_WORK] = "extra_work",    [WASTE_GIL] = "gil",
                                        [WASTE_BESIDE_MODEL] = "beside_model"};
    const struct waste *waste = data;
    json_ms(json, "step_ms", waste->cost.step_ns);
    json_text(json, "activity", ACTIVITY_NAMES[waste->activity]);
    json_text(json, "reason", kinds[waste->kind]);
    if (waste->cost.pattern.hits)
        json_ms(json, "each_ms", waste->cost.height_ns);
    blame_write(json, &waste->cost.blame);
}

const struct detector overhead_detector = {
    .detect = detect,
    .describe = describe,
    .write_evidence = write_evidence,
};
