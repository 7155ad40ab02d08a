/* Filling a board from the whole of a run. */
#pragma once

#include <sys/types.h>

#include "tools/top/board.h"

/* What the command line asked for. */
struct subject {
    struct selection selection;
    int name_count;
    char **names;
};

/* Exits with the reason if the run cannot be read. */
struct board survey_now(const struct subject *subject);

/* A survey in a process of its own. That keeps the keys alive while it works, gives all its memory back, and lets it
 * fail as any command does. */
struct survey {
    pid_t pid;
    int done_fd; /* hangs up when the process ends */
    FILE *result, *complaint;
};

struct survey_outcome {
    bool has_board;
    struct board board;
    char problem[LONG_TEXT];
    uint64_t cpu_ns;
};

struct survey survey_begin(const struct subject *subject);
struct survey_outcome survey_finish(struct survey *survey);
