/* prof report */
#include "tools/report/report.h"
#include "tools/commands.h"
#include "tools/selection.h"

static const char USAGE[] =
    "usage: prof report [RUN...] [--json] [--rank R] [--steps A:B] [--top N] [--attempt N]\n"
    "\n"
    "Says why a job is slow, hung or dead, and where its time goes. It works while the job runs.\n" RUN_HELP "\n"
    "  --json         for programs\n" SELECTION_HELP STEPS_HELP
    "  --top N        N rows in each list; 0 lists every function\n"
    "\n"
    "Examples:\n"
    "  prof report\n"
    "  prof report --rank 2 --steps 100:200 --top 20\n";

int report_main(int argc, char **argv)
{
    static const struct option options[] = {
        SELECTION_OPTIONS, STEPS_OPTION, {"json", no_argument, NULL, 'j'}, {"top", required_argument, NULL, 't'}, {0}};
    struct selection selection = {0};
    bool as_json = false;
    long top = TOP_DEFAULT;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'j')
            as_json = true;
        else if (option == 't')
            top = parse_count(optarg, "--top", USAGE);
        else
            selection_take_option(&selection, option, USAGE);
    }
    const struct report *report = report_new(selection_open(selection, argc - optind, argv + optind), top);
    (as_json ? report_write_json : report_write_text)(report, stdout);
    return EXIT_SUCCESS;
}
