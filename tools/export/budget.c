#include "tools/export/budget.h"

#include "tools/analysis/findings.h"

/* The UI takes about 300 bytes a slice, and half a minute for the larger of these. */
enum {
    SLICES_WORTH_FOLDING = 500000,
    MAX_SLICES = 3000000
};

struct estimate {
    uint64_t all, unfolded;
};

static struct estimate estimate_slices(const struct job *job)
{
    struct estimate slices = {0};
    ARRAY_EACH (member, &job->members) {
        ARRAY_EACH (window, &member->process->windows) {
            for (size_t i = 0; i < window->total_count && member->is_selected; i++) {
                slices.all += window->totals[i].calls;
                slices.unfolded +=
                    window->totals[i].symbol->kind == PB__NAME_KIND__NAME_RANGE ? window->totals[i].calls : 0;
            }
            for (size_t i = 0; i < window->node_count && member->is_selected; i++)
                slices.unfolded += window->nodes[i].calls;
        }
    }
    return slices;
}

struct export_plan export_plan_for(struct job *job)
{
    struct estimate slices = estimate_slices(job);
    struct export_plan plan = {.folds = slices.all > SLICES_WORTH_FOLDING && !job->selection.has_steps};
    uint32_t steps = job->attempts.items[job->attempt].steps;
    if (job->selection.has_steps || slices.unfolded <= MAX_SLICES || steps < 2)
        return plan;

    /* Around the step where the worst finding began. Otherwise the last ones, with the unfinished one after them. */
    uint32_t count = (uint32_t)(MAX_SLICES * (uint64_t)steps / slices.unfolded), end = steps + 1;
    count = count ? count : 1;
    findings found = job_findings(job);
    if (found.count && found.items[0].since_step >= 0 && found.items[0].since_step + count / 2 + 1 < end)
        end = (uint32_t)found.items[0].since_step + count / 2 + 1;
    ARRAY_FREE(&found);
    job->selection.has_steps = plan.narrows = true;
    job->selection.first_step = (uint32_t)minus_or_zero(end < steps ? end : steps, count);
    job->selection.end_step = end;
    return plan;
}
