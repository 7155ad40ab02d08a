#include "tools/findings/costs.h"

#include <math.h>

#include "proto/arch/clock.h"
#include "tools/analysis/account.h"
#include "tools/findings/following.h"
#include "tools/text/terminal.h"

/* A first use of some code, a full collection or a hiccup of the machine can take this long in any job. */
static const double ACCIDENT_NS = NS_PER_S;
/* The least that anything costs in all, if it is not in most steps. */
static const double LEAST_TOTAL_NS = 0.25 * NS_PER_S;

static double mean_step_ns(const struct subject *subject, struct step_range steps)
{
    struct time_account account = account_of_steps(subject->rank->process, steps);
    return account_total_ns(&account) / fmax((double)step_count(steps), 1);
}

static struct patterns patterns_of(const struct subject *subject, struct series series)
{
    /* Merging blurs spikes into levels, and makes many of those. */
    bool is_merged = process_steps(subject->rank->process, subject->steps).bucket.is_merged;
    double least_ns = fmax(0.05 * subject->step_ns, 0.5 * NS_PER_MS);
    struct patterns patterns =
        is_merged ? series_patterns(&series, least_ns) : series_patterns_in_full(&series, least_ns);
    series_free(&series);
    return patterns;
}

static void take_part(struct breakdown *breakdown, enum pattern_part part, const double *scales)
{
    const struct call_tree *tree = breakdown->tree;
    struct pattern *pattern = &breakdown->patterns.parts[part];
    double *own = breakdown->parts_ns[part] = amounts_new(tree), *left = breakdown->parts_ns[PATTERN_STEADY];
    if (!pattern->shape)
        return;
    struct contrast contrast = contrast_of(tree, breakdown->subject->steps, &breakdown->patterns, part, CLOCK_OF_HOST);
    /* Few windows make a poor contrast. But a branch surely has what all the others together are too small for. */
    double all_ns = amounts_sum(tree, left);
    for (size_t i = 0; i < tree->branches.count; i++) {
        double least_ns = fmax(pattern->total - (all_ns - left[i]), 0);
        own[i] = fmin(fmax(contrast.share[i] * pattern->total * scales[i], least_ns), left[i]);
    }
    contrast_free(&contrast);
    double fit = fmin(pattern->total / fmax(amounts_sum(tree, own), 1), 1);
    for (size_t i = 0; i < tree->branches.count; i++)
        left[i] -= own[i] *= fit;
}

static struct breakdown break_down(const struct subject *subject, const struct call_tree *tree, const double *shares,
                                   struct patterns patterns)
{
    struct breakdown breakdown = {subject, tree, patterns, .all_ns = call_tree_times(tree, NULL, CLOCK_OF_HOST)};
    double *scales = amounts_new(tree);
    for (size_t i = 0; i < tree->branches.count; i++) {
        const struct branch *branch = &tree->branches.items[i];
        if (branch->is_lead && branch->site.function && branch->phase != PHASE_GPU_WAIT)
            scales[i] = shares[branch->activity] * branch->gpu_idle_share;
        breakdown.all_ns[i] *= scales[i] * steps_in(subject) / fmax(tree->steps, 1);
    }
    breakdown.parts_ns[PATTERN_STEADY] = array_copy(breakdown.all_ns, tree->branches.count, sizeof(double));
    for (enum pattern_part part = PATTERN_CHANGE; part < PATTERN_COUNT; part++)
        take_part(&breakdown, part, scales);
    free(scales);
    return breakdown;
}

struct breakdown breakdown_of(const struct subject *subject, const struct call_tree *tree,
                              const double shares[ACTIVITY_COUNT], struct series series)
{
    return break_down(subject, tree, shares, patterns_of(subject, series));
}

void breakdown_free(struct breakdown *breakdown)
{
    patterns_free(&breakdown->patterns);
    for (int part = 0; part < PATTERN_COUNT; part++)
        free(breakdown->parts_ns[part]);
    free(breakdown->all_ns);
}

/* The largest part gives the shape. So does a change that has doubled the cost, however late it came. */
static enum pattern_part leading_part(const struct patterns *patterns, const double *totals_ns)
{
    enum pattern_part leader = PATTERN_STEADY;
    for (enum pattern_part part = PATTERN_CHANGE; part < PATTERN_COUNT; part++)
        leader = totals_ns[part] > totals_ns[leader] ? part : leader;
    const struct pattern *change = &patterns->parts[PATTERN_CHANGE];
    double steps = (double)patterns->parts[PATTERN_STEADY].end;
    bool has_doubled = totals_ns[PATTERN_CHANGE] > 0 && change->shape != SHAPE_EPISODE &&
                       change->height * totals_ns[PATTERN_CHANGE] / change->total >= totals_ns[leader] / steps;
    return leader == PATTERN_STEADY && has_doubled ? PATTERN_CHANGE : leader;
}

