/* A comparison for a person: the verdict first. */
#include <math.h>

#include "tools/analysis/layer_patterns.h"
#include "tools/diff/comparison.h"
#include "tools/diff/environments.h"
#include "tools/text/terminal.h"

enum {
    USUAL_ROWS = 5,
    NAME_WIDTH = 44
};
static const double NOTABLE_DRIFT = 0.02;

static void write_side(const char *title, const struct sample *sample, FILE *out)
{
    const struct job *job = sample->job;
    terminal_line(out, "%-8s%s  %s  %s, steps %u:%u", title, job->run->path, job->script,
                  phrase_count(job->ranks.count, "rank"), sample->first_step, sample->end_step);
}

static const char *item_text(const struct item *item, size_t width)
{
    if (item_is_layer(item)) {
        struct layer_identity layer = {item->name, item->symbol->module, item->symbol->file, item->name};
        return layer_title(&layer, item->count, true);
    }
    const char *site = item->site.function ? site_text(&item->site) : NULL;
    if (item->kind == ITEM_KERNEL)
        return phrase(site ? "%s, from %s" : "%s", phrase_shortened(item->name, width), site);
    return phrase(item->kind == ITEM_WORKER_FUNCTION ? "%s, in the loader's workers" : "%s", site ? site : item->name);
}

static void write_cause(const struct comparison *all, FILE *out)
{
    const struct change *cause = all->cause || !all->masked ? all->cause : all->masked->cause, *phase = NULL;
    if (cause) {
        terminal_line(out, "  %c%s/step in %s%s.", cause->excess_ns > 0 ? '+' : '-',
                      phrase_duration(fabs(cause->excess_ns)), item_text(cause->item, NAME_WIDTH),
                      all->rank ? phrase(", on rank %u", all->rank->number) : "");
        return;
    }
    for (const struct change *other = all->phases; other < all->phases + PHASE_COUNT; other++)
        if (other->is_real &&
            other->excess_ns * all->step.excess_ns > (phase ? phase->excess_ns * all->step.excess_ns : 0))
            phase = other;
    terminal_line(out, "  No one function or kernel accounts for it%s.",
                  phase ? phrase(". The phase that changed most is %s", PHASE_NAMES[phase - all->phases]) : "");
}

static const char *longer_or_less(double factor)
{
    return phrase("%.0f %% %s", 100 * fabs(factor - 1), factor > 1 ? "longer" : "less");
}

static void write_pace(const struct comparison *all, const char *what, struct pace pace, FILE *out)
{
    if (fabs(pace.factor - 1) >= NOTABLE_DRIFT)
        terminal_line(out, "  %s, unchanged %s is expected to take %s. --drift 0 expects no change.",
                      isnan(all->tolerance.drift) ? "For that reason" : "By --drift", what,
                      longer_or_less(pace.factor));
}

static bool is_crowded(const struct comparison *all)
{
    return fmax(all->before.conditions.lost_share, all->after.conditions.lost_share) >= NOTABLE_DRIFT;
}

static void write_conditions(const struct comparison *all, FILE *out)
{
    double probe = probe_ratio(&all->before, &all->after);
    if (fabs(probe - 1) >= NOTABLE_DRIFT)
        terminal_line(out, "  A fixed piece of work on the job's cores took %s.", longer_or_less(probe));
    else if (!isnan(probe) && all->verdict != VERDICT_UNCHANGED)
        terminal_line(out, "  A fixed piece of work on the job's cores took as long as before.");
    if (is_crowded(all))
        terminal_line(out, "  Waiting for a core took %.0f %% of the time before, and %.0f %% after.",
                      100 * all->before.conditions.lost_share, 100 * all->after.conditions.lost_share);
}

static const char *reason_for_doubt(const struct comparison *all)
{
    const struct conditions *slower = all->unexplained_ns > 0 ? &all->after.conditions : &all->before.conditions;
    if (fabs(all->unexplained_ns) <= all->step.noise_ns)
        return "Step times vary too much for runs this short. Compare longer ones.";
    if (slower->most_lost_share * fmax(all->step.before_ns, all->step.after_ns) >= fabs(all->unexplained_ns) / 2)
        return "Other programs used the cores, and may have cost more than was measured. Run it again without them.";
    if (all->before.gpu_busy_ns > blocks_sum(all->before.step_ns) / 2)
        return "Nothing shows whether the GPU's clock or its work changed. If you know the GPU to be steady, give "
               "--drift 0.";
    if (isnan(probe_ratio(&all->before, &all->after)))
        return "The runs do not both show the machine's speed. Record them again, or say with --drift how much it "
               "varies.";
    return "It is spread over the code, and a machine can differ by that much unseen. If yours is steady, give --drift "
           "0.";
}

