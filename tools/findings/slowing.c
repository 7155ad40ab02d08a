/* A machine slows all code down by about one factor. So a line is to blame only for what it has grown beyond the rest,
 * and the more so, the more CPU time was lost: a thread pool that lacks a core slows its operators many times over. */
#include "tools/findings/slowing.h"

#include <math.h>

#include "proto/arch/clock.h"
#include "tools/analysis/account.h"
#include "tools/findings/contrast.h"
#include "tools/findings/following.h"
#include "tools/findings/overhead.h"

enum {
    RANKS_SAMPLED = 16,
    SAME_ONSET_STEPS = 2,
    NO_PHASE = UINT8_MAX,
    PHASE_SHIFT = 16 /* lines have no more bits */
};

static const double LEAST_GROWTH = 0.2, CROWDED_SHARE = 0.1, MORE_CROWDED_SHARE = 0.05;

static struct series series_without_own_findings(const struct rank *rank)
{
    struct series series = {0};
    STEPS_EACH (step, rank->process, rank_steps(rank))
        series_add(&series,
                   step_mean(step, step_duration_ns(step) - step->phases_ns[PHASE_DATA] - step->phases_ns[PHASE_GC]),
                   step->bucket.count);
    return series;
}

/* Returns whether whole steps have grown as well. */
static bool measure_steps(struct step_change *change, const struct series *durations)
{
    struct pattern pattern = change->pattern;
    size_t quarter = pattern.shape == SHAPE_GROWING ? (pattern.end - pattern.first) / 4 : 0;
    double before_ns = series_typical(durations, 0, pattern.first + quarter),
           rise_ns = series_typical(durations, pattern.first + 3 * quarter, pattern.end) - before_ns;
    change->before_ns = quarter && !pattern.first ? fmax(before_ns - pattern.height / 8, before_ns / 2) : before_ns;
    change->after_ns = quarter ? change->before_ns + pattern.height : before_ns + rise_ns;
    return rise_ns >= fmax(pattern.height / 2, NS_PER_MS);
}

/* Steps that were slow at first were warming up, and a few at the end of a short run may be an accident. */
static bool change_matters(const struct step_change *change, const struct series *durations)
{
    struct pattern pattern = change->pattern;
    double all_ns = series_mean(durations, 0, durations->count) * (double)durations->count;
    double least_ns = pattern.shape == SHAPE_EPISODE ? fmax(0.05 * all_ns, 0.25 * NS_PER_S)
                                                     : fmin(fmax(0.03 * all_ns, 0.1 * NS_PER_S), NS_PER_S);
    return (pattern.first || pattern.shape == SHAPE_GROWING) && pattern.total >= least_ns &&
           change->after_ns >= (1 + LEAST_GROWTH) * change->before_ns;
}

/* The patterns are of a series of the same steps. */
static void take_out_spikes(struct series *durations, const struct patterns *patterns)
{
    size_t place = 0;
    ARRAY_EACH (piece, &durations->pieces) {
        for (enum pattern_part part = PATTERN_HIGH_SPIKES; part < PATTERN_COUNT; part++)
            piece->value -= patterns_sum(patterns, part, place, place + piece->count) / (double)piece->count;
        place += piece->count;
    }
}

static bool find_change(struct slowing *slowing, const struct rank *rank, struct patterns *patterns)
{
    struct series series = series_without_own_findings(rank),
                  durations = step_series(rank->process, rank_steps(rank), STEP_DURATION);
    double least_ns = fmax(LEAST_GROWTH / 2 * series_quantile(&durations, 0.1), NS_PER_MS);
    *patterns = series_patterns(&series, least_ns);
    struct pattern *change = &patterns->parts[PATTERN_CHANGE], spikes = patterns->parts[PATTERN_HIGH_SPIKES];
    /* A host that runs ahead of a GPU which is not traced has short steps, and a long one at each sync. */
    bool is_in_spikes = !change->shape && may_wait_for_unseen_gpu(rank->process) && spikes.hits &&
                        spikes.shape != SHAPE_ONCE && !spikes.first && spikes.end == series.count;
    *change = is_in_spikes ? series_change(&series, least_ns) : *change;
    slowing->change.pattern = *change;
    /* Merging blurs spikes into a higher level, which is no change of the steps' sums. */
    bool is_found = change->shape && (!process_steps(rank->process, slowing->steps).bucket.is_merged ||
                                      measure_steps(&slowing->change, &durations));
    if (!is_in_spikes)
        take_out_spikes(&durations, patterns);
    is_found = is_found && measure_steps(&slowing->change, &durations) && change_matters(&slowing->change, &durations);
    series_free(&series);
    series_free(&durations);
    return is_found;
}