/* A cost that has both changes lasts from the first one's beginning to the last one's end. */
static struct pattern span_of_changes(const struct patterns *patterns, const double *totals_ns,
                                      enum pattern_part leader)
{
    enum pattern_part lesser = leader == PATTERN_CHANGE ? PATTERN_SECOND_CHANGE : PATTERN_CHANGE;
    struct pattern span = patterns->parts[leader], other = patterns->parts[lesser];
    span.total = totals_ns[leader];
    if (!other.shape || totals_ns[lesser] < totals_ns[leader] / 4)
        return span;
    span.first = other.first < span.first ? other.first : span.first;
    span.end = other.end > span.end ? other.end : span.end;
    span.total += totals_ns[lesser];
    span.shape = span.end < patterns->parts[PATTERN_STEADY].end ? SHAPE_EPISODE
                 : span.first                                   ? SHAPE_SINCE
                                                                : SHAPE_STEADY;
    return span;
}

/* `totals_ns` is how much of each part counts. */
static struct cost cost_of_parts(const struct subject *subject, const struct patterns *patterns,
                                 const double *totals_ns)
{
    enum pattern_part leader = leading_part(patterns, totals_ns);
    bool is_change = leader == PATTERN_CHANGE || leader == PATTERN_SECOND_CHANGE;
    struct pattern change = is_change ? span_of_changes(patterns, totals_ns, leader) : (struct pattern){0};
    double steady_ns = totals_ns[PATTERN_STEADY] / steps_in(subject);
    if (is_change &&
        rise_is_machines(subject, change, steady_ns, steady_ns + change.total / (double)(change.end - change.first)))
        leader = PATTERN_STEADY;
    struct cost cost = {.pattern = is_change && leader != PATTERN_STEADY ? change : patterns->parts[leader],
                        .steps = subject->steps};
    size_t first = 0, end = step_count(subject->steps);
    if (cost.pattern.shape != SHAPE_ONCE) {
        first = cost.pattern.first;
        end = cost.pattern.end;
        cost.steps = (struct step_range){cost.steps.first + (uint32_t)first, cost.steps.first + (uint32_t)end};
    }
    double count = fmax((double)(end - first), 1);
    cost.ns = totals_ns[PATTERN_STEADY] / steps_in(subject);
    for (enum pattern_part part = PATTERN_CHANGE; part < PATTERN_COUNT; part++)
        if (totals_ns[part] > 0)
            cost.ns += totals_ns[part] * patterns_sum(patterns, part, first, end) / patterns->parts[part].total / count;
    cost.height_ns = cost.pattern.shape == SHAPE_GROWING ? cost.ns + totals_ns[leader] / count
                     : cost.pattern.hits                 ? totals_ns[leader] / (double)cost.pattern.hits
                                                         : cost.ns;
    cost.step_ns = mean_step_ns(subject, cost.steps);
    return cost;
}

bool cost_matters(const struct subject *subject, const struct cost *cost, double share)
{
    /* Without a core, everything takes longer than it is, and the waiting falls unevenly on the lines that run. */
    double starved = fmin(starved_share(subject->rank->process, cost->steps), 0.8), stretch = 1 / (1 - starved);
    share += cost->blame.cause.site.function && cost->blame.state != LINE_ASLEEP ? starved / 6 : 0;
    double total_ns = cost->ns * (double)step_count(cost->steps);
    double ns = cost->pattern.shape == SHAPE_GROWING ? cost->height_ns : cost->ns;
    if (ns < fmax(share * (cost->step_ns - cost->ns + ns), stretch * NS_PER_MS))
        return false;
    if (cost->pattern.shape == SHAPE_ONCE || (cost->pattern.hits && cost->pattern.hits < 3))
        return total_ns >= stretch * ACCIDENT_NS;
    if (cost->pattern.shape == SHAPE_EPISODE)
        return total_ns >= fmax(stretch * LEAST_TOTAL_NS, share * subject->step_ns * steps_in(subject));
    return (!cost->pattern.hits && !cost->pattern.first) || total_ns >= stretch * LEAST_TOTAL_NS;
}

