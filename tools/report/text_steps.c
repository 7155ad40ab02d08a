/* The mean step of each kind of rank, over the steps that the verdict is about. */
#include <math.h>

#include "proto/os/count_of.h"
#include "tools/report/text.h"

enum {
    SPARK_LENGTH = 32,
    LABEL_WIDTH = 7
};

/* Sums over the ranks that share a row. The times are by fine phase. */
struct row {
    const char *label;
    double ranks, steps, gpu_steps, busy_ns, span_ns, evaluation_ns;
    double host_ns[FINE_PHASE_COUNT], host_in_gpu_steps_ns[FINE_PHASE_COUNT], gpu_ns[FINE_PHASE_COUNT];
};

struct table {
    ARRAY(struct row) rows;
    bool has_column[FINE_PHASE_COUNT], has_evaluation, has_gpu;
};

static const enum phase COLUMNS[FINE_PHASE_COUNT] = {
    PHASE_DATA,     PHASE_GENERATION, PHASE_FORWARD, PHASE_BACKWARD, PHASE_OPTIMIZER, PHASE_COLLECTIVES,
    PHASE_GPU_WAIT, PHASE_CHECKPOINT, PHASE_LOGGING, PHASE_GC,       PHASE_OTHER};

static const struct rank_figures *focused(const struct report *report, const struct rank *rank)
{
    return &report->focused_figures[rank - report->job->ranks.items];
}

static bool look_alike(const struct rank_figures *a, const struct rank_figures *b)
{
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        if (fabs(a->phases_ns[phase] - b->phases_ns[phase]) > 0.1 * fmax(a->mean_ns, b->mean_ns))
            return false;
    return !a->gpu.operations == !b->gpu.operations;
}

static void split_off(double *ns, int part, double part_ns)
{
    ns[PHASE_COUNT + part] += part_ns;
    ns[PHASE_OTHER] -= part_ns;
}

static void add_to_row(struct row *row, const struct rank_figures *figures)
{
    row->ranks++;
    row->steps += figures->steps;
    row->gpu_steps += figures->gpu_steps;
    row->busy_ns += gpu_busy_ns(&figures->gpu_in_steps);
    row->span_ns += gpu_span_ns(&figures->gpu_in_steps);
    row->evaluation_ns += figures->evaluation_ns;
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        row->host_ns[phase] += figures->phases_ns[phase];
        row->host_in_gpu_steps_ns[phase] += figures->phases_in_gpu_steps_ns[phase] * figures->gpu_steps;
        row->gpu_ns[phase] += (double)figures->gpu_in_steps.launched_ns[phase];
    }
    for (int part = 0; part < PART_COUNT; part++) {
        split_off(row->host_ns, part, figures->other_ns[activity_of_phase(PHASE_COUNT + part)]);
        split_off(row->host_in_gpu_steps_ns, part, figures->parts_in_gpu_steps_ns[part] * figures->gpu_steps);
        split_off(row->gpu_ns, part, (double)figures->gpu_in_steps.launched_parts_ns[part]);
    }
}

/* For the ranks that are like `first`; with `takes_rest`, for all that have no row yet. */
static struct row row_of(const struct report *report, const struct rank *first, bool takes_rest, bool *has_row)
{
    const struct job *job = report->job;
    const struct rank *blamed = report->findings.count ? report->findings.items[0].rank : NULL;
    bool stands_alone = blamed && blamed->number == first->number;
    ARRAY(uint32_t) numbers = {0};
    struct row row = {0};
    for (const struct rank *rank = first; rank < job->ranks.items + job->ranks.count; rank++) {
        const struct rank_figures *figures = focused(report, rank);
        bool belongs = rank == first || (!stands_alone && (!blamed || rank->number != blamed->number) &&
                                         (takes_rest || look_alike(figures, focused(report, first))));
        if (has_row[rank - job->ranks.items] || !belongs)
            continue;
        has_row[rank - job->ranks.items] = true;
        *ARRAY_PUSH(&numbers) = rank->number;
        add_to_row(&row, figures);
    }
    row.label = phrase_numbers(numbers.items, numbers.count);
    ARRAY_FREE(&numbers);
    return row;
}

static double total_of(const double *ns)
{
    double total_ns = 0;
    for (int phase = 0; phase < FINE_PHASE_COUNT; phase++)
        total_ns += ns[phase];
    return total_ns;
}

/* A phase that rounds to nothing in every row has no column. */
static void choose_columns(struct table *table)
{
    const double least_ns = 5e4;
    table->has_column[PHASE_OTHER] = true;
    ARRAY_EACH (row, &table->rows) {
        for (int phase = 0; phase < FINE_PHASE_COUNT; phase++)
            table->has_column[phase] |= row->host_ns[phase] / row->ranks >= least_ns ||
                                        row->gpu_ns[phase] / fmax(row->gpu_steps, 1) >= least_ns;
        table->has_evaluation |= row->evaluation_ns >= fmax(least_ns * row->ranks, 0.01 * total_of(row->host_ns));
        table->has_gpu |= row->span_ns > 0;
    }
}

static struct table table_of(const struct report *report)
{
    const struct job *job = report->job;
    struct table table = {0};
    bool *has_row = allocate(job->ranks.count, sizeof *has_row);
    ARRAY_EACH (rank, &job->ranks)
        has_row[rank - job->ranks.items] = !rank->is_selected || !focused(report, rank)->steps;
    ARRAY_EACH (rank, &job->ranks) {
        if (has_row[rank - job->ranks.items])
            continue;
        struct row row =
            row_of(report, rank, table.rows.count + 1 >= report_rows(report, SIZE_MAX, MAX_TABLE_ROWS), has_row);
        *ARRAY_PUSH(&table.rows) = row;
    }
    free(has_row);
    choose_columns(&table);
    return table;
}

