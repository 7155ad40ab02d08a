/* Aligning hosts on the collectives that they share. There are two ways, and we take the one with the smaller error.
 *
 * No rank leaves an all-reduce, all-gather, reduce-scatter or barrier before every rank has entered it. So each bounds
 * the offset between two clocks from both sides, whatever the delays were, and the error is the furthest that any line
 * within all the bounds lies from ours. That is tight only if each host is sometimes the last to come.
 *
 * Also, all ranks leave within about the time that the transfer took. So we fit a line through the differences between
 * the ends of the quickest collectives, and its error is their transfer time plus how far they scatter. */
#include <math.h>

#include "proto/clock.h"
#include "proto/fields.h"
#include "tools/analysis/figures.h"
#include "tools/analysis/matching.h"

enum {
    PIECE_S = 120,
    SEARCH_ROUNDS = 60,
    SLOPES_TRIED = 16,
    BINS = 8,
    FEWEST_IN_BIN = 8
};
static const double MAX_DRIFT = 0.01;

struct bound {
    uint64_t time_ns; /* on the host's own clock */
    double low_ns, high_ns;
    double ends_apart_ns, transfer_ns;
};

typedef ARRAY(struct bound) bounds;

struct span {
    const struct bound *first, *end;
};

struct room {
    double low_ns, high_ns;
};

uint64_t job_time(const struct job *job, const struct process *process, uint64_t time_ns)
{
    const struct host *host = &job->hosts[process->part->host];
    if (!host->pieces.count)
        return time_ns;
    const struct clock_piece *piece = &host->pieces.items[host->pieces.count - 1];
    while (piece > host->pieces.items && piece->from_ns > time_ns)
        piece--;
    return time_ns - (uint64_t)llround(piece->offset_ns + piece->drift * (double)(int64_t)(time_ns - piece->from_ns));
}

/* The offsets, at the start of the span, that a line of this slope may have. */
static struct room room_at(struct span span, double drift)
{
    struct room room = {-INFINITY, INFINITY};
    for (const struct bound *bound = span.first; bound < span.end; bound++) {
        double drifted_ns = drift * (double)(bound->time_ns - span.first->time_ns);
        room.low_ns = fmax(room.low_ns, bound->low_ns - drifted_ns);
        room.high_ns = fmin(room.high_ns, bound->high_ns - drifted_ns);
    }
    return room;
}

static double width_at(struct span span, double drift)
{
    struct room room = room_at(span, drift);
    return room.high_ns - room.low_ns;
}

/* The width is concave in the slope. */
static double roomiest_drift(struct span span)
{
    double low = -MAX_DRIFT, high = MAX_DRIFT;
    for (int round = 0; round < SEARCH_ROUNDS; round++) {
        double a = low + (high - low) / 3, b = high - (high - low) / 3;
        double width_a = width_at(span, a), width_b = width_at(span, b);
        low = width_a <= width_b ? a : low;
        high = width_b <= width_a ? b : high;
    }
    return (low + high) / 2;
}

static double furthest_drift(struct span span, double inside, double outside)
{
    for (int round = 0; round < SEARCH_ROUNDS / 2; round++)
        *(width_at(span, (inside + outside) / 2) >= 0 ? &inside : &outside) = (inside + outside) / 2;
    return outside;
}

struct fit {
    double offset_ns, drift, error_ns;
};

static struct fit fit_within_bounds(struct span span)
{
    double drift = roomiest_drift(span), length_ns = (double)(span.end[-1].time_ns - span.first->time_ns);
    double least = furthest_drift(span, drift, -MAX_DRIFT), most = furthest_drift(span, drift, MAX_DRIFT);
    /* The middle of what is possible, unless the bounds say too little about the drift to tell it from none. */
    drift = least <= 0 && most >= 0 ? 0 : (least + most) / 2;
    struct room room = room_at(span, drift);
    double offset_ns = (room.low_ns + room.high_ns) / 2, error_ns = fabs(room.high_ns - room.low_ns) / 2;
    for (int i = 0; i <= SLOPES_TRIED; i++) {
        double other = least + (most - least) * i / SLOPES_TRIED, apart_ns = (other - drift) * length_ns;
        struct room edges = room_at(span, other);
        double low_ns = edges.low_ns - offset_ns, high_ns = edges.high_ns - offset_ns;
        error_ns = fmax(
            error_ns, fmax(fmax(fabs(low_ns), fabs(high_ns)), fmax(fabs(low_ns + apart_ns), fabs(high_ns + apart_ns))));
    }
    return (struct fit){offset_ns, drift, error_ns};
}

/* What the quickest quarter of some collectives say. */
struct point {
    double time_ns, ends_apart_ns, transfer_ns;
};