/* Its amounts are those of the parts that count, as far as they lie in the cost's steps. */
static void blame_parts(struct cost *cost, const struct breakdown *breakdown, const double *totals_ns,
                        const double *members)
{
    const struct call_tree *tree = breakdown->tree;
    double *amounts = amounts_new(tree), steps = fmax((double)step_count(cost->steps), 1);
    size_t first = cost->steps.first - breakdown->subject->steps.first;
    for (enum pattern_part part = 0; part < PATTERN_COUNT; part++) {
        double within = totals_ns[part] <= 0 ? 0
                        : part == PATTERN_STEADY
                            ? steps / steps_in(breakdown->subject)
                            : patterns_sum(&breakdown->patterns, part, first, first + step_count(cost->steps)) /
                                  breakdown->patterns.parts[part].total;
        for (size_t i = 0; i < tree->branches.count; i++)
            amounts[i] += !members || members[i] > 0 ? within * breakdown->parts_ns[part][i] / steps : 0;
    }
    cost->blame = follow_to_source(tree, breakdown->subject->rank, cost->steps, amounts);
    free(amounts);
}

struct cost cost_of_branches(const struct breakdown *breakdown, const double *members)
{
    double totals_ns[PATTERN_COUNT] = {0};
    for (int part = 0; part < PATTERN_COUNT; part++)
        for (size_t i = 0; i < breakdown->tree->branches.count; i++)
            totals_ns[part] += members[i] > 0 ? breakdown->parts_ns[part][i] : 0;
    struct cost cost = cost_of_parts(breakdown->subject, &breakdown->patterns, totals_ns);
    blame_parts(&cost, breakdown, totals_ns, members);
    /* What noise has left of a line's spikes in the other parts belongs to them too. */
    double all_ns = cost.ns * (double)step_count(cost.steps);
    if (cost.pattern.hits && cost.height_ns * (double)cost.pattern.hits >= 0.6 * all_ns)
        cost.height_ns = all_ns / (double)cost.pattern.hits;
    return cost;
}

static struct cost cost_of_one_part(const struct subject *subject, const struct patterns *patterns,
                                    enum pattern_part part, double total_ns, double *only_ns)
{
    memset(only_ns, 0, PATTERN_COUNT * sizeof *only_ns);
    only_ns[part] = total_ns;
    return cost_of_parts(subject, patterns, only_ns);
}

static bool any_part_matters(const struct subject *subject, const struct patterns *patterns, const double *totals_ns,
                             double share)
{
    double only_ns[PATTERN_COUNT];
    for (enum pattern_part part = 0; part <= PATTERN_COUNT; part++) {
        struct cost cost = part < PATTERN_COUNT ? cost_of_one_part(subject, patterns, part, totals_ns[part], only_ns)
                                                : cost_of_parts(subject, patterns, totals_ns);
        if (cost_matters(subject, &cost, share))
            return true;
    }
    return false;
}

/* Merging blurs spikes into levels, and so makes up changes that the windows know nothing of. */
static void drop_unconfirmed_parts(const struct breakdown *breakdown, double *totals_ns)
{
    if (!process_steps(breakdown->tree->process, breakdown->subject->steps).bucket.is_merged)
        return;
    for (enum pattern_part part = PATTERN_CHANGE; part < PATTERN_COUNT; part++) {
        if (amounts_sum(breakdown->tree, breakdown->parts_ns[part]) < totals_ns[part] / 4) {
            totals_ns[PATTERN_STEADY] += totals_ns[part];
            totals_ns[part] = 0;
        }
    }
}

/* Parts with one line are one cost. One that is too small by itself goes with the largest, unless it was an accident.
 */
static void group_parts(const struct breakdown *breakdown, const double *totals_ns, double share, cost_list *costs)
{
    const struct subject *subject = breakdown->subject;
    double grouped_ns[PATTERN_COUNT][PATTERN_COUNT] = {0}, only_ns[PATTERN_COUNT];
    struct cost alone[PATTERN_COUNT];
    bool stands[PATTERN_COUNT];
    enum pattern_part largest = PATTERN_STEADY;
    for (enum pattern_part part = 0; part < PATTERN_COUNT; part++) {
        alone[part] = cost_of_one_part(subject, &breakdown->patterns, part, totals_ns[part], only_ns);
        stands[part] = cost_matters(subject, &alone[part], share);
        if (stands[part])
            blame_parts(&alone[part], breakdown, only_ns, NULL);
        bool counts = stands[part] || breakdown->patterns.parts[part].shape != SHAPE_ONCE;
        if (counts && (stands[part] != stands[largest] ? stands[part] : totals_ns[part] > totals_ns[largest]))
            largest = part;
    }
    for (enum pattern_part part = 0; part < PATTERN_COUNT; part++) {
        enum pattern_part group = stands[part] ? 0 : largest;
        while (stands[part] && !(stands[group] && blames_are_same(&alone[group].blame, &alone[part].blame)))
            group++;
        if (stands[part] || breakdown->patterns.parts[part].shape != SHAPE_ONCE)
            grouped_ns[group][part] = totals_ns[part];
    }
    for (enum pattern_part group = 0; group < PATTERN_COUNT; group++) {
        struct cost cost = cost_of_parts(subject, &breakdown->patterns, grouped_ns[group]);
        if (!cost_matters(subject, &cost, share))
            continue;
        blame_parts(&cost, breakdown, grouped_ns[group], NULL);
        if (cost_matters(subject, &cost, share))
            *ARRAY_PUSH(costs) = cost;
    }
}

