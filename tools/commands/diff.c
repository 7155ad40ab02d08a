/* prof diff */
#include <math.h>

#include "tools/analysis/opening.h"
#include "tools/analysis/selection.h"
#include "tools/commands/commands.h"
#include "tools/diff/comparison.h"
#include "tools/text/exit.h"
#include "tools/text/options.h"
#include "tools/text/terminal.h"

static const char USAGE[] =
    "usage: prof diff BEFORE AFTER [--steps A:B] [--json] [--fail-over PERCENT] [options]\n"
    "       prof diff [RUN] --steps A:B --steps C:D [options]\n"
    "\n"
    "Says whether steps got slower or faster, beyond noise, and in which phase, function or kernel.\n"
    "Each side is a run, a name under LIBPROF_DIR, or a folder of runs, of which the newest is taken.\n"
    "\n"
    "  --json         for programs\n"
    "  --fail-over P  exit with 1 if steps are slower by more than P percent, or may be and it cannot tell\n"
    "  --drift P      the machine's speed differs by at most P percent, whatever the runs show of it.\n"
    "                 0 counts every difference\n"
    "  --top N        N rows in each list, changed or not; 0 lists all\n" SELECTION_HELP STEPS_HELP
    "                 Given twice, --steps and --attempt are those of BEFORE and then of AFTER\n"
    "\n"
    "Examples:\n"
    "  prof diff main-run branch-run --fail-over 5%\n"
    "  prof diff --steps 100:200 --steps 900:1000\n";

/* A change of more than this is never called unchanged for want of evidence, whatever the limit. */
static const double LARGE_PERCENT = 5;

struct request {
    struct selection before, after;
    unsigned step_ranges, attempts;
    bool as_json;
    long top;
    double limit_percent, drift_percent;
};

static double parse_percent(const char *text, const char *option)
{
    char *end;
    double percent = strtod(text, &end);
    const char *rest = end + strspn(end, " ");
    rest += *rest == '%';
    if (end == text || rest[strspn(rest, " ")] || !(percent >= 0 && isfinite(percent)))
        usage_error(USAGE, "%s %s is not a percentage such as 5%% or 2.5%%", option, text);
    return percent;
}

/* The first holds for both sides, and a second for AFTER alone. */
static void take_side_option(struct request *request, int option, unsigned *count)
{
    if (++*count > 2)
        usage_error(USAGE, "--%s can be given once for each side", option == 's' ? "steps" : "attempt");
    if (*count == 1)
        selection_take_option(&request->before, option, USAGE);
    selection_take_option(&request->after, option, USAGE);
}

static struct request parse_request(int argc, char **argv)
{
    static const struct option options[] = {SELECTION_OPTIONS,
                                            STEPS_OPTION,
                                            {"json", no_argument, NULL, 'j'},
                                            {"top", required_argument, NULL, 't'},
                                            {"fail-over", required_argument, NULL, 'f'},
                                            {"drift", required_argument, NULL, 'd'},
                                            {0}};
    options_offer(USAGE, options, NULL);
    struct request request = {.top = -1, .limit_percent = INFINITY, .drift_percent = NAN};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'j')
            request.as_json = true;
        else if (option == 't')
            request.top = parse_count(optarg, "--top", USAGE);
        else if (option == 'f')
            request.limit_percent = parse_percent(optarg, "--fail-over");
        else if (option == 'd')
            request.drift_percent = parse_percent(optarg, "--drift");
        else if (option == 's' || option == 'a')
            take_side_option(&request, option, option == 's' ? &request.step_ranges : &request.attempts);
        else
            selection_take_option(&request.before, option, USAGE);
    }
    request.after.ranks = request.before.ranks;
    return request;
}

static const struct job *open_side(struct selection selection, int count, char **name)
{
    const struct job *job = selection_open(selection, count, name);
    ARRAY_EACH (rank, &job->ranks)
        if (rank->is_selected && rank->end_step > rank->first_step)
            return job;
    fail("%s has no finished steps to compare%s", job->run->path,
         selection.has_steps ? " in that range" : ". If it has steps of another kind, record with LIBPROF_STEP");
}

int diff_main(int argc, char **argv)
{
    struct request request = parse_request(argc, argv);
    int runs = argc - optind;
    if (runs > 2 || (runs < 2 && request.step_ranges < 2 && request.attempts < 2))
        usage_error(USAGE, "name two runs, or give --steps twice");
    const struct job *before = open_side(request.before, runs > 0, argv + optind);
    const struct job *after = open_side(request.after, runs > 0, argv + optind + (runs == 2));
    struct tolerance tolerance = {request.drift_percent / 100, fmin(request.limit_percent, LARGE_PERCENT) / 100};
    const struct comparison *comparison = comparison_new(before, after, tolerance);
    (request.as_json ? comparison_write_json : comparison_write_text)(comparison, request.top, stdout);
    fflush(stdout);

    double percent = comparison_percent(comparison, comparison->step.excess_ns);
    if (comparison->verdict == VERDICT_SLOWER && percent > request.limit_percent)
        fail("steps are %.1f %% slower, which is over the limit of %g %%", percent, request.limit_percent);
    if (comparison->has_too_few_steps && isfinite(request.limit_percent))
        fail("there are too few steps to tell whether they are slower");
    double unexplained = comparison_percent(comparison, comparison->unexplained_ns);
    if (unexplained > request.limit_percent)
        fail(
            "steps took %.1f %% longer than the machine is shown to explain, which is over the limit of %g %%, and the "
            "runs do not tell why",
            unexplained, request.limit_percent);
    double masked = comparison_masked_percent(comparison);
    if (masked > request.limit_percent)
        fail("steps may be %.1f %% slower, which is over the limit of %g %%, and a faster machine would hide that",
             masked, request.limit_percent);
    double noise = comparison_percent(comparison, comparison->step.noise_ns);
    if (!comparison->step.is_real && noise > request.limit_percent)
        terminal_line(stderr,
                      "prof: a slowdown of up to %.0f %% could hide in the noise, if it is spread over many functions. "
                      "Longer runs narrow that",
                      noise);
    return EXIT_SUCCESS;
}
