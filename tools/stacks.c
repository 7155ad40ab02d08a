/* prof stacks */
#include "collector/timeline/text.h"
#include "proto/hash.h"
#include "tools/commands.h"
#include "tools/selection.h"
#include "tools/terminal.h"

static const char USAGE[] =
    "usage: prof stacks [RUN...] [--rank R] [--attempt N]\n"
    "\n"
    "Shows where every rank is now, or was when it hung or ended. Ranks that are in the same\n"
    "place are shown once, the rarest first. The innermost frame comes last.\n" RUN_HELP "\n" SELECTION_HELP;

struct place {
    const struct member *member;
    const Pb__Position *position;
    const char *state;
    uint64_t signature;
    size_t company; /* how many are in the same place */
};

static const char *state_of(const struct process *process, const Pb__Position *position)
{
    const char *operation =
        position->collective && position->collective->operation ? position->collective->operation : "a collective";
    const char *wait = position->wait == PB__WAIT__WAIT_COLLECTIVE ? phrase(", waiting in %s", operation)
                       : position->wait == PB__WAIT__WAIT_GPU      ? ", waiting for the GPU"
                       : position->wait == PB__WAIT__WAIT_LOADER   ? ", waiting for its loader"
                                                                   : "";
    const char *when = process->info->hang           ? "at the hang"
                       : process_is_running(process) ? "now"
                                                     : process_ending_text(process);
    return phrase("%s%s%s", when,
                  process->steps.count ? phrase(", in step %u", position->step + process->step_offset) : "", wait);
}

/* The thread that runs the steps decides. The others, such as a loader's, come and go. */
static uint64_t signature_of(const struct place *place)
{
    uint64_t hash = hash_text(place->state, place->member->role);
    const Pb__ThreadStack *stack = place->position->n_stacks ? place->position->stacks[0] : NULL;
    for (size_t i = 0; stack && i < stack->n_frames; i++)
        if (stack->frames[i]->name)
            hash = hash_bytes(stack->frames[i]->name->text.data, stack->frames[i]->name->text.len,
                              hash + stack->frames[i]->line);
    return hash;
}

static int compare_places(const void *first, const void *second)
{
    const struct place *a = first, *b = second;
    int order = COMPARE(a->member->role, b->member->role);
    order = order ? order : COMPARE(a->company, b->company);
    order = order ? order : COMPARE(a->position->wait != PB__WAIT__WAIT_NONE, b->position->wait != PB__WAIT__WAIT_NONE);
    order = order ? order : COMPARE(a->signature, b->signature);
    return order ? order : COMPARE(a->member->rank->number, b->member->rank->number);
}

static void write_frames(Pb__StackFrame *const *frames, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Pb__Name *name = frames[i]->name;
        if (!name)
            continue;
        const char *file = phrase_keep(text_from_field(name->file)), *packages = strstr(file, "-packages/");
        bool is_python = name->kind == PB__NAME_KIND__NAME_PYTHON;
        file = packages && is_python                     ? packages + strlen("-packages/")
               : name->origin == PB__ORIGIN__ORIGIN_USER ? file
                                                         : basename(file);
        const char *line = frames[i]->line ? phrase(":%u", frames[i]->line) : "";
        terminal_line(stdout, "  %s %s%s",
                      name->origin == PB__ORIGIN__ORIGIN_USER ? " >"
                      : is_python                             ? "  "
                                                              : " C",
                      phrase_shortened(phrase_keep(text_from_field(name->text)), 120),
                      file[0] ? phrase(" (%s%s)", file, line) : "");
    }
}

/* Only those inside the innermost Python frame: the rest is the interpreter running the frames already shown. */
static void write_native_frames(const Pb__ThreadStack *stack)
{
    size_t first = 0;
    for (size_t i = 0; i < stack->n_native_frames; i++) {
        const Pb__Name *name = stack->native_frames[i]->name;
        if (name && text_starts_with(phrase_keep(text_from_field(name->text)), "_PyEval_EvalFrameDefault"))
            first = i + 1;
    }
    if (first < stack->n_native_frames)
        write_frames(stack->native_frames + first, stack->n_native_frames - first);
}

static void write_group(const struct place *places, size_t count)
{
    ARRAY(uint32_t) numbers = {0};
    for (size_t i = 0; i < count; i++)
        if (!i || places[i].member->rank != places[i - 1].member->rank)
            *ARRAY_PUSH(&numbers) = places[i].member->rank->number;
    const char *ranks =
        phrase("%s %s", numbers.count > 1 ? "ranks" : "rank", phrase_numbers(numbers.items, numbers.count));
    ARRAY_FREE(&numbers);
    terminal_heading(stdout, "%s: %s",
                     places->member->role == ROLE_WORKER ? phrase("%s of %s", phrase_count(count, "worker"), ranks)
                                                         : ranks,
                     places->state);
    const Pb__Position *position = places->position;
    for (size_t i = 0; i < position->n_stacks; i++) {
        const Pb__ThreadStack *stack = position->stacks[i];
        terminal_line(stdout, "  %s%s",
                      stack->thread_name.len ? phrase_keep(text_from_field(stack->thread_name))
                                             : phrase("thread %u", stack->tid),
                      !stack->has_asleep ? ""
                      : stack->asleep    ? ", asleep"
                                         : ", running");
        write_frames(stack->frames, stack->n_frames);
        write_native_frames(stack);
    }
    if (!position->n_stacks)
        puts("  no open frames");
    putchar('\n');
}

int stacks_main(int argc, char **argv)
{
    static const struct option options[] = {SELECTION_OPTIONS, {0}};
    struct selection selection = {0};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;)
        selection_take_option(&selection, option, USAGE);
    const struct job *job = selection_open(selection, argc - optind, argv + optind);

    ARRAY(struct place) places = {0};
    ARRAY_EACH (member, &job->members) {
        const struct process *process = member->process;
        const Pb__Position *position = process->info->hang ? process->info->hang->position : process->info->position;
        bool worker_matters = process->info->hang || process_is_running(process) || process_has_died(process);
        if (!member->is_selected || !member->rank || !position ||
            !(member->role == ROLE_RANK || (member->role == ROLE_WORKER && worker_matters)))
            continue;
        struct place *place = ARRAY_PUSH(&places);
        *place = (struct place){.member = member, .position = position, .state = state_of(process, position)};
        place->signature = signature_of(place);
    }
    ARRAY_SORT(&places, compare_places);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t first = 0, end = 1; first < places.count; first = end++) {
            while (end < places.count && places.items[end].signature == places.items[first].signature)
                end++;
            for (size_t i = first; i < end; i++)
                places.items[i].company = end - first;
            if (pass)
                write_group(&places.items[first], end - first);
        }
        ARRAY_SORT(&places, compare_places);
    }
    ARRAY_FREE(&places);
    return EXIT_SUCCESS;
}
