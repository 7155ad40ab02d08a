#include "tools/analysis/shape.h"

#include <math.h>

#include "tools/analysis/figures.h"

enum {
    /* A spike stands out from so many steps on either side. So a level lasts longer than that. */
    REACH = 5,
    MOST_HITS_OF_ONCE = 3,
    /* The series of a job begins after its warm-up, which shortens the wait for the first hit. */
    MOST_WARMUP_STEPS = 4,
};

const char *shape_name(enum shape shape)
{
    static const char *const names[] = {
        [SHAPE_STEADY] = "steady",     [SHAPE_SINCE] = "since",     [SHAPE_EPISODE] = "episode",
        [SHAPE_PERIODIC] = "periodic", [SHAPE_GROWING] = "growing", [SHAPE_ONCE] = "once"};
    return names[shape];
}

static double median_around(const struct series *series, size_t index)
{
    const struct piece *pieces = series->pieces.items;
    if (pieces[index].count > REACH)
        return pieces[index].value;
    double values[3 * REACH];
    size_t count = 0;
    while (count < pieces[index].count)
        values[count++] = pieces[index].value;
    for (int direction = -1; direction <= 1; direction += 2) {
        size_t limit = count + REACH;
        for (size_t at = index + (size_t)direction; at < series->pieces.count && count < limit; at += (size_t)direction)
            for (size_t taken = 0; taken < pieces[at].count && count < limit; taken++)
                values[count++] = pieces[at].value;
    }
    return select_value(values, count, (count - 1) / 2);
}

/* Leaves the spikes' excess in `excess`, piece for piece, and returns the rest. */
static struct series take_spikes(const struct series *series, double least, struct series *excess)
{
    struct series level = {0};
    for (size_t i = 0; i < series->pieces.count; i++) {
        struct piece piece = series->pieces.items[i];
        double usual = median_around(series, i);
        bool is_spike = piece.value - usual >= fmax(least, fabs(usual));
        series_add(&level, is_spike ? usual : piece.value, piece.count);
        series_add(excess, is_spike ? piece.value - usual : 0, piece.count);
    }
    return level;
}

static int compare_falling(const void *a, const void *b)
{
    return COMPARE(((const struct piece *)b)->value, ((const struct piece *)a)->value);
}

/* Moves the spikes that are like those which hold most of the sum out of `excess`. */
static spike_list take_class(struct series *excess)
{
    struct series sorted = *excess;
    ARRAY_DETACH(&sorted.pieces);
    ARRAY_SORT(&sorted.pieces, compare_falling);
    double left = series_mean(excess, 0, excess->count) * (double)excess->count / 2, typical = 0;
    ARRAY_EACH (piece, &sorted.pieces) {
        typical = left > 0 ? piece->value : typical;
        left -= piece->value * (double)piece->count;
    }
    series_free(&sorted);
    spike_list class = {0};
    size_t place = 0;
    double sum = 0;
    ARRAY_EACH (piece, &excess->pieces) {
        if (piece->value > 0 && piece->value >= typical / 3) {
            *ARRAY_PUSH(&class) = (struct spike){place, place + piece->count, piece->value, sum};
            sum += piece->value * (double)piece->count;
            piece->value = 0;
        }
        place += piece->count;
    }
    return class;
}

static double spikes_before(const spike_list *spikes, size_t place)
{
    size_t low = 0, high = spikes->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (spikes->items[middle].first < place)
            low = middle + 1;
        else
            high = middle;
    }
    const struct spike *last = low ? &spikes->items[low - 1] : NULL;
    return last ? last->sum_before + last->value * (double)((place < last->end ? place : last->end) - last->first) : 0;
}

/* The distance that most of the gaps have, or 0. A timer's gaps vary a little. */
static size_t common_gap(const struct series *gaps)
{
    double typical = round(series_quantile(gaps, 0.5));
    size_t alike = 0;
    ARRAY_EACH (gap, &gaps->pieces)
        alike += fabs(gap->value - typical) <= 0.15 * typical;
    return 10 * alike >= 7 * gaps->count ? (size_t)typical : 0;
}

