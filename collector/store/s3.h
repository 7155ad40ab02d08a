/* Addresses in S3, and running the commands that reach it. Those get our environment, less whatever loads libprof. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

bool is_s3_address(const char *text);

/* "BUCKET/PREFIX", with no slash at its end, or NULL for an address that has no bucket or could lead out of a folder.
 */
char *s3_location(const char *address);

struct s3_command {
    pid_t pid;    /* 0 once it has ended */
    int status;   /* as from waitpid() */
    FILE *output; /* both of its streams; NULL if it could not start */
    int error;
};

/* `words` ends with NULL. A command in a group of its own is out of reach of the terminal, and can be stopped whole. */
struct s3_command s3_start(const char *const *words, bool in_own_group);

/* When it has, `output` is ready to be read. */
bool s3_has_ended(struct s3_command *command, bool waits);

void s3_free(struct s3_command *command);

struct s3_failure {
    char *cause;     /* for the caller to free. NULL: it succeeded */
    int kind;        /* the same for the same cause, however worded */
    bool is_lasting; /* trying again soon is of no use */
};

struct s3_failure s3_failure_of(struct s3_command *command);