static struct point summarize_bin(struct span bin, uint64_t origin_ns)
{
    size_t count = (size_t)(bin.end - bin.first), quick = 0;
    double *values = allocate(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = bin.first[i].transfer_ns;
    struct point point = {.transfer_ns = quantile(values, count, 0.25)};
    for (const struct bound *bound = bin.first; bound < bin.end; bound++) {
        if (bound->transfer_ns <= point.transfer_ns) {
            values[quick++] = bound->ends_apart_ns;
            point.time_ns += (double)(bound->time_ns - origin_ns);
        }
    }
    point.time_ns /= (double)quick;
    point.ends_apart_ns = quantile(values, quick, 0.5);
    free(values);
    return point;
}

static struct fit fit_through_ends(struct span span)
{
    size_t count = (size_t)(span.end - span.first), bins = count / FEWEST_IN_BIN < BINS ? count / FEWEST_IN_BIN : BINS;
    if (bins < 3)
        return (struct fit){.error_ns = INFINITY};
    struct point points[BINS], mean = {0};
    for (size_t i = 0; i < bins; i++) {
        struct span bin = {span.first + count * i / bins, span.first + count * (i + 1) / bins};
        points[i] = summarize_bin(bin, span.first->time_ns);
        mean.time_ns += points[i].time_ns / (double)bins;
        mean.ends_apart_ns += points[i].ends_apart_ns / (double)bins;
        mean.transfer_ns += points[i].transfer_ns / (double)bins;
    }
    double covariance = 0, variance = 1, scatter_ns = 0;
    for (size_t i = 0; i < bins; i++) {
        covariance += (points[i].time_ns - mean.time_ns) * (points[i].ends_apart_ns - mean.ends_apart_ns);
        variance += pow(points[i].time_ns - mean.time_ns, 2);
    }
    double drift = fmax(fmin(covariance / variance, MAX_DRIFT), -MAX_DRIFT);
    double offset_ns = mean.ends_apart_ns - drift * mean.time_ns;
    for (size_t i = 0; i < bins; i++)
        scatter_ns = fmax(scatter_ns, fabs(points[i].ends_apart_ns - offset_ns - drift * points[i].time_ns));
    /* Never outside the bounds, which are certain. */
    struct room room = room_at(span, drift);
    if (room.low_ns <= room.high_ns)
        offset_ns = fmax(fmin(offset_ns, room.high_ns), room.low_ns);
    return (struct fit){offset_ns, drift, mean.transfer_ns + scatter_ns};
}

static void fit_piece(struct host *host, struct span span, double base_error_ns)
{
    struct fit bounded = fit_within_bounds(span), through_ends = fit_through_ends(span);
    struct fit best = bounded.error_ns <= through_ends.error_ns ? bounded : through_ends;
    *ARRAY_PUSH(&host->pieces) = (struct clock_piece){span.first->time_ns, best.offset_ns, best.drift};
    host->error_ns = fmax(host->error_ns, base_error_ns + best.error_ns);
}

static int compare_times(const void *a, const void *b)
{
    return COMPARE(((const struct bound *)a)->time_ns, ((const struct bound *)b)->time_ns);
}

static void fit(struct host *host, bounds *all, double base_error_ns)
{
    ARRAY_SORT(all, compare_times);
    const struct bound *end = all->items + all->count;
    for (struct span span = {all->items, all->items}; span.end < end; span.first = span.end) {
        /* A short rest joins the piece before it. */
        bool takes_rest = end[-1].time_ns - span.first->time_ns < 2 * PIECE_S * NS_PER_S;
        while (span.end < end && (takes_rest || span.end->time_ns - span.first->time_ns < PIECE_S * NS_PER_S))
            span.end++;
        fit_piece(host, span, base_error_ns);
    }
    host->is_aligned = true;
}

static bool holds_everyone(const struct collective *collective)
{
    static const char *const operations[] = {"all_reduce", "all_gather", "reduce_scatter", "barrier"};
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (strcmp(collective->operation, operations[i]) == 0)
            return !collective->is_async;
    return false;
}

/* Bounds the hosts that are not aligned yet against those that are. Returns the largest error among those. */
static double add_bounds(const struct job *job, const struct participation *parts, size_t count, bounds *by_host)
{
    uint64_t last_entry_ns = 0, first_end_ns = UINT64_MAX;
    double error_ns = 0;
    for (const struct participation *part = parts; part < parts + count; part++) {
        const struct process *process = part->rank->process;
        if (!holds_everyone(part->collective))
            return 0;
        if (job->hosts[process->part->host].is_aligned) {
            uint64_t entry_ns = job_time(job, process, part->collective->entry_ns),
                     end_ns = job_time(job, process, part->collective->end_ns);
            last_entry_ns = entry_ns > last_entry_ns ? entry_ns : last_entry_ns;
            first_end_ns = end_ns < first_end_ns ? end_ns : first_end_ns;
            error_ns = fmax(error_ns, job->hosts[process->part->host].error_ns);
        }
    }
    for (const struct participation *part = parts; part < parts + count && last_entry_ns; part++) {
        const struct collective *collective = part->collective;
        size_t host = part->rank->process->part->host;
        if (!job->hosts[host].is_aligned)
            *ARRAY_PUSH(&by_host[host]) =
                (struct bound){collective->end_ns, (double)(int64_t)(collective->entry_ns - first_end_ns),
                               (double)(int64_t)(collective->end_ns - last_entry_ns),
                               (double)(int64_t)(collective->end_ns - first_end_ns),
                               fmin((double)(collective->end_ns - collective->entry_ns),
                                    (double)minus_or_zero(first_end_ns, last_entry_ns))};
    }
    return error_ns;
}

void clocks_align(struct job *job, const participations *parts)
{
    if (!job->ranks.count)
        return;
    size_t host_count = job->run->host_count;
    job->hosts[job->ranks.items[0].process->part->host].is_aligned = true;
    /* A host that shares no group with the first is aligned in a later round, through one that does. */
    for (bool progressed = host_count > 1; progressed;) {
        bounds *by_host = allocate(host_count, sizeof *by_host);
        double base_error_ns = 0;
        for (size_t first = 0, end = 1; first < parts->count; first = end++) {
            while (end < parts->count && !parts->items[end].begins)
                end++;
            base_error_ns = fmax(base_error_ns, add_bounds(job, &parts->items[first], end - first, by_host));
        }
        progressed = false;
        for (size_t host = 0; host < host_count; host++) {
            if (by_host[host].count)
                fit(&job->hosts[host], &by_host[host], base_error_ns);
            progressed |= by_host[host].count > 0;
            ARRAY_FREE(&by_host[host]);
        }
        free(by_host);
    }
}