/* Spikes in neighbouring steps are one hit. */
static struct pattern pattern_of_spikes(const spike_list *spikes, size_t count)
{
    struct pattern pattern = {.total = spikes_before(spikes, count)};
    struct series gaps = {0};
    size_t last_hit = 0;
    ARRAY_EACH (spike, spikes) {
        if (!pattern.hits || spike->first > pattern.end) {
            series_add(&gaps, (double)(spike->first - last_hit), pattern.hits > 0);
            pattern.first = pattern.hits++ ? pattern.first : spike->first;
            last_hit = spike->first;
        }
        pattern.end = spike->end;
    }
    size_t period = common_gap(&gaps), gap = (size_t)ceil(series_mean(&gaps, 0, gaps.count));
    series_free(&gaps);
    if (!pattern.hits)
        return pattern;
    pattern.height = pattern.total / (double)pattern.hits;
    size_t quiet_tail = count - pattern.end;
    /* Any two hits have a distance. It is a period if the first came after as long, and no third is overdue. */
    bool fills_series = pattern.first <= period && pattern.first + MOST_WARMUP_STEPS >= period && quiet_tail <= period;
    pattern.period = pattern.hits > 2 || fills_series ? period : 0;
    if (!pattern.period && pattern.hits <= MOST_HITS_OF_ONCE) {
        pattern.shape = SHAPE_ONCE;
        return pattern;
    }
    size_t longest_wait = pattern.period ? 2 * pattern.period : 4 * gap;
    pattern.first = pattern.first > longest_wait ? pattern.first : 0;
    pattern.end = quiet_tail > longest_wait ? pattern.end : count;
    pattern.shape = pattern.period        ? SHAPE_PERIODIC
                    : pattern.end < count ? SHAPE_EPISODE
                    : pattern.first       ? SHAPE_SINCE
                                          : SHAPE_STEADY;
    return pattern;
}

/* A least-squares fit, and by how much it lowers the sum of squares. */
struct fit {
    struct pattern pattern;
    double gain;
};

/* The stretch with the largest sum above `level`, as a box on top of the other steps. */
static struct fit box_above(const struct series *series, double level)
{
    struct pattern box = {0};
    double best_sum = 0, sum = 0, count = (double)series->count;
    size_t place = 0, first = 0;
    ARRAY_EACH (piece, &series->pieces) {
        first = sum > 0 ? first : place;
        sum = fmax(sum, 0) + (piece->value - level) * (double)piece->count;
        place += piece->count;
        if (sum > best_sum) {
            best_sum = sum;
            box = (struct pattern){.first = first, .end = place};
        }
    }
    box.first = box.first < REACH ? 0 : box.first;
    box.end = box.end + REACH > series->count ? series->count : box.end;
    double inside = (double)(box.end - box.first), mean = series_mean(series, box.first, box.end);
    if (inside < REACH || inside == count)
        return (struct fit){0};
    box.shape = box.end < series->count ? SHAPE_EPISODE : SHAPE_SINCE;
    box.base = (series_mean(series, 0, series->count) * count - mean * inside) / (count - inside);
    box.height = mean - box.base;
    box.total = box.height * inside;
    return (struct fit){box, box.height > 0 ? box.height * box.total * (count - inside) / count : 0};
}

/* The best level lies halfway up the box. Two starts find it for a long box and for a short one. */
static struct fit fit_box(const struct series *series)
{
    double mean = series_mean(series, 0, series->count), top = series_quantile(series, 1);
    struct fit best = {0};
    for (int start = 0; start < 2; start++) {
        double level = start ? (mean + top) / 2 : mean;
        for (int round = 0; round < 3; round++) {
            struct fit fit = box_above(series, level);
            if (fit.gain <= 0)
                break;
            best = fit.gain > best.gain ? fit : best;
            level = fit.pattern.base + fit.pattern.height / 2;
        }
    }
    return best;
}

/* Level up to some step, and rising in a line from there. The sums are over the steps from that one on, with x counted
 * back from the end. */
static struct fit fit_ramp(const struct series *series)
{
    double count = (double)series->count, mean = series_mean(series, 0, series->count);
    double length = 0, sum_y = 0, sum_xy = 0;
    struct fit best = {0};
    for (size_t i = series->pieces.count; i-- > 0;) {
        struct piece piece = series->pieces.items[i];
        double y = (piece.value - mean) * (double)piece.count;
        sum_y += y;
        sum_xy += y * (length + (double)piece.count / 2);
        length += (double)piece.count;
        double covariance = length * sum_y - sum_xy, area = length * length / 2;
        double slope = covariance / (area * length * 2 / 3 - area * area / count);
        if (length >= 4 * REACH && slope > 0 && slope * covariance > best.gain)
            best = (struct fit){{.shape = SHAPE_GROWING,
                                 .first = length > 0.75 * count ? 0 : series->count - (size_t)length,
                                 .end = series->count,
                                 .base = mean - slope * area / count,
                                 .height = slope * length,
                                 .total = slope * area},
                                slope * covariance};
    }
    return best;
}

