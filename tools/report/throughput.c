#include "tools/report/throughput.h"

#include <math.h>

#include "tools/report/text.h"

static const char *with_part(const char *line, const char *part)
{
    return phrase("%s%s%s", line, line[0] ? "   " : "", part);
}

static const char *with_rate(const char *line, double of_job, double of_rank, const char *unit)
{
    double rate = isnan(of_job) ? of_rank : of_job;
    if (isnan(rate))
        return line;
    return with_part(line,
                     phrase("%s/s%s", rate < 100 ? phrase("%.3g %ss", rate, unit) : phrase_count(llround(rate), unit),
                            isnan(of_job) ? " a rank" : ""));
}

const char *throughput_summary(const struct report *report)
{
    const struct throughput *all = &report->throughput;
    const char *at_least = all->is_lower_bound ? "at least " : "";
    const char *line = with_rate("", all->samples.value, all->rank_samples, "sample");
    line = with_rate(line, all->tokens.value, all->rank_tokens, "token");
    if (!isnan(all->flops.value))
        line = with_part(line, phrase("%s%sFLOP a step%s", at_least, phrase_scaled(all->flops.value),
                                      report->job->ranks.count > 1 ? " and rank" : ""));
    if (!isnan(all->mfu.value))
        line = with_part(line,
                         phrase("MFU %s%.*f %% in %s", at_least, (all->mfu.value < 0.0995) + (all->mfu.value < 0.00995),
                                100 * all->mfu.value, precision_name(all->precision)));
    return line;
}

/* Breaks it at spaces. */
static void write_method(struct section *section, const char *label, struct rate rate)
{
    const char *text = phrase("%s%s: %s.", label, isnan(rate.value) ? " unknown" : "", rate.method);
    for (const char *indent = ""; *text; indent = "  ") {
        size_t room = WIDTH - MARGIN - strlen(indent), length = strlen(text);
        const char *space = length > room ? memrchr(text, ' ', room + 1) : NULL;
        length = space ? (size_t)(space - text) : length;
        section_line(section, phrase("%s%.*s", indent, (int)length, text));
        text += length + (space != NULL);
    }
}

void write_throughput(const struct report *report, FILE *out)
{
    const struct throughput *all = &report->throughput;
    const char *summary = throughput_summary(report);
    struct section section = {out, "Throughput"};
    if (!summary[0] || (report->top == TOP_DEFAULT && report_has_fault(report)))
        return;
    section_line(&section, summary);
    if (report->top == TOP_DEFAULT)
        return;
    write_method(&section, "Samples", all->samples);
    write_method(&section, "Tokens", all->tokens);
    write_method(&section, "FLOPs", all->flops);
    write_method(&section, "MFU", all->mfu);
}

void write_json_throughput(yajl_gen json, const struct report *report)
{
    const struct throughput *all = &report->throughput;
    const struct {
        const char *key;
        struct rate rate;
    } rates[] = {{"samples_per_second", all->samples},
                 {"tokens_per_second", all->tokens},
                 {"flops_per_step", all->flops},
                 {"mfu", all->mfu}};
    json_object(json, "throughput");
    for (size_t i = 0; i < sizeof rates / sizeof *rates; i++)
        json_number(json, rates[i].key, rates[i].rate.value);
    json_number(json, "recomputed_flops_per_step", all->recomputed_flops);
    json_bool(json, "flops_are_lower_bound", all->is_lower_bound);
    json_text(json, "dtype", isnan(all->flops.value) ? NULL : precision_name(all->precision));
    json_text(json, "gpu", all->gpu_model);
    json_object(json, "per_rank");
    json_number(json, "samples_per_second", all->rank_samples);
    json_number(json, "tokens_per_second", all->rank_tokens);
    json_number(json, "flops_per_second", all->flops_per_second);
    json_end_object(json);
    json_object(json, "methods");
    for (size_t i = 0; i < sizeof rates / sizeof *rates; i++)
        json_text(json, rates[i].key, rates[i].rate.method);
    json_end_object(json);
    json_end_object(json);
}
