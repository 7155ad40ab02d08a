#include "collector/timeline/culprit.h"

#include <stdlib.h>
#include <string.h>

#include "collector/timeline/text.h"

bool is_comprehension(const char *qualified_name)
{
    return text_ends_with(qualified_name, "comp>") || text_ends_with(qualified_name, "<genexpr>");
}

char *function_around(const char *qualified_name)
{
    char *name = text_format("%s", qualified_name);
    for (char *dot; (is_comprehension(name) || text_ends_with(name, ".<locals>")) && (dot = strrchr(name, '.'));)
        *dot = '\0';
    return name;
}

const Pb__StackFrame *culprit_frame(Pb__StackFrame *const *frames, size_t count)
{
    const Pb__StackFrame *best = NULL;
    for (size_t i = 0; i < count; i++) {
        const Pb__Name *name = frames[i]->name;
        if (!name || name->kind != PB__NAME_KIND__NAME_PYTHON || (best && name->origin < best->name->origin))
            continue;
        /* Up to 3.10 a comprehension's name does not say whose it is, so the frame below stands for it. */
        char *text = text_from_field(name->text);
        if (!best || !is_comprehension(text) || strchr(text, '.'))
            best = frames[i];
        free(text);
    }
    return best;
}

const Pb__StackFrame *culprit_frame_of_position(const Pb__Position *position)
{
    /* The thread that runs the steps comes first. */
    return position && position->n_stacks ? culprit_frame(position->stacks[0]->frames, position->stacks[0]->n_frames)
                                          : NULL;
}

char *culprit_frame_text(const Pb__StackFrame *frame)
{
    char *name = text_from_field(frame->name->text), *file = text_from_field(frame->name->file);
    char *function = function_around(name);
    char *text = text_format("%s (%s:%u)", function, basename(file), frame->line ? frame->line : frame->name->line);
    free(function);
    free(name);
    free(file);
    return text;
}