static bool is_clear(const struct series *series, struct pattern change, double least)
{
    struct series low = {0}, high = {0};
    size_t quarter = change.shape == SHAPE_GROWING ? (change.end - change.first) / 4 : 0;
    series_add_blocks(&low, series, 0, change.first + quarter);
    series_add_blocks(&low, series, change.end, series->count);
    series_add_blocks(&high, series, change.first + 3 * quarter, change.end);
    bool is_clear = series_quantile(&high, 0.15) > series_quantile(&low, 0.85) &&
                    series_quantile(&high, 0.5) - series_quantile(&low, 0.5) >= (quarter ? 0.75 : 1) * least;
    series_free(&low);
    series_free(&high);
    return is_clear;
}

struct pattern series_change(const struct series *series, double least)
{
    if (series->count < 2 * REACH)
        return (struct pattern){0};
    struct fit box = fit_box(series), ramp = fit_ramp(series);
    struct fit best = ramp.gain > box.gain ? ramp : box;
    return best.gain > 0 && is_clear(series, best.pattern, least) ? best.pattern : (struct pattern){0};
}

static struct series without_box(const struct series *series, struct pattern box)
{
    struct series rest = {0};
    size_t place = 0;
    ARRAY_EACH (piece, &series->pieces) {
        series_add(&rest, piece->value - (place >= box.first && place < box.end ? box.height : 0), piece->count);
        place += piece->count;
    }
    return rest;
}

/* Each box raises the other's base and hides it in the spread, so they are fitted in turns. */
static bool fit_two_boxes(const struct series *series, double least, struct pattern boxes[2])
{
    struct fit ramp = fit_ramp(series), first = fit_box(series), fit = first;
    bool are_clear[2] = {false, false};
    boxes[0] = first.pattern;
    for (int turn = 1; turn < 5 && fit.gain > 0; turn++) {
        struct series rest = without_box(series, boxes[!(turn % 2)]);
        fit = fit_box(&rest);
        boxes[turn % 2] = fit.pattern;
        are_clear[turn % 2] = fit.gain > 0 && is_clear(&rest, fit.pattern, least);
        series_free(&rest);
    }
    return are_clear[0] && are_clear[1] && first.gain > ramp.gain;
}

static struct patterns take_apart(const struct series *series, double least, bool may_change_twice)
{
    struct patterns patterns = {0};
    struct series excess = {0}, level = take_spikes(series, least, &excess);
    struct pattern *changes = &patterns.parts[PATTERN_CHANGE];
    if (!may_change_twice || level.count < 4 * REACH || !fit_two_boxes(&level, least, changes)) {
        changes[0] = series_change(&level, least);
        changes[1] = (struct pattern){0};
    }
    double usual = series_mean(&level, 0, level.count), rest = series_mean(series, 0, series->count);
    for (int class = 0; class < 2; class ++) {
        patterns.spikes[class] = take_class(&excess);
        struct pattern *spikes = &patterns.parts[PATTERN_HIGH_SPIKES + class];
        *spikes = pattern_of_spikes(&patterns.spikes[class], series->count);
        spikes->base = usual;
        rest -= spikes->total / fmax((double)series->count, 1);
    }
    rest -= (changes[0].total + changes[1].total) / fmax((double)series->count, 1);
    patterns.parts[PATTERN_STEADY] = (struct pattern){
        .shape = SHAPE_STEADY, .end = series->count, .height = rest, .total = rest * (double)series->count};
    series_free(&excess);
    series_free(&level);
    return patterns;
}

struct patterns series_patterns(const struct series *series, double least)
{
    return take_apart(series, least, false);
}

struct patterns series_patterns_in_full(const struct series *series, double least)
{
    return take_apart(series, least, true);
}

void patterns_free(struct patterns *patterns)
{
    ARRAY_FREE(&patterns->spikes[0]);
    ARRAY_FREE(&patterns->spikes[1]);
}

double patterns_sum(const struct patterns *patterns, enum pattern_part part, size_t first, size_t end)
{
    if (part >= PATTERN_HIGH_SPIKES) {
        const spike_list *spikes = &patterns->spikes[part - PATTERN_HIGH_SPIKES];
        return fmax(spikes_before(spikes, end) - spikes_before(spikes, first), 0);
    }
    const struct pattern *level = &patterns->parts[part];
    double length = (double)(level->end - level->first),
           from = fmin((double)minus_or_zero(first, level->first), length),
           to = fmin((double)minus_or_zero(end, level->first), length);
    if (to <= from)
        return 0;
    return level->total * (to - from) / length * (level->shape == SHAPE_GROWING ? (to + from) / length : 1);
}

struct pattern series_pattern(const struct series *series, double least)
{
    struct patterns patterns = series_patterns(series, least);
    struct pattern largest = patterns.parts[PATTERN_STEADY];
    for (int part = PATTERN_CHANGE; part < PATTERN_COUNT; part++)
        largest =
            patterns.parts[part].shape && patterns.parts[part].total > largest.total ? patterns.parts[part] : largest;
    patterns_free(&patterns);
    return largest;
}
