#include "tools/doctor/checks.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PROBE_SECONDS = 30
};

void say(const char *topic, bool works, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%-14s %-4s ", topic, works ? "yes" : "no");
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void say_fix(const char *fix)
{
    printf("%-19s Fix: %s.\n", "", fix);
}

const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int run_apart(void (*probe)(const char *), const char *argument, char answer[ANSWER_BYTES])
{
    answer[0] = '\0';
    FILE *output = tmpfile();
    if (!output)
        return 0;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(output), STDOUT_FILENO);
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setenv("LIBPROF", "off", 1);
        unsetenv("CUDA_INJECTION64_PATH");
        alarm(PROBE_SECONDS);
        probe(argument);
        fflush(stdout);
        _exit(0);
    }
    int status = 0;
    if (child > 0)
        waitpid(child, &status, 0);
    rewind(output);
    answer[fread(answer, 1, ANSWER_BYTES - 1, output)] = '\0';
    fclose(output);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

const char *how_it_ended(int signal_number)
{
    return signal_number == SIGALRM ? "hung" : "crashed";
}

bool is_taken_by_another_tool(const char *name)
{
    return variable(name) && !strstr(basename(variable(name)), "libprof");
}