cost_list costs_of_activity(const struct subject *subject, enum activity activity, struct series series, double share)
{
    cost_list costs = {0};
    struct patterns patterns = patterns_of(subject, series);
    double totals_ns[PATTERN_COUNT];
    for (int part = 0; part < PATTERN_COUNT; part++)
        totals_ns[part] = fmax(patterns.parts[part].total, 0);
    if (!any_part_matters(subject, &patterns, totals_ns, share)) {
        patterns_free(&patterns);
        return costs;
    }
    struct call_tree tree = call_tree_of(subject->rank->process, subject->steps);
    double shares[ACTIVITY_COUNT] = {0};
    shares[activity] = 1;
    struct breakdown breakdown = break_down(subject, &tree, shares, patterns);
    drop_unconfirmed_parts(&breakdown, totals_ns);
    group_parts(&breakdown, totals_ns, share, &costs);
    breakdown_free(&breakdown);
    call_tree_free(&tree);
    return costs;
}

struct finding *finding_add_cost(findings *candidates, const struct subject *subject, const struct cost *cost)
{
    struct finding *finding = finding_add(candidates, subject->rank);
    finding->cost_ns = cost->ns;
    finding_set_pattern(finding, cost->pattern, subject->steps);
    finding_take_blame(finding, &cost->blame);
    return finding;
}

struct rank_loss {
    const struct rank *rank;
    double ns;
};

static int compare_losses(const void *first, const void *second)
{
    const struct rank_loss *a = first, *b = second;
    return a->ns != b->ns ? COMPARE(b->ns, a->ns) : COMPARE(a->rank->number, b->rank->number);
}

struct suspects suspects_of(const struct job *job, unsigned activity_bits)
{
    ARRAY(struct rank_loss) losses = {0};
    ARRAY_EACH (rank, &job->ranks) {
        if (!is_subject(rank))
            continue;
        struct time_account account = account_of_steps(rank->process, rank_steps(rank));
        struct rank_loss loss = {rank, 0};
        for (int activity = 0; activity < ACTIVITY_COUNT; activity++)
            loss.ns += activity_bits >> activity & 1 ? account.ns[activity] / (double)step_count(rank_steps(rank)) : 0;
        *ARRAY_PUSH(&losses) = loss;
    }
    ARRAY_SORT(&losses, compare_losses);
    struct suspects suspects = {0};
    for (size_t i = 0; i < 2 && i < losses.count; i++) {
        suspects.ranks[i] = losses.items[i * losses.count / 2].rank;
        suspects.ns[i] = losses.items[i * losses.count / 2].ns;
    }
    ARRAY_FREE(&losses);
    return suspects;
}

const char *cost_text(const struct cost *cost)
{
    enum shape shape = cost->pattern.shape;
    const char *height = phrase_duration(cost->height_ns);
    return shape == SHAPE_GROWING                           ? phrase("by now %s/step", height)
           : shape == SHAPE_ONCE && cost->pattern.hits == 1 ? height
           : shape == SHAPE_ONCE                            ? phrase("%zu times %s", cost->pattern.hits, height)
           : shape == SHAPE_PERIODIC                        ? phrase("%s each time", height)
                                                            : phrase("%s/step", phrase_duration(cost->ns));
}

const char *cost_share_text(const struct cost *cost)
{
    bool has_all_steps =
        cost->pattern.shape == SHAPE_ONCE || cost->pattern.shape == SHAPE_STEADY || !cost->pattern.first;
    return phrase("%.0f %% of %s steps' time", 100 * fmin(cost->ns / fmax(cost->step_ns, 1), 1),
                  has_all_steps && cost->pattern.shape != SHAPE_EPISODE ? "the" : "those");
}
