/* "No fault found" is a claim too. This is what stands against it where no finding was sure enough to be told. */
#include <math.h>

#include "proto/arch/clock.h"
#include "tools/analysis/account.h"
#include "tools/analysis/growth.h"
#include "tools/findings/findings.h"
#include "tools/text/terminal.h"

static const double LEAST_SHARE = 0.1;
static const struct least_growth LEAST_MEMORY = {.amount = 64 << 20, .share = 0.1};

static const char *const WORDS[ACTIVITY_COUNT] = {
    [ACTIVITY_DATA] = "getting data",      [ACTIVITY_PEERS] = "waiting for other ranks",
    [ACTIVITY_CHECKPOINT] = "checkpoints", [ACTIVITY_LOGGING] = "logging",
    [ACTIVITY_GC] = "garbage collection",  [ACTIVITY_OTHER] = "other code",
    [ACTIVITY_COMPILE] = "compiling",      [ACTIVITY_PAUSED] = "pauses",
    [ACTIVITY_RESTART] = "restarts",
};

static const char *largest_loss_text(const struct time_account *account, const char *whole)
{
    enum activity largest = ACTIVITY_DATA;
    for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
        largest = WORDS[activity] && account->ns[activity] > account->ns[largest] ? activity : largest;
    double share = account_share(account, largest);
    return share >= LEAST_SHARE ? phrase("%.0f %% of %s goes to %s", 100 * share, whole, WORDS[largest]) : NULL;
}

static struct pattern growth_of(struct series series, double least)
{
    struct patterns patterns = series_patterns(&series, fmax(LEAST_SHARE * series_quantile(&series, 0.1), least));
    struct pattern change = patterns.parts[PATTERN_CHANGE];
    patterns_free(&patterns);
    series_free(&series);
    return change.shape == SHAPE_GROWING ? change : (struct pattern){0};
}

static const char *growth_text(const struct rank *rank)
{
    struct pattern steps = growth_of(step_series(rank->process, rank_steps(rank), STEP_DURATION), NS_PER_MS);
    if (steps.shape)
        return phrase("the steps have grown by %s", phrase_duration(steps.height));
    struct growth memory = rank_growth(rank, COUNTER_PRIVATE_BYTES, LEAST_MEMORY);
    return memory.per_step > 0
               ? phrase("memory grows with the steps, by %s so far",
                        phrase_bytes((uint64_t)(memory.per_step * (memory.last_step - memory.first_step))))
               : NULL;
}

static void count_as(struct time_account *account, enum activity activity, enum activity other)
{
    account->ns[other] += account->ns[activity];
    account->ns[activity] = 0;
}

const char *verdict_in_doubt(const struct job *job, double step_ns)
{
    const struct rank *rank = job_leading_rank(job);
    if (!rank)
        return NULL;
    struct time_account in_steps = account_of_steps(rank->process, rank_steps(rank)), in_all = account_of_job(job);
    /* An interpreter's exit is as fixed a cost as its start, and takes no longer. */
    account_move(&in_all, ACTIVITY_OTHER, ACTIVITY_STARTUP, in_all.ns[ACTIVITY_STARTUP]);
    /* What is compiled during the steps is in those. The rest is warm-up. */
    count_as(&in_all, ACTIVITY_COMPILE, ACTIVITY_STARTUP);
    /* Where no model is known, the steps' own code is the job's work. */
    if (account_goodput(&in_steps) <= 0) {
        count_as(&in_steps, ACTIVITY_OTHER, ACTIVITY_TRAINING);
        count_as(&in_all, ACTIVITY_OTHER, ACTIVITY_TRAINING);
    }
    const char *step = phrase_duration(step_ns), *doubt = largest_loss_text(&in_steps, "that");
    doubt = doubt ? doubt : growth_text(rank);
    if (doubt)
        return phrase("No one cause stands out. A step takes %s, and %s.", step, doubt);
    doubt = largest_loss_text(&in_all, "the wall time");
    return doubt ? phrase("The steps look healthy, at %s each. Outside them, %s.", step, doubt) : NULL;
}