/* Under a framework all phases are on one line. */
static struct spot by_site_and_phase(const struct call_tree *tree, const struct branch *branch)
{
    (void)tree;
    return (struct spot){branch->site.function, branch->site.line | (uint32_t)branch->phase << PHASE_SHIFT};
}

/* Per step. */
struct grown_line {
    struct spot spot;
    double usual_ns, added_ns; /* of work */
    double idle_added_ns;
};

typedef ARRAY(struct grown_line) grown_lines;

static double amount_at(const group_list *groups, struct spot spot)
{
    ARRAY_EACH (group, groups)
        if (spots_are_same(group->spot, spot))
            return group->amount;
    return 0;
}

static bool is_own_work(const struct branch *branch)
{
    return branch->is_lead && branch->phase != PHASE_GPU_WAIT &&
           (branch->activity == ACTIVITY_TRAINING || branch->activity == ACTIVITY_GENERATION ||
            branch->activity == ACTIVITY_CHECKPOINT || branch->activity == ACTIVITY_LOGGING ||
            branch->activity == ACTIVITY_OTHER);
}

/* Those that have a hundredth of a step. */
static grown_lines lines_of(const struct call_tree *tree, const double *usual_ns, const double *added_ns,
                            double step_ns)
{
    enum {
        USUAL,
        ADDED,
        IDLE_ADDED,
        ALL,
        COLUMNS
    };
    group_list columns[COLUMNS];
    double *amounts = amounts_new(tree);
    for (int column = 0; column < COLUMNS; column++) {
        for (size_t i = 0; i < tree->branches.count; i++) {
            const struct branch *branch = &tree->branches.items[i];
            amounts[i] = !is_own_work(branch)                               ? 0
                         : column == ALL                                    ? usual_ns[i] + fmax(added_ns[i], 0)
                         : branch_is_idle(branch) != (column == IDLE_ADDED) ? 0
                         : column == USUAL                                  ? usual_ns[i]
                                                                            : added_ns[i];
        }
        columns[column] = groups_of(tree, amounts, by_site_and_phase);
    }
    free(amounts);
    grown_lines lines = {0};
    ARRAY_EACH (group, &columns[ALL])
        if (group->amount >= step_ns / 100)
            *ARRAY_PUSH(&lines) = (struct grown_line){group->spot, amount_at(&columns[USUAL], group->spot),
                                                      amount_at(&columns[ADDED], group->spot),
                                                      amount_at(&columns[IDLE_ADDED], group->spot)};
    for (int column = 0; column < COLUMNS; column++)
        ARRAY_FREE(&columns[column]);
    return lines;
}

/* By what share of itself the typical line has grown. Small lines count for more than their time, since they are as
 * many witnesses. */
static double common_growth(const grown_lines *lines, const struct grown_line *left_out, double step_ns)
{
    struct series growths = {0};
    ARRAY_EACH (line, lines)
        if (line != left_out && line->usual_ns >= step_ns / 200)
            series_add(&growths, line->added_ns / line->usual_ns, (size_t)ceil(100 * sqrt(line->usual_ns / step_ns)));
    double growth = series_quantile(&growths, 0.5);
    series_free(&growths);
    return fmax(growth, 0);
}

/* What one rank's call tree says. */
struct reading {
    struct culprit lines[MOST_GROWN_LINES];
    size_t line_count;
    double spread_ns; /* how much the common growth adds to a step */
    bool has_witness; /* some work has hardly had any of that */
};

