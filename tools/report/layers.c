#include "tools/report/layers.h"

#include "tools/report/operators.h"
#include "tools/report/text.h"

enum {
    USUAL_TEXT_ROWS = 3,
    USUAL_ODD_ROWS = 2,
    USUAL_JSON_ROWS = 1000
};

/* Of all the layers' time. By default, one that has less gets no row in the text. */
static const double LEAST_SHARE = 0.03;

static const char *title_of(const struct layer_figures *layers, const struct layer_row *row)
{
    return layer_title(&row->is, row->count, layers->has_several_models);
}

static bool knows_backward(const struct layer_figures *layers)
{
    return layers->are_on_gpu ? layers->deep_gpu_steps : layers->deep_steps;
}

static const char *times_text(const struct layer_figures *layers, const double *ns)
{
    const char *forward = phrase_duration(ns[layers->are_on_gpu ? LAYER_FORWARD_GPU : LAYER_FORWARD]),
               *backward = phrase_duration(ns[layers->are_on_gpu ? LAYER_BACKWARD_GPU : LAYER_BACKWARD]);
    return knows_backward(layers) ? phrase("%7s forward %7s backward", forward, backward)
                                  : phrase("%7s forward", forward);
}

static void write_odd(const struct report *report, struct section *section, const struct layer_row *row)
{
    const struct layer_figures *layers = &report->layers;
    section_line(section,
                 phrase("%s stands out: its forward pass takes %s%s, and %s in the %zu like it", title_of(layers, row),
                        phrase_duration(row->steady_ns), layers->are_on_gpu ? " on the GPU" : "",
                        phrase_duration(row->usual_ns), row->like_count));
    const struct operator_row *costliest = layer_costliest_operator(layers, row, &report->operators);
    if (!costliest)
        return;
    section_line(section, phrase("  %s of it in %s %s%s",
                                 phrase_duration(layers->are_on_gpu ? costliest->gpu_ns : costliest->self_ns),
                                 costliest->name, operator_shapes_text(costliest->shapes),
                                 strcmp(costliest->layer, row->is.path) ? phrase(", in %s", costliest->layer) : ""));
}

/* Beside a finding, only a layer that stands out may bear on it. A model that is one layer says no more than a phase.
 */
void write_layers_text(const struct report *report, FILE *out)
{
    const struct layer_figures *layers = &report->layers;
    struct section section = {out, "Layers"};
    size_t odd_rows = report_rows(report, SIZE_MAX, USUAL_ODD_ROWS), written = 0;
    ARRAY_EACH (row, &layers->folded)
        if (row->is_odd && !row->is_within_odd && written++ < odd_rows)
            write_odd(report, &section, row);

    bool is_wanted = !report_has_fault(report) && layers->rows.count > 1;
    size_t rows = report_rows(report, layers->folded.count, is_wanted ? USUAL_TEXT_ROWS : 0);
    double least_ns = report->top == TOP_DEFAULT ? LEAST_SHARE * layers->cost_ns : 0;
    for (written = 0; written < rows && layers->folded.items[written].cost_ns >= least_ns; written++) {
        const struct layer_row *row = &layers->folded.items[written];
        section_line(&section, phrase("%s  %s", times_text(layers, row->self_ns), title_of(layers, row)));
    }
    if (written)
        section_line(&section, phrase("(per step%s%s, without sublayers)", layers->are_on_gpu ? " on the GPU" : "",
                                      report->job->ranks.count > 1 ? phrase(" of rank %u", layers->rank->number) : ""));
}

static void write_known_ms(yajl_gen json, const char *key, bool is_known, double ns)
{
    if (is_known)
        json_ms(json, key, ns);
    else
        json_text(json, key, NULL);
}

static void write_oddness(yajl_gen json, const struct report *report, const struct layer_row *row)
{
    json_object(json, "odd");
    json_ms(json, "forward_ms", row->steady_ns);
    json_ms(json, "usual_forward_ms", row->usual_ns);
    json_integer(json, "like_count", (int64_t)row->like_count);
    const struct operator_row *costliest = layer_costliest_operator(&report->layers, row, &report->operators);
    if (costliest) {
        json_object(json, "operator");
        json_text(json, "name", costliest->name);
        write_operator_inputs(json, costliest->shapes);
        json_text(json, "module", costliest->layer);
        json_ms(json, "self_ms", costliest->self_ns);
        json_ms(json, "gpu_ms", costliest->gpu_ns);
        json_end_object(json);
    }
    json_end_object(json);
}

static void write_rows(yajl_gen json, const struct report *report, const char *key, const layer_rows *rows)
{
    const struct layer_figures *layers = &report->layers;
    json_array(json, key);
    for (size_t i = 0; i < report_rows(report, rows->count, USUAL_JSON_ROWS); i++) {
        const struct layer_row *row = &rows->items[i];
        json_object(json, NULL);
        json_text(json, "path", row->count > 1 ? row->is.pattern : row->is.path);
        json_text(json, "class", row->is.class_name);
        json_text(json, "model", row->is.model);
        if (rows == &layers->folded)
            json_integer(json, "count", (int64_t)row->count);
        else
            json_text(json, "like", row->is.pattern);
        json_number(json, "calls", row->calls);
        json_ms(json, "forward_ms", row->total_ns[LAYER_FORWARD]);
        write_known_ms(json, "backward_ms", layers->deep_steps, row->total_ns[LAYER_BACKWARD]);
        json_ms(json, "self_ms", row->self_ns[LAYER_FORWARD] + row->self_ns[LAYER_BACKWARD]);
        json_ms(json, "gpu_ms", row->total_ns[LAYER_FORWARD_GPU] + row->total_ns[LAYER_BACKWARD_GPU]);
        write_known_ms(json, "backward_gpu_ms", layers->deep_gpu_steps, row->total_ns[LAYER_BACKWARD_GPU]);
        json_ms(json, "self_gpu_ms", row->self_ns[LAYER_FORWARD_GPU] + row->self_ns[LAYER_BACKWARD_GPU]);
        if (row->is_odd)
            write_oddness(json, report, row);
        json_end_object(json);
    }
    json_end_array(json);
}

void write_layers_json(yajl_gen json, const struct report *report)
{
    const struct layer_figures *layers = &report->layers;
    write_rows(json, report, "layers", &layers->rows);
    write_rows(json, report, "layer_groups", &layers->folded);
    if (!layers->rows.count)
        return;
    json_object(json, "layers_cover");
    json_integer(json, "rank", layers->rank->number);
    json_integer(json, "steps", (int64_t)layers->steps);
    json_integer(json, "deep_steps", (int64_t)layers->deep_steps);
    json_bool(json, "by_gpu", layers->are_on_gpu);
    json_end_object(json);
}
