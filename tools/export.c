/* prof export */
#include <errno.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/commands.h"
#include "tools/export/budget.h"
#include "tools/export/exporter.h"
#include "tools/selection.h"
#include "tools/terminal.h"

/* About what the Perfetto UI opens within its usual memory. */
enum {
    COMFORTABLE_SLICES = 5000000
};

static const char USAGE[] =
    "usage: prof export [RUN...] -o PATH [--format F] [--rank R] [--steps A:B] [--all] [--attempt N]\n"
    "\n"
    "Writes the timeline, to open at ui.perfetto.dev. It works while the job runs.\n" RUN_HELP "\n"
    "  -o PATH        the file to write, or - for standard output\n"
    "  --format F     perfetto\n"
    "  --all          leave nothing out, however large the run\n" SELECTION_HELP STEPS_HELP "\n"
    "Example:\n"
    "  prof export --rank 2 --steps 98:102 -o slow.pftrace\n";

/* A file is replaced only once its successor is whole. */
static struct export_result export_to(const struct job *job, bool folds, const char *path)
{
    if (strcmp(path, "-") == 0)
        return export_perfetto(job, folds, stdout);
    struct stat existing;
    bool is_plain = lstat(path, &existing) != 0 || S_ISREG(existing.st_mode);
    const char *draft = is_plain ? phrase("%s.%d.part", path, getpid()) : path;
    FILE *out = fopen(draft, is_plain ? "wbx" : "wb");
    if (!out)
        fail("cannot write %s: %s", path, strerror(errno));
    struct export_result result = export_perfetto(job, folds, out);
    if ((ferror(out) | fclose(out)) || (is_plain && rename(draft, path) != 0)) {
        int error = errno;
        if (is_plain)
            unlink(draft);
        fail("cannot write %s: %s", path, strerror(error));
    }
    return result;
}

int export_main(int argc, char **argv)
{
    static const struct option options[] = {SELECTION_OPTIONS,
                                            STEPS_OPTION,
                                            {"output", required_argument, NULL, 'o'},
                                            {"format", required_argument, NULL, 'f'},
                                            {"all", no_argument, NULL, 'A'},
                                            {0}};
    struct selection selection = {0};
    const char *path = NULL;
    bool wants_all = false;
    for (int option; (option = getopt_long(argc, argv, "ho:", options, NULL)) != -1;) {
        if (option == 'o')
            path = optarg;
        else if (option == 'A')
            wants_all = true;
        else if (option != 'f')
            selection_take_option(&selection, option, USAGE);
        else if (strcasecmp(optarg, "perfetto") != 0)
            usage_error(USAGE, "there is no format `%s`; there is perfetto", optarg);
    }
    if (!path || !path[0])
        usage_error(USAGE, "name the file to write with -o");

    struct job *job = selection_open(selection, argc - optind, argv + optind);
    struct export_plan plan = wants_all ? (struct export_plan){0} : export_plan_for(job);
    struct export_result result = export_to(job, plan.folds, path);
    terminal_line(stderr, "Wrote %s to %s. Open it at ui.perfetto.dev.", phrase_count(result.slices, "slice"), path);
    if (plan.narrows)
        terminal_line(stderr, "The run is large, so that is steps %u:%u only. --steps picks others; --all takes all.",
                      job->selection.first_step, job->selection.end_step);
    else if (plan.folds)
        terminal_line(stderr, "What ran inside imports and compilation is left out. --all keeps it.");
    if (result.damaged_frames)
        terminal_line(stderr, "It has gaps: the run has %s.", phrase_count(result.damaged_frames, "damaged frame"));
    bool was_trimmed = false;
    ARRAY_EACH (part, &job->run->parts)
        was_trimmed |= (*part)->info->deleted_segments > 0;
    if (was_trimmed)
        terminal_line(stderr, "It may have gaps: older detail was deleted to stay within LIBPROF_MAX_DISK.");
    if (result.slices > COMFORTABLE_SLICES)
        terminal_line(stderr, "That is more than a browser may manage. --steps and --rank select less.");
    return EXIT_SUCCESS;
}