static double excess_of(const struct culprit *line)
{
    return line->blame.cause.excess_ns;
}

static void add_line(struct reading *reading, struct blame blame, uint8_t phase)
{
    struct culprit *lines = reading->lines;
    size_t at = 0;
    while (at < reading->line_count && !blames_are_same(&lines[at].blame, &blame))
        at++;
    if (!blame.cause.site.function || at == MOST_GROWN_LINES)
        return;
    if (at < reading->line_count) {
        lines[at].blame.cause.excess_ns += blame.cause.excess_ns;
        lines[at].blame.cause.baseline_ns += blame.cause.baseline_ns;
    } else {
        lines[reading->line_count++] = (struct culprit){.blame = blame, .phase = phase};
    }
    for (; at && excess_of(&lines[at]) > excess_of(&lines[at - 1]); at--) {
        struct culprit larger = lines[at];
        lines[at] = lines[at - 1];
        lines[at - 1] = larger;
    }
}

static struct step_range steps_during(const struct slowing *slowing)
{
    struct pattern change = slowing->change.pattern;
    size_t first = change.shape == SHAPE_GROWING ? (change.first + change.end) / 2 : change.first;
    return (struct step_range){slowing->steps.first + (uint32_t)first, slowing->steps.first + (uint32_t)change.end};
}

static void blame_line(struct reading *reading, const struct slowing *slowing, const struct call_tree *tree,
                       const struct rank *rank, const double *added_ns, grouping *group_of, struct spot spot,
                       double usual_ns)
{
    double *own_ns = amounts_of_group(tree, added_ns, group_of, spot);
    struct blame blame = follow_to_source(tree, rank, steps_during(slowing), own_ns);
    blame.cause.baseline_ns = usual_ns;
    add_line(reading, blame, group_of == by_site ? NO_PHASE : (uint8_t)(spot.line >> PHASE_SHIFT));
    free(own_ns);
}

static double *added_by_branch(const struct call_tree *tree, const struct contrast *contrast, double height_ns)
{
    double *added_ns = amounts_new(tree);
    for (size_t i = 0; i < tree->branches.count; i++)
        added_ns[i] = contrast->share[i] * height_ns;
    return added_ns;
}

/* Returns false if kernels have not made the change. */
static bool read_kernels(struct reading *reading, const struct slowing *slowing, const struct call_tree *tree,
                         const struct rank *rank, const struct patterns *patterns)
{
    double height_ns = slowing->change.pattern.height;
    struct contrast contrast = contrast_of(tree, slowing->steps, patterns, PATTERN_CHANGE, CLOCK_OF_GPU);
    double *added_ns = added_by_branch(tree, &contrast, height_ns);
    bool is_theirs = amounts_sum(tree, added_ns) >= height_ns / 2;
    struct group line = largest_group(tree, added_ns, by_site);
    if (is_theirs && line.amount >= height_ns / 3) {
        double *usual_ns = amounts_of_group(tree, contrast.usual_ns, by_site, line.spot);
        blame_line(reading, slowing, tree, rank, added_ns, by_site, line.spot, amounts_sum(tree, usual_ns));
        free(usual_ns);
    }
    free(added_ns);
    contrast_free(&contrast);
    return is_theirs;
}

static void read_gil(struct reading *reading, const struct call_tree *tree, const struct rank *rank,
                     const double *added_ns, double height_ns)
{
    double asleep_ns = 0;
    for (size_t i = 0; i < tree->branches.count; i++)
        asleep_ns += is_own_work(&tree->branches.items[i]) && tree->branches.items[i].is_asleep ? added_ns[i] : 0;
    /* Samples miss many short waits, and one that ends without a core reads as running. */
    if (asleep_ns >= height_ns / 4)
        add_line(reading, follow_to_gil_holder(tree, rank, added_ns, height_ns), NO_PHASE);
}