static void write_verdict(const struct comparison *all, FILE *out)
{
    const struct change *step = &all->step;
    const char *times = phrase("%s -> %s a step", phrase_duration(step->before_ns), phrase_duration(step->after_ns));
    double percent = comparison_percent(all, fabs(step->excess_ns)), noise = comparison_percent(all, step->noise_ns);
    if (all->has_too_few_steps) {
        terminal_heading(out, "TOO FEW STEPS to tell change from noise: %s. Each side needs %d.", times, FEWEST_BLOCKS);
        return;
    }
    if (all->verdict == VERDICT_UNKNOWN && all->masked) {
        terminal_heading(out, "CANNOT TELL whether steps are %.1f %% slower: %s.", comparison_masked_percent(all),
                         times);
        write_cause(all, out);
        terminal_line(out,
                      "  Unchanged code took %s, which hides that, and may be the machine's doing. If yours is steady, "
                      "give --drift 0.",
                      longer_or_less(all->masked->host.factor));
    } else if (all->verdict == VERDICT_UNKNOWN) {
        terminal_heading(out, "CANNOT TELL why steps are %.1f %% %s%s (noise %.1f %%): %s.", percent,
                         step->excess_ns > 0 ? "slower" : "faster",
                         fabs(all->host.factor - 1) >= NOTABLE_DRIFT ? " than the machine explains" : "", noise, times);
        terminal_line(out, "  %s", reason_for_doubt(all));
    } else if (all->verdict == VERDICT_UNCHANGED) {
        bool machine_differs = fabs(step->after_ns - step->before_ns) > all->tolerance.change * step->before_ns;
        terminal_heading(out, "%s: %s, within a noise of %.0f %%.",
                         machine_differs ? "UNCHANGED but for the machine" : "UNCHANGED", times, noise);
    } else {
        terminal_heading(out, "%s by %.1f %% (noise %.1f %%): %s.",
                         all->verdict == VERDICT_SLOWER ? "SLOWER" : "FASTER", percent, noise, times);
        write_cause(all, out);
        if (all->unexplained_ns > fabs(step->excess_ns) + all->tolerance.change * all->expected_step_ns)
            terminal_line(out, "  It may be as much as %.0f %%: the runs do not tell where the rest comes from.",
                          comparison_percent(all, all->unexplained_ns));
        else if (all->masked)
            terminal_line(
                out, "  It may be as much as %.0f %%, if the machine made unchanged code faster than is allowed for.",
                comparison_masked_percent(all));
    }
    write_conditions(all, out);
    write_pace(all, "code", all->host, out);
    write_pace(all, "GPU work", all->gpu, out);
}

static void write_row(const struct change *change, const char *name, FILE *out)
{
    terminal_line(out, "%9.2f%9.2f%+9.2f%9.2f  %-8s%s", change->before_ns / 1e6, change->after_ns / 1e6,
                  change->excess_ns / 1e6, change->noise_ns / 1e6,
                  !change->is_real        ? ""
                  : change->excess_ns > 0 ? "slower"
                                          : "faster",
                  name);
}

/* Unless more is asked for, only what really changed. */
static void write_list(const char *title, const changes *list, long top, FILE *out)
{
    size_t rows = top < 0 ? USUAL_ROWS : top ? (size_t)top : list->count;
    for (size_t i = 0; i < rows && i < list->count && (top >= 0 || list->items[i].is_real); i++) {
        if (!i)
            terminal_line(out, "%s", title);
        write_row(&list->items[i], item_text(list->items[i].item, top < 0 ? NAME_WIDTH : SIZE_MAX), out);
    }
}

void comparison_write_text(const struct comparison *comparison, long top, FILE *out)
{
    write_side("before", &comparison->before, out);
    write_side("after", &comparison->after, out);
    environment_changes_write_text(comparison->before.job, comparison->after.job, out);
    fputc('\n', out);
    write_verdict(comparison, out);
    fputc('\n', out);
    terminal_line(out, "%9s%9s%9s%9s  ms/step%s", "before", "after", "change", "noise",
                  comparison->rank ? phrase(" on rank %u", comparison->rank->number) : "");
    write_row(&comparison->step, "step", out);
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        if (fmax(comparison->phases[phase].before_ns, comparison->phases[phase].after_ns) >= 5e3)
            write_row(&comparison->phases[phase], phrase("  %s", PHASE_NAMES[phase]), out);
    write_list("Functions", &comparison->functions, top, out);
    write_list("Kernels", &comparison->kernels, top, out);
    bool are_on_gpu = comparison->layers.count && item_is_on_gpu(comparison->layers.items->item);
    write_list(are_on_gpu ? "Layers, forward on the GPU" : "Layers, forward", &comparison->layers, top, out);
    if (top >= 0 || comparison->verdict != VERDICT_UNCHANGED)
        operator_changes_write_text(&comparison->operators, top, out);
}
