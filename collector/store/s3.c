#include "collector/store/s3.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collector/timeline/array.h"
#include "collector/timeline/text.h"
#include "proto/fields.h"

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    MAX_CAUSE_BYTES = 300
};

static const char SCHEME[] = "s3://";

static const struct {
    const char *sign, *cause;
    bool is_lasting;
} CAUSES[] = {
    {"NoSuchBucket", "the bucket does not exist", true},
    {"Invalid bucket name", "that is no valid name for a bucket", true},
    {"InvalidAccessKeyId", "the credentials were refused: no such access key", true},
    {"SignatureDoesNotMatch", "the credentials were refused: wrong secret key", true},
    {"ExpiredToken", "the credentials were refused: they have expired", true},
    {"InvalidToken", "the credentials were refused: bad session token", true},
    {"AccessDenied", "the credentials were refused: access denied", true},
    {"Unable to locate credentials", "aws finds no credentials", true},
    {"aws: not found", "the aws command is not on the PATH", true},
    {"aws: command not found", "the aws command is not on the PATH", true},
    {"Could not connect to the endpoint", "the server cannot be reached", false},
    {"Connection was closed before", "the server cannot be reached", false},
    {"Connect timeout on endpoint", "the server cannot be reached", false},
};

bool is_s3_address(const char *text)
{
    return strncasecmp(text, SCHEME, strlen(SCHEME)) == 0;
}

char *s3_location(const char *address)
{
    char *location = text_format("%s", address + strlen(SCHEME));
    for (size_t length = strlen(location); length && location[length - 1] == '/';)
        location[--length] = '\0';
    char *framed = text_format("/%s/", location);
    bool is_sound = !strstr(framed, "//") && !strstr(framed, "/./") && !strstr(framed, "/../");
    free(framed);
    if (!is_sound)
        free(location);
    return is_sound ? location : NULL;
}

static char **unprofiled_environment(void)
{
    static const char *const loaders[] = {
        "LD_PRELOAD=", "LIBPROF=", "CUDA_INJECTION64_PATH=", "NVTX_INJECTION64_PATH="};
    ARRAY(char *) kept = {0};
    *ARRAY_PUSH(&kept) = "LIBPROF=off";
    for (char **entry = environ; entry && *entry; entry++) {
        bool loads = false;
        for (size_t i = 0; i < COUNT_OF(loaders); i++)
            loads |= text_starts_with(*entry, loaders[i]);
        if (!loads)
            *ARRAY_PUSH(&kept) = *entry;
    }
    *ARRAY_PUSH(&kept) = NULL;
    return kept.items;
}

struct s3_command s3_start(const char *const *words, bool in_own_group)
{
    /* A file, and not a pipe, which would stop the command unless we kept reading. */
    int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0)
        return (struct s3_command){.error = errno};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (in_own_group ? POSIX_SPAWN_SETPGROUP : 0));

    signal(SIGCHLD, SIG_DFL); /* ignored, it would cost us the exit status */
    struct s3_command command = {0};
    char **environment = unprofiled_environment();
    command.error = posix_spawnp(&command.pid, words[0], &files, &attributes, (char *const *)words, environment);
    free(environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    command.pid = command.error ? 0 : command.pid;
    command.output = fdopen(output, "r");
    return command;
}

bool s3_has_ended(struct s3_command *command, bool waits)
{
    pid_t ended = command->pid ? TEMP_FAILURE_RETRY(waitpid(command->pid, &command->status, waits ? 0 : WNOHANG)) : -1;
    if (!ended)
        return false;
    command->pid = 0;
    if (command->output)
        fseek(command->output, 0, SEEK_SET);
    return true;
}

void s3_free(struct s3_command *command)
{
    if (command->output)
        fclose(command->output);
    *command = (struct s3_command){0};
}

struct s3_failure s3_failure_of(struct s3_command *command)
{
    int code = WIFEXITED(command->status) ? WEXITSTATUS(command->status) : -1;
    if (command->error == ENOENT)
        return (struct s3_failure){text_format("the aws command is not on the PATH"), -1, true};
    if (command->error)
        return (struct s3_failure){text_format("cannot start the command: %s", strerror(command->error)), -1, false};
    if (!code)
        return (struct s3_failure){0};

    struct s3_failure failure = {.is_lasting = code == EXIT_NOT_FOUND || code == EXIT_CANNOT_RUN};
    char *line = NULL;
    size_t capacity = 0;
    while (!failure.kind && command->output && getline(&line, &capacity, command->output) > 0) {
        size_t length = strcspn(line, "\r\n");
        for (size_t i = 0; i < COUNT_OF(CAUSES) && !failure.kind; i++) {
            if (strstr(line, CAUSES[i].sign)) {
                free(failure.cause);
                failure = (struct s3_failure){text_format("%s", CAUSES[i].cause), (int)i + 1, CAUSES[i].is_lasting};
            }
        }
        /* Else the last thing that it said, whose reason follows the names of a file and an object. */
        if (!failure.kind && length) {
            const char *reason = line;
            for (const char *name_end; (name_end = strstr(reason, ".zst "));)
                reason = name_end + strlen(".zst ");
            length = strcspn(reason, "\r\n");
            free(failure.cause);
            failure.cause = text_from_bytes(reason, length < MAX_CAUSE_BYTES ? length : MAX_CAUSE_BYTES);
        }
    }
    free(line);
    if (!failure.cause)
        failure.cause = code < 0 ? text_format("the command was killed by signal %d", WTERMSIG(command->status))
                                 : text_format("the command exited with code %d", code);
    return failure;
}
