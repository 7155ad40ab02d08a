/* prof: finds the command. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "collector/timeline/text.h"
#include "proto/fields.h"
#include "tools/commands.h"
#include "tools/terminal.h"

static const struct {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary;
} COMMANDS[] = {
    {"run", run_main, "run a command under the profiler, then print its report"},
    {"attach", attach_main, "start recording in a job that is already running"},
    {"detach", detach_main, "stop recording, and let the job run on"},
    {"report", report_main, "say why a job is slow, hung or dead, and where its time goes"},
    {"stacks", stacks_main, "show where every rank is now, or was at its end"},
    {"top", top_main, "watch a running job"},
    {"diff", diff_main, "say what changed between two runs, beyond noise"},
    {"export", export_main, "write a timeline for the Perfetto UI"},
    {"import", import_main, "turn torch.profiler traces into a run"},
    {"ls", ls_main, "list the runs"},
    {"doctor", doctor_main, "say what can and cannot be recorded on this machine"},
};

static void complain(const char *format, va_list arguments)
{
    char *message;
    if (format && vasprintf(&message, format, arguments) >= 0) {
        terminal_line(stderr, "prof: %s", message);
        free(message);
    }
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void usage_error(const char *usage, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    const char *end = strstr(usage, "\n\n");
    fprintf(stderr, "%.*s\n", (int)(end ? (size_t)(end - usage) : strlen(usage)), usage);
    exit(EXIT_USAGE);
}

void usage_help(const char *usage)
{
    fputs(usage, stdout);
    exit(EXIT_SUCCESS);
}

char *find_library(void)
{
    static const char *const places[] = {"libprof.so", "../lib/libprof.so"};
    char *self = realpath("/proc/self/exe", NULL), *found = NULL;
    for (size_t i = 0; self && !found && i < COUNT_OF(places); i++) {
        char *path = text_format("%.*s%s", (int)(basename(self) - self), self, places[i]);
        found = realpath(path, NULL);
        free(path);
    }
    free(self);
    return found;
}

static void list_commands(FILE *out)
{
    fputs("usage: prof COMMAND [options]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(out, "  %-8s%s\n", COMMANDS[i].name, COMMANDS[i].summary);
    fputs("\n`prof COMMAND --help` says more.\n", out);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        if (strcmp(name, COMMANDS[i].name) == 0) {
            int code = COMMANDS[i].main(argc - 1, argv + 1);
            if (fflush(stdout) != 0 || ferror(stdout))
                fail("cannot write the output: %s", strerror(errno));
            return code;
        }
    }
    if (strcmp(name, "--version") == 0)
        return puts("prof " LIBPROF_VERSION) < 0;
    bool wants_help = strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0;
    if (!wants_help && name[0])
        terminal_line(stderr, "prof: there is no command `%s`", name);
    list_commands(wants_help ? stdout : stderr);
    return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
}