/* `least_factor` is by how much more than the rest a line must have grown. */
static struct reading read_rank(const struct slowing *slowing, const struct rank *rank, const struct patterns *patterns,
                                double least_factor)
{
    struct reading reading = {0};
    struct call_tree tree = call_tree_of(rank->process, slowing->steps);
    if (process_has_gpu(rank->process) && read_kernels(&reading, slowing, &tree, rank, patterns)) {
        call_tree_free(&tree);
        return reading;
    }
    double height_ns = slowing->change.pattern.height, step_ns = slowing->change.before_ns;
    struct contrast contrast = contrast_of(&tree, slowing->steps, patterns, PATTERN_CHANGE, CLOCK_OF_HOST);
    double *added_ns = added_by_branch(&tree, &contrast, height_ns);
    grown_lines lines = lines_of(&tree, contrast.usual_ns, added_ns, step_ns);
    double common = common_growth(&lines, NULL, step_ns), least_ns = fmax(height_ns / 4, LEAST_GROWTH / 2 * step_ns);
    bool sleeps_in_one_place = false;
    ARRAY_EACH (line, &lines)
        sleeps_in_one_place |= line->idle_added_ns >= 0.75 * height_ns;
    if (!sleeps_in_one_place)
        read_gil(&reading, &tree, rank, added_ns, height_ns);
    bool has_gil_holder = reading.line_count;
    /* Where the windows before the change do not show the usual step, any line would seem to be new. */
    bool knows_usual = amounts_sum(&tree, contrast.usual_ns) >= step_ns / 3;
    ARRAY_EACH (line, &lines) {
        double others = common_growth(&lines, line, step_ns), all_added_ns = line->added_ns + line->idle_added_ns;
        bool is_idle = line->idle_added_ns >= 0.75 * (line->usual_ns + all_added_ns);
        bool stands_out = knows_usual &&
                          line->usual_ns + all_added_ns >= least_factor * (1 + others) * line->usual_ns &&
                          all_added_ns >= 3 * others * line->usual_ns;
        if (!has_gil_holder && (is_idle || stands_out) && all_added_ns - others * line->usual_ns >= least_ns)
            blame_line(&reading, slowing, &tree, rank, added_ns, by_site_and_phase, line->spot, line->usual_ns);
        reading.spread_ns += common * line->usual_ns;
        reading.has_witness |= line->usual_ns >= step_ns / 50 && line->added_ns <= common / 8 * line->usual_ns;
    }
    ARRAY_FREE(&lines);
    free(added_ns);
    contrast_free(&contrast);
    call_tree_free(&tree);
    return reading;
}

static bool is_sampled(const struct job *job, const struct rank *rank, const struct rank *leader)
{
    size_t index = (size_t)(rank - job->ranks.items);
    return rank == leader ||
           (rank->is_selected && step_count(rank_steps(rank)) && index % (job->ranks.count / RANKS_SAMPLED + 1) == 0);
}

/* Returns by how much more of its time the most crowded rank has had no core. Any rank holds all the others up. */
static double find_crowding(struct slowing *slowing, const struct job *job)
{
    struct step_range during = steps_during(slowing),
                      before = {slowing->steps.first,
                                slowing->change.pattern.shape == SHAPE_GROWING
                                    ? during.first
                                    : slowing->steps.first + (uint32_t)slowing->change.pattern.first};
    double most = -1;
    ARRAY_EACH (rank, &job->ranks) {
        double share = rank->is_selected && step_count(rank_steps(rank)) ? starved_share(rank->process, during) : -1;
        slowing->crowded_rank = share > most ? rank : slowing->crowded_rank;
        most = fmax(most, share);
    }
    slowing->crowding = crowding_of(job, slowing->crowded_rank, during);
    return most - starved_share(slowing->crowded_rank->process, before);
}

/* Lost time is counted for one thread, and late. The cores' own samples are a second witness. */
static bool neighbour_arrived(const struct slowing *slowing, const struct job *job)
{
    struct step_range before = {slowing->steps.first, steps_during(slowing).first};
    struct crowding earlier = crowding_of(job, slowing->crowded_rank, before);
    return earlier.cores > 0 && slowing->crowding.others_cores - earlier.others_cores >= earlier.cores / 4;
}

