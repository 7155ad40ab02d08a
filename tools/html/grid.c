/* Ranks by steps, cut into a grid of bounded size.
 *
 * A mean over a cell would hide one slow rank or one slow step, and a maximum would hide a rank that is a little slow
 * all the time. So a cell keeps both the rank with the highest mean and the highest single value. */
#include <math.h>

#include "proto/fields.h"
#include "tools/html/page.h"

enum {
    MAX_ROWS = 128,
    MAX_COLUMNS = 320,
    MAX_CELLS = 16384,
    FEW_CELLS = 4096 /* up to this many, their times have one more digit */
};

/* What ranks are compared in. */
enum layer {
    LAYER_HOST,
    LAYER_GPU,
    LAYER_COUNT
};

struct peak {
    double ns;
    uint32_t rank, step; /* the rank is an index into the selected ones */
};

/* Sums over some steps of one rank, or of all. */
struct stretch {
    double count, phases_ns[PHASE_COUNT], work_ns[LAYER_COUNT];
};

struct cell {
    struct stretch slowest;
    uint32_t rank;
    struct peak peak;
};

struct column {
    struct stretch all;
    struct peak longest;
    struct gpu_figures gpu;                         /* with the most that any rank had allocated */
    uint64_t resident_bytes, levels[COUNTER_COUNT]; /* the highest of each */
};

struct grid {
    ARRAY(const struct rank *) ranks;
    uint32_t first_step, end_step, steps_per_column, ranks_per_row;
    size_t column_count, row_count, layer_count;
    double unit_ns;
    struct column *columns;
    struct cell *cells; /* by layer, then row, then column */
};

static size_t divide_up(size_t count, size_t by)
{
    return (count + by - 1) / by;
}

static struct cell *cell_at(const struct grid *grid, size_t layer, size_t row, size_t column)
{
    return &grid->cells[(layer * grid->row_count + row) * grid->column_count + column];
}

static bool lay_out(struct grid *grid, const struct report *report)
{
    *grid = (struct grid){.first_step = UINT32_MAX, .ranks_per_row = 1, .layer_count = 1};
    double step_ns = 1;
    ARRAY_EACH (rank, &report->job->ranks) {
        const struct rank_figures *figures = &report->figures[rank - report->job->ranks.items];
        if (rank->is_selected)
            *ARRAY_PUSH(&grid->ranks) = rank;
        if (!rank->is_selected || !figures->steps)
            continue;
        grid->first_step = rank->first_step < grid->first_step ? rank->first_step : grid->first_step;
        grid->end_step = rank->end_step > grid->end_step ? rank->end_step : grid->end_step;
        grid->layer_count = figures->gpu_in_steps.operations ? LAYER_COUNT : grid->layer_count;
        step_ns = fmax(step_ns, figures->p50_ns);
    }
    if (!grid->end_step)
        return false;
    /* By powers of two, so that a row is whole hosts. */
    while ((grid->row_count = divide_up(grid->ranks.count, grid->ranks_per_row)) > MAX_ROWS)
        grid->ranks_per_row *= 2;
    size_t steps = grid->end_step - grid->first_step, room = MAX_CELLS / (grid->row_count ? grid->row_count : 1);
    grid->steps_per_column = (uint32_t)divide_up(steps, room < MAX_COLUMNS ? room : MAX_COLUMNS);
    grid->column_count = divide_up(steps, grid->steps_per_column);
    size_t cells = grid->row_count * grid->column_count;
    grid->unit_ns = pow(10, floor(log10(step_ns)) - (cells > FEW_CELLS ? 2 : 3));
    grid->columns = allocate(grid->column_count, sizeof *grid->columns);
    grid->cells = allocate(grid->layer_count * cells, sizeof *grid->cells);
    return true;
}

static void stretch_add(struct stretch *sum, const struct step *step, const double *work_ns)
{
    sum->count += step->bucket.count;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        sum->phases_ns[phase] += (double)step->phases_ns[phase];
    for (int layer = 0; layer < LAYER_COUNT; layer++)
        sum->work_ns[layer] += work_ns[layer];
}

static void peak_offer(struct peak *peak, double ns, uint32_t rank, uint32_t step)
{
    if (ns >= peak->ns)
        *peak = (struct peak){ns, rank, step};
}