static int width_of(enum phase phase)
{
    return (int)fmax((double)strlen(PHASE_NAMES[phase]) + 2, 8);
}

static void write_heading(const struct table *table, FILE *out)
{
    const char *line = "ms/step";
    for (const enum phase *phase = COLUMNS; phase < COLUMNS + COUNT_OF(COLUMNS); phase++)
        if (table->has_column[*phase])
            line = phrase("%s%*s", line, width_of(*phase), *phase == PHASE_GPU_WAIT ? "gpu wait" : PHASE_NAMES[*phase]);
    terminal_line(out, "%s |  total%s%s", line, table->has_evaluation ? " + evaluation" : "",
                  table->has_gpu ? " GPU busy" : "");
}

static const char *cell(double ns, int width)
{
    return phrase(" %*.*f", width - 1, ns > 0 && ns < 1e9, fmax(ns, 0) / 1e6);
}

static const char *phase_cells(const struct table *table, const double *ns, double divisor)
{
    const char *cells = "";
    for (const enum phase *phase = COLUMNS; phase < COLUMNS + COUNT_OF(COLUMNS); phase++)
        if (table->has_column[*phase])
            cells = phrase("%s%s", cells, cell(ns[*phase] / divisor, width_of(*phase)));
    return cells;
}

static void write_host_cells(const struct table *table, const char *label, const double *ns, double divisor,
                             const char *rest, FILE *out)
{
    if (strlen(label) > LABEL_WIDTH)
        terminal_line(out, "%s", label);
    terminal_line(out, "%-*s%s |%7.1f%s", LABEL_WIDTH, strlen(label) > LABEL_WIDTH ? "" : label,
                  phase_cells(table, ns, divisor), total_of(ns) / divisor / 1e6, rest);
}

/* Where many steps lack GPU data, the rest get a row of their own for the GPU's figures to stand beside. */
static void write_row(const struct table *table, const struct row *row, FILE *out)
{
    bool has_gpu = row->span_ns > 0, is_partial = has_gpu && row->gpu_steps < 0.9 * row->steps;
    const char *busy = has_gpu ? phrase("%7.0f %%", 100 * row->busy_ns / row->span_ns) : "";
    const char *evaluation = table->has_evaluation ? cell(row->evaluation_ns / row->ranks, 13) : "";
    write_host_cells(table, row->label, row->host_ns, row->ranks, phrase("%s%s", evaluation, is_partial ? "" : busy),
                     out);
    if (is_partial)
        write_host_cells(
            table, phrase(" in the %s with GPU data:", phrase_count(lround(row->gpu_steps / row->ranks), "step")),
            row->host_in_gpu_steps_ns, row->gpu_steps, phrase("%*s%s", (int)strlen(evaluation), "", busy), out);
    if (has_gpu)
        terminal_line(out, "%-*s%s |", LABEL_WIDTH, " on GPU", phase_cells(table, row->gpu_ns, row->gpu_steps));
}

static const char *sparkline(const struct rank *rank)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    size_t steps = rank->end_step - rank->first_step, length = steps < SPARK_LENGTH ? steps : SPARK_LENGTH;
    double means[SPARK_LENGTH] = {0}, highest = 1;
    for (size_t i = 0; i < length; i++) {
        struct step_range range = {rank->first_step + (uint32_t)(i * steps / length),
                                   rank->first_step + (uint32_t)((i + 1) * steps / length)};
        struct step sum = process_steps(rank->process, range);
        means[i] = step_mean(&sum, step_duration_ns(&sum));
        highest = fmax(highest, means[i]);
    }
    const char *line = "";
    for (size_t i = 0; i < length; i++)
        line = phrase("%s%s", line, bars[(int)(7.999 * means[i] / highest)]);
    return line;
}

/* Samples and tokens are in the throughput. */
static void write_counters(const struct rank_figures *figures, FILE *out)
{
    const char *line = "";
    for (size_t id = 0; id < COUNTER_COUNT; id++)
        if (figures->counters[id] > 0 && counter_is_amount(id))
            line = phrase("%s%s%s %s", line, line[0] ? "   " : "", counter_of(id)->label,
                          counter_value_text(id, figures->counters[id]));
    if (line[0])
        terminal_line(out, "%s", line);
}

void write_steps(const struct report *report, FILE *out)
{
    struct table table = table_of(report);
    if (!table.rows.count)
        return;
    const struct rank *shown = report_shown_rank(report);
    ARRAY_EACH (rank, &report->job->ranks)
        if (rank->is_selected && !figures_of(report, shown)->steps)
            shown = rank;
    const struct rank_figures *figures = figures_of(report, shown);
    fputc('\n', out);
    terminal_line(out, "step time %s  %s: median %s, p99 %s", sparkline(shown), steps_text(rank_steps(shown)),
                  phrase_duration(figures->p50_ns), phrase_duration(figures->p99_ns));
    if (report_is_focused(report))
        terminal_line(out, "The table and the lines are of %s.", steps_text(report->focus));
    write_heading(&table, out);
    ARRAY_EACH (row, &table.rows)
        write_row(&table, row, out);
    ARRAY_FREE(&table.rows);
    if (report->top != TOP_DEFAULT || !report_has_fault(report))
        write_counters(figures, out);
}
