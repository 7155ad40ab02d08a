#include "tools/analysis/cause.h"

#include <math.h>

#include "proto/clock.h"
#include "tools/terminal.h"

static double measured_ns(const struct site *site, int measure)
{
    return !site                      ? 0
           : measure == ANY_WORK      ? (double)site_work_ns(site)
           : measure == GPU_TIME      ? (double)site->gpu_ns
           : measure == GPU_IDLE_TIME ? (double)site->gpu_idle_ns
                                      : (double)site->ns[measure];
}

struct cause cause_find(const struct sites *sites, uint32_t covered_steps, const struct sites *baseline, int measure)
{
    double steps = fmax(sites->steps, 1), baseline_share = baseline ? covered_steps / fmax(baseline->steps, 1) : 0;
    struct cause best = {0}, current = {0};
    double worst_line_ns = 0;
    ARRAY_EACH (site, &sites->list) {
        if (site->function != current.site.function) {
            current = (struct cause){.site = *site};
            worst_line_ns = 0;
        }
        double usual_ns =
            baseline ? baseline_share * measured_ns(sites_find(baseline, site->function, site->line), measure) : 0;
        double excess_ns = measured_ns(site, measure) - usual_ns;
        /* Lines that are not much worse than usual are the function's ordinary work. Without a baseline, each stands
         * alone. */
        bool adds_up = baseline && excess_ns > usual_ns;
        if (excess_ns > worst_line_ns) {
            worst_line_ns = excess_ns;
            current.site = *site;
            if (!adds_up)
                current.excess_ns = current.baseline_ns = 0;
        }
        if (adds_up || current.site.line == site->line) {
            current.excess_ns += excess_ns / steps;
            current.baseline_ns += usual_ns / fmax(covered_steps, 1);
        }
        if (current.excess_ns > best.excess_ns)
            best = current;
    }
    return best;
}

void cause_follow_into_workers(struct cause *cause, const struct rank *rank, struct step_range steps)
{
    struct scope scope = scope_in_time(rank->process, steps.first, steps.end);
    struct cause worst = {0};
    ARRAY_EACH (worker, &rank->workers) {
        struct sites sites = {0};
        sites_add(&sites, *worker, scope);
        struct cause found = cause_find(&sites, 0, NULL, ANY_WORK);
        found.worker = *worker;
        worst = found.excess_ns > worst.excess_ns ? found : worst;
        ARRAY_FREE(&sites.list);
    }
    /* If the workers had little to do, the rank was waiting for them to start, or was doing the work itself. */
    double waited_ns = cause->excess_ns * (double)step_count(steps);
    if (worst.site.function && worst.excess_ns * (double)rank->workers.count >= waited_ns / 4) {
        cause->site = worst.site;
        cause->worker = worst.worker;
    }
}

const char *cause_text(const struct cause *cause, const struct rank *rank, int measure)
{
    const struct site *site = &cause->site;
    if (!site->function)
        return "outside Python";
    uint64_t half_ns = site_work_ns(site) / 2;
    const char *how = measure == GPU_TIME                                   ? "of GPU work launched in"
                      : measure == PHASE_GC || site->ns[PHASE_GC] > half_ns ? "collecting garbage, set off in"
                      : site->ns[SITE_COMPILE] > half_ns                    ? "compiling for"
                      : site->allocation_ns > half_ns                       ? "allocating GPU memory in"
                      : site->asleep_ns > site->running_ns && site->asleep_ns > half_ns / 2 ? "asleep in"
                                                                                            : "in";
    const char *where =
        cause->worker ? phrase(", in rank %u's worker %u", rank->number, cause->worker->info->status->worker_id) : "";
    return phrase("%s %s%s", how, site_text(site), where);
}

double starved_share(const struct process *process, struct step_range steps)
{
    /* The count is read twice a second, so a short stretch is widened. */
    const struct step *first = &process->steps.items[steps.first], *last = &process->steps.items[steps.end - 1];
    while (first > process->steps.items && last->end_ns - first->end_ns < 2 * NS_PER_S)
        first--;
    if (last->run_delay_ns == first->run_delay_ns)
        return (double)last->run_delay_ns / fmax((double)minus_or_zero(last->end_ns, process->info->start_ns), 1);
    return (double)minus_or_zero(last->run_delay_ns, first->run_delay_ns) /
           fmax((double)minus_or_zero(last->end_ns, first->end_ns), 1);
}
