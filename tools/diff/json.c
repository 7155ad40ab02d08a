/* A comparison as JSON. Scripts depend on these keys: add freely, and never rename one. */
#include <math.h>

#include "tools/diff/comparison.h"
#include "tools/diff/environments.h"
#include "tools/text/json.h"

enum {
    USUAL_ROWS = 50
};

static void write_side(yajl_gen json, const char *key, const struct sample *sample)
{
    json_object(json, key);
    json_text(json, "run", sample->job->run->path);
    json_text(json, "script", sample->job->script);
    json_integer(json, "ranks", (int64_t)sample->job->ranks.count);
    json_integer(json, "first_step", sample->first_step);
    json_integer(json, "end_step", sample->end_step);
    json_number(json, "crowded_percent", 100 * sample->conditions.lost_share);
    json_end_object(json);
}

static void write_layer(yajl_gen json, const struct item *item)
{
    json_text(json, "path", item->name);
    json_text(json, "class", item->symbol->module);
    json_text(json, "model", item->symbol->file);
    json_integer(json, "count", (int64_t)item->count);
    json_bool(json, "on_gpu", item_is_on_gpu(item));
}

static void write_item(yajl_gen json, const struct item *item)
{
    if (item_is_layer(item))
        return write_layer(json, item);
    json_text(json, "name", item->name);
    if (item->kind != ITEM_KERNEL)
        json_bool(json, "in_workers", item->kind == ITEM_WORKER_FUNCTION);
    if (item->site.function) {
        json_text(json, "function", site_function_name(&item->site));
        json_text(json, "file", item->site.function->file);
        json_integer(json, "line", item->site.line);
    }
}

static void write_change(yajl_gen json, const char *key, const struct change *change)
{
    json_object(json, key);
    if (change->item)
        write_item(json, change->item);
    json_ms(json, "before_ms", change->before_ns);
    json_ms(json, "after_ms", change->after_ns);
    json_ms(json, "change_ms", change->excess_ns);
    json_ms(json, "noise_ms", change->noise_ns);
    json_bool(json, "changed", change->is_real);
    json_end_object(json);
}

static void write_list(yajl_gen json, const char *key, const changes *list, long top)
{
    size_t rows = top < 0 ? USUAL_ROWS : top ? (size_t)top : list->count;
    json_array(json, key);
    for (size_t i = 0; i < rows && i < list->count; i++)
        write_change(json, NULL, &list->items[i]);
    json_end_array(json);
}

void comparison_write_json(const struct comparison *comparison, long top, FILE *out)
{
    yajl_gen json = json_begin(out);
    json_object(json, NULL);
    json_integer(json, "schema", JSON_SCHEMA_VERSION);
    environment_changes_write_json(comparison->before.job, comparison->after.job, json);
    json_text(json, "verdict", VERDICT_NAMES[comparison->verdict]);
    json_number(json, "change_percent", comparison_percent(comparison, comparison->step.excess_ns));
    json_number(json, "noise_percent", comparison_percent(comparison, comparison->step.noise_ns));
    json_number(json, "unexplained_percent", comparison_percent(comparison, comparison->unexplained_ns));
    json_number(json, "masked_percent", comparison_masked_percent(comparison));
    if (comparison->cause)
        write_change(json, "cause", comparison->cause);
    if (comparison->rank)
        json_integer(json, "rank", comparison->rank->number);
    write_side(json, "before", &comparison->before);
    write_side(json, "after", &comparison->after);
    json_object(json, "drift_percent");
    json_number(json, "host", 100 * (comparison->host.factor - 1));
    json_number(json, "gpu", 100 * (comparison->gpu.factor - 1));
    double probe = probe_ratio(&comparison->before, &comparison->after);
    if (isnan(probe))
        json_text(json, "probe", NULL);
    else
        json_number(json, "probe", 100 * (probe - 1));
    json_end_object(json);
    write_change(json, "step", &comparison->step);
    json_object(json, "phases");
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        write_change(json, PHASE_NAMES[phase], &comparison->phases[phase]);
    json_end_object(json);
    write_list(json, "functions", &comparison->functions, top);
    write_list(json, "kernels", &comparison->kernels, top);
    write_list(json, "layers", &comparison->layers, top);
    operator_changes_write_json(&comparison->operators, top < 0 ? USUAL_ROWS : top ? (size_t)top : SIZE_MAX, json);
    json_end_object(json);
    json_end(json);
}
