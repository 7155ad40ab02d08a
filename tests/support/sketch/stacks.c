/* From the text of a stack to its names and frames. */
#include <check.h>
#include <stdio.h>

#include "collector/support/text.h"
#include "proto/fields.h"
#include "tests/support/sketch/state.h"

enum {
    DEEPEST_STACK = 16
};

Pb__Name *sketch_name(Pb__NameKind kind, const char *text, struct pool *pool)
{
    Pb__Name *name = pool_message(pool, &pb__name__descriptor);
    char *kept = pool_keep(pool, text_format("%s", text));
    PB_SET(name, kind, kind);
    PB_SET_TEXT(name, text, kept);
    return name;
}

static Pb__Name *python_name(const char *function, const char *file, struct pool *pool)
{
    bool is_shed = function[0] == '~';
    Pb__Name *name = sketch_name(PB__NAME_KIND__NAME_PYTHON, function + is_shed, pool);
    if (is_shed)
        PB_SET(name, is_shed, true);
    bool is_torch = text_starts_with(file, "torch/"), is_package = text_starts_with(file, "site-packages/");
    bool is_standard = text_starts_with(file, "python/");
    char *path = pool_keep(pool, text_format("%s/%s",
                                             is_torch                    ? "/venv/site-packages"
                                             : is_package || is_standard ? "/venv"
                                                                         : "/job",
                                             file));
    PB_SET_TEXT(name, file, path);
    PB_SET(name, line, 1);
    PB_SET(name, origin,
           is_torch      ? PB__ORIGIN__ORIGIN_TORCH
           : is_package  ? PB__ORIGIN__ORIGIN_PACKAGE
           : is_standard ? PB__ORIGIN__ORIGIN_RUNTIME
                         : PB__ORIGIN__ORIGIN_USER);
    return name;
}

Pb__ThreadStack *sketch_stack(const char *text, struct pool *pool)
{
    Pb__ThreadStack *stack = pool_message(pool, &pb__thread_stack__descriptor);
    stack->frames = pool_messages(pool, &pb__stack_frame__descriptor, DEEPEST_STACK);
    for (const char *rest = text; rest && *rest; rest += strspn(rest, " >")) {
        char function[64], file[128], line[8];
        int length = 0;
        if (sscanf(rest, "%63s (%127[^:]:%7[0-9])%n", function, file, line, &length) != 3 || !length ||
            stack->n_frames == DEEPEST_STACK)
            ck_abort_msg("\"%s\" is no stack", text);
        Pb__StackFrame *frame = stack->frames[stack->n_frames++];
        frame->name = python_name(function, file, pool);
        PB_SET(frame, line, (uint32_t)strtoul(line, NULL, 10));
        rest += length;
    }
    return stack;
}