static bool are_same_change(const struct pattern *a, const struct pattern *b)
{
    return a->shape == b->shape && a->end == b->end && a->first + SAME_ONSET_STEPS >= b->first &&
           a->first <= b->first + SAME_ONSET_STEPS;
}

/* Outside the model's passes, a line's own activity shows its change free of the machine's. If that has none, the line
 * only has spikes, more of which happened to fall on one side: then this returns false. */
static bool confirm_line(const struct slowing *slowing, struct culprit *line, bool is_alone)
{
    enum activity activity = activity_of_phase(line->phase);
    line->change = slowing->change;
    if (line->phase == NO_PHASE || is_goodput(activity))
        return true;
    const struct process *process = line->blame.rank->process;
    struct series series = activity_series(process, slowing->steps, activity),
                  durations = step_series(process, slowing->steps, STEP_DURATION);
    struct patterns patterns = series_patterns(&series, excess_of(line) / 2);
    take_out_spikes(&durations, &patterns);
    struct step_change own = {patterns.parts[PATTERN_CHANGE], 0, 0};
    if (own.pattern.shape && !are_same_change(&own.pattern, &slowing->change.pattern) &&
        measure_steps(&own, &durations)) {
        line->change = own;
        line->blame.cause.excess_ns = is_alone ? own.pattern.height : excess_of(line);
    }
    patterns_free(&patterns);
    series_free(&series);
    series_free(&durations);
    return own.pattern.shape;
}

static void take_lines(struct slowing *slowing, const struct reading *reading)
{
    for (size_t i = 0; i < reading->line_count; i++) {
        struct culprit line = reading->lines[i];
        if (!confirm_line(slowing, &line, reading->line_count == 1))
            continue;
        line.blame.cause.excess_ns = fmin(excess_of(&line), line.change.after_ns - line.change.before_ns);
        slowing->lines[slowing->line_count++] = line;
    }
}

static void judge(struct slowing *slowing, const struct job *job, const struct patterns *patterns)
{
    bool is_more_crowded = find_crowding(slowing, job) >= MORE_CROWDED_SHARE;
    bool is_crowded = slowing->crowding.share >= CROWDED_SHARE;
    const struct rank *leader = job_leading_rank(job);
    struct reading worst = {0}, widest = {0};
    double second_ns = 0;
    ARRAY_EACH (rank, &job->ranks) {
        if (!is_sampled(job, rank, leader))
            continue;
        struct reading reading = read_rank(slowing, rank, patterns, is_more_crowded ? 4 : is_crowded ? 2.5 : 1.75);
        second_ns = fmax(second_ns, fmin(excess_of(reading.lines), excess_of(worst.lines)));
        worst = excess_of(reading.lines) > excess_of(worst.lines) ? reading : worst;
        widest = reading.spread_ns > widest.spread_ns ? reading : widest;
    }
    take_lines(slowing, &worst);
    slowing->is_shared = second_ns >= excess_of(worst.lines) / 2;
    if (slowing->line_count)
        return;
    enum core_taker taker = slowing->crowding.taker;
    bool has_lost_cpu = is_crowded && (is_more_crowded || taker == TAKER_OTHERS || taker == TAKER_UNKNOWN);
    has_lost_cpu |= neighbour_arrived(slowing, job);
    bool is_spread = widest.spread_ns >= slowing->change.pattern.height / 2;
    /* A neighbour on the same core or the same memory slows some code much and other code little, but not by more. */
    slowing->is_in_model_alone =
        !has_lost_cpu && is_spread && widest.has_witness && slowing->change.after_ns >= 1.6 * slowing->change.before_ns;
    slowing->is_machines = has_lost_cpu || (is_spread && !slowing->is_in_model_alone);
}

struct slowing job_slowing(const struct job *job)
{
    const struct rank *rank = job_leading_rank(job);
    if (!rank)
        return (struct slowing){0};
    struct slowing slowing = {.steps = rank_steps(rank)};
    struct patterns patterns;
    if (find_change(&slowing, rank, &patterns))
        judge(&slowing, job, &patterns);
    else
        slowing = (struct slowing){0};
    patterns_free(&patterns);
    return slowing;
}