/* `device_bytes` is carried from step to step, since a step has that figure only if it changed. */
static void add_stretch(struct grid *grid, uint32_t index, size_t column_index, uint64_t *device_bytes)
{
    const struct rank *rank = grid->ranks.items[index];
    struct column *column = &grid->columns[column_index];
    size_t row = index / grid->ranks_per_row;
    struct stretch own = {0};
    uint32_t first = grid->first_step + (uint32_t)column_index * grid->steps_per_column;
    STEPS_EACH (step, rank->process,
                steps_shared((struct step_range){first, first + grid->steps_per_column}, rank_steps(rank))) {
        struct step_range steps = process_bucket_steps(rank->process, &step->bucket);
        struct gpu_figures gpu = gpu_in_steps(rank->process, steps.first, steps.end);
        gpu.device_bytes = *device_bytes = gpu.device_bytes ? gpu.device_bytes : *device_bytes;
        if (!step->end_ns)
            continue;
        const double work_ns[LAYER_COUNT] = {(double)step_work_ns(step), (double)gpu.compute_ns};
        stretch_add(&own, step, work_ns);
        stretch_add(&column->all, step, work_ns);
        for (size_t layer = 0; layer < grid->layer_count && layer < LAYER_COUNT; layer++)
            peak_offer(&cell_at(grid, layer, row, column_index)->peak, work_ns[layer] / step->bucket.count, index,
                       steps.end - 1);
        peak_offer(&column->longest, step_mean(step, step_duration_ns(step)), index, steps.end - 1);
        gpu_figures_add(&column->gpu, &gpu);
        if (step->resident_bytes > column->resident_bytes)
            column->resident_bytes = step->resident_bytes;
        for (size_t id = 0; id < COUNTER_COUNT; id++)
            column->levels[id] = counter_merge_by(MERGE_MAX, column->levels[id], step->counters[id]);
    }
    for (size_t layer = 0; layer < grid->layer_count && layer < LAYER_COUNT && own.count; layer++) {
        struct cell *cell = cell_at(grid, layer, row, column_index);
        if (!cell->slowest.count ||
            own.work_ns[layer] / own.count > cell->slowest.work_ns[layer] / cell->slowest.count) {
            cell->slowest = own;
            cell->rank = index;
        }
    }
}

static void add_rank(struct grid *grid, uint32_t index)
{
    const struct rank *rank = grid->ranks.items[index];
    uint64_t device_bytes = process_device_bytes_before(rank->process, rank->first_step);
    for (size_t column = 0; column < grid->column_count; column++)
        add_stretch(grid, index, column, &device_bytes);
}

static void write_column(yajl_gen json, const struct column *column)
{
    json_object(json, NULL);
    json_array(json, "phases");
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        html_write_ms(json, NULL, column->all.phases_ns[phase] / column->all.count);
    json_end_array(json);
    html_write_ms(json, "longest", column->longest.ns);
    json_integer(json, "longest_step", column->longest.step);
    html_write_gpu_use(json, "gpu", &column->gpu, column->all.count);
    json_integer(json, "host_bytes", (int64_t)column->resident_bytes);
    json_integer(json, "gpu_bytes", (int64_t)column->gpu.device_bytes);
    static const enum counter_id DRAWN[] = {COUNTER_HOST_TENSORS_PEAK, COUNTER_WORKERS_PRIVATE,
                                            COUNTER_GPU_TENSORS_PEAK, COUNTER_GPU_RESERVED};
    for (const enum counter_id *id = DRAWN; id < DRAWN + sizeof DRAWN / sizeof *DRAWN; id++)
        if (column->levels[*id])
            json_integer(json, counter_of(*id)->key, (int64_t)column->levels[*id]);
    json_end_object(json);
}

static void write_in_units(yajl_gen json, const struct grid *grid, double ns)
{
    json_number(json, NULL, round(ns / grid->unit_ns));
}

/* Cells are most of the file, so each is a bare list, with ranks and steps counted from its corner: see model.js. */
static void write_cell(yajl_gen json, const struct grid *grid, const struct cell *cell)
{
    json_array(json, NULL);
    if (cell->slowest.count) {
        json_integer(json, NULL, cell->rank % grid->ranks_per_row);
        write_in_units(json, grid, cell->slowest.work_ns[LAYER_GPU] / cell->slowest.count);
        for (int phase = 0; phase < PHASE_COUNT; phase++)
            write_in_units(json, grid, cell->slowest.phases_ns[phase] / cell->slowest.count);
    }
    if (cell->slowest.count && grid->steps_per_column > 1) {
        json_integer(json, NULL, cell->peak.rank % grid->ranks_per_row);
        json_integer(json, NULL, (cell->peak.step - grid->first_step) % grid->steps_per_column);
        write_in_units(json, grid, cell->peak.ns);
    }
    json_end_array(json);
}

static void write_grid(yajl_gen json, const struct grid *grid)
{
    json_object(json, "grid");
    json_integer(json, "first_step", grid->first_step);
    json_integer(json, "end_step", grid->end_step);
    json_integer(json, "steps_per_column", grid->steps_per_column);
    json_integer(json, "ranks_per_row", grid->ranks_per_row);
    json_ms(json, "unit_ms", grid->unit_ns);
    json_array(json, "columns");
    for (const struct column *column = grid->columns; column < grid->columns + grid->column_count; column++) {
        if (column->all.count)
            write_column(json, column);
        else
            json_text(json, NULL, NULL);
    }
    json_end_array(json);
    json_array(json, "layers");
    for (size_t layer = 0; layer < grid->layer_count; layer++) {
        json_array(json, NULL);
        for (size_t i = 0; i < grid->row_count * grid->column_count; i++)
            write_cell(json, grid, cell_at(grid, layer, 0, 0) + i);
        json_end_array(json);
    }
    json_end_array(json);
    json_end_object(json);
}

void html_write_grid(yajl_gen json, const struct report *report)
{
    struct grid grid;
    if (lay_out(&grid, report)) {
        for (uint32_t index = 0; index < grid.ranks.count; index++)
            add_rank(&grid, index);
        write_grid(json, &grid);
    }
    ARRAY_FREE(&grid.ranks);
    free(grid.columns);
    free(grid.cells);
}
