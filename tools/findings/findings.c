/* Runs the rows of kinds.h. This is the only code that sees findings of more than one kind. */
#include "tools/findings/findings.h"

#include <math.h>

#include "tools/text/terminal.h"

enum {
    SAME_ONSET_STEPS = 5
};

struct kind_row {
    const char *name;
    const struct detector *detector;
    uint64_t suppressed_by;
    enum suppression when;
};

#define AS_ROW(kind, name, detector, suppressed_by, when) [kind] = {name, &(detector), suppressed_by, when},
static const struct kind_row ROWS[FINDING_KIND_COUNT] = {FINDING_KINDS(AS_ROW)};

#define AS_CHECK(kind, name, detector, suppressed_by, when)                                                            \
    _Static_assert((suppressed_by) == BY_ANY_ABOVE || (suppressed_by) < BY(kind), "only rows above can "               \
                                                                                  "suppress " name);
FINDING_KINDS(AS_CHECK)

const char *finding_kind_name(enum finding_kind kind)
{
    return ROWS[kind].name;
}

static const struct detector *detector_of(const struct finding *finding)
{
    return ROWS[finding->repeats ? finding->repeats : finding->kind].detector;
}

/* A slowdown tells of one change, and its line may have had another before. Nobody can say where growth began. */
static bool began_earlier(const struct finding *candidate, const struct finding *other)
{
    return other->kind == FINDING_SLOWDOWN && candidate->since_step >= 0 &&
           candidate->since_step + SAME_ONSET_STEPS < other->since_step && other->shape != SHAPE_GROWING &&
           candidate->shape != SHAPE_GROWING;
}

static bool suppresses(const struct finding *other, const struct finding *candidate)
{
    const struct kind_row *row = &ROWS[candidate->kind];
    switch (row->suppressed_by & BY(other->kind) ? row->when : NEVER) {
    case ALWAYS:
        return true;
    case IF_ITS_CAUSE:
        return other->rank == candidate->rank && other->cause == candidate->kind;
    case IF_SAME_CHANGE:
        return other->since_step >= 0 && candidate->since_step >= 0 &&
               !(candidate->function && BY(other->kind) & OF_OWN_ACTIVITY) &&
               (llabs(other->since_step - candidate->since_step) <= SAME_ONSET_STEPS ||
                other->cost_ns >= candidate->cost_ns / 2);
    case IF_SAME_LINE:
        return other->function && candidate->function && strcmp(other->function, candidate->function) == 0 &&
               strcmp(other->file, candidate->file) == 0 && other->line == candidate->line &&
               !began_earlier(candidate, other) &&
               other->cost_ns >= candidate->cost_ns / (other->kind == FINDING_GC ? 1 : 3);
    default:
        return false;
    }
}

static bool is_suppressed(const findings *told, const struct finding *candidate)
{
    ARRAY_EACH (other, told)
        if (suppresses(other, candidate))
            return true;
    return false;
}

static bool is_shared(const findings *candidates, const struct finding *own)
{
    ARRAY_EACH (other, candidates)
        if (other->rank != own->rank && other->cost_ns >= own->cost_ns / 2)
            return true;
    return false;
}

/* The candidates of one kind that are to be told. */
static findings choose(const struct job *job, enum finding_kind kind, const findings *told)
{
    const struct kind_row *row = &ROWS[kind];
    findings candidates = {0}, chosen = {0};
    if (row->when != ALWAYS || !is_suppressed(told, &(struct finding){.kind = kind}))
        row->detector->detect(job, &candidates);
    const struct finding *worst = NULL;
    ARRAY_EACH (candidate, &candidates) {
        candidate->kind = kind;
        if (!is_suppressed(told, candidate) && (!worst || candidate->cost_ns > worst->cost_ns))
            worst = candidate;
    }
    ARRAY_EACH (candidate, &candidates) {
        if (!worst || (row->detector->tells_only_worst && candidate->rank != worst->rank) ||
            is_suppressed(told, candidate))
            continue;
        *ARRAY_PUSH(&chosen) = *candidate;
        chosen.items[chosen.count - 1].is_shared |=
            row->detector->tells_only_worst && is_shared(&candidates, candidate);
    }
    ARRAY_FREE(&candidates);
    return chosen;
}

static void complete(const struct job *job, struct finding *finding)
{
    if (ROWS[finding->kind].detector->explain)
        ROWS[finding->kind].detector->explain(job, finding);
    const struct rank *rank = finding->rank ? finding->rank : job_leading_rank(job);
    finding->rank = finding->is_shared ? NULL : finding->rank;
    if (!rank || finding->cost_ns <= 0)
        return;
    double steps = (double)step_count(finding_steps(finding, rank_steps(rank)));
    finding->share = finding->share > 0 ? finding->share : share_of_wall_time(job, rank, finding->cost_ns * steps);
    /* What is over counts for less than what goes on. */
    if (finding->shape == SHAPE_ONCE)
        finding->weight_ns = finding->cost_ns / 2;
    else if (finding->until_step)
        finding->weight_ns = finding->cost_ns * steps / fmax((double)step_count(rank_steps(rank)), 1);
}

static void tell(findings *told, const struct finding *finding)
{
    *ARRAY_PUSH(told) = *finding;
    if (!finding->cause)
        return;
    /* A program that looks for `input` should find it also where a single rank suffers from it. */
    struct finding *repeat = ARRAY_PUSH(told);
    *repeat = *finding;
    repeat->kind = finding->cause;
    repeat->cause = FINDING_NONE;
    repeat->repeats = finding->kind;
}

static int64_t rank_number(const struct finding *finding)
{
    return finding->rank ? (int64_t)finding->rank->number : NO_RANK;
}

static double weight_of(const struct finding *finding)
{
    return finding->weight_ns > 0 ? finding->weight_ns : finding->cost_ns;
}

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    int order = COMPARE(b->ends_job, a->ends_job);
    order = order ? order : COMPARE(a->is_aside, b->is_aside);
    order = order ? order : COMPARE(a->kind == FINDING_CONTENTION, b->kind == FINDING_CONTENTION);
    order = order ? order : COMPARE(weight_of(b), weight_of(a));
    order = order ? order : COMPARE(a->repeats, b->repeats);
    order = order ? order : COMPARE(a->kind, b->kind);
    return order ? order : COMPARE(rank_number(a), rank_number(b));
}

findings job_findings(const struct job *job)
{
    findings told = {0};
    for (enum finding_kind kind = FINDING_NONE + 1; kind < FINDING_KIND_COUNT; kind++) {
        findings chosen = choose(job, kind, &told);
        ARRAY_EACH (finding, &chosen) {
            complete(job, finding);
            tell(&told, finding);
        }
        ARRAY_FREE(&chosen);
    }
    ARRAY_SORT(&told, compare_findings);
    ARRAY_EACH (finding, &told) {
        detector_of(finding)->describe(job, finding);
        PHRASE_KEEP_ARRAY(&finding->lines);
    }
    PHRASE_KEEP_ARRAY(&told);
    return told;
}

void finding_write_evidence(yajl_gen json, const char *key, const struct finding *finding)
{
    json_object(json, key);
    detector_of(finding)->write_evidence(json, finding->evidence);
    json_end_object(json);
}

void finding_write_keys(yajl_gen json, const struct finding *finding)
{
    if (detector_of(finding)->write_keys)
        detector_of(finding)->write_keys(json, finding->evidence);
}
