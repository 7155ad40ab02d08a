/* Whose a block of tensor memory is, from the stack that allocated it. */
#include "collector/format/culprit.h"
#include "collector/timeline/inventory_state.h"
#include "collector/timeline/state.h"

struct walk {
    struct holder_key key;
    Pb__Origin origin; /* of `key.function` */
    bool is_in_layer;
    const struct frame *constructor; /* the innermost that is not torch's */
};

static bool is_constructor(const struct name *name)
{
    size_t length = strlen(name->text), ending = strlen("__init__");
    return length >= ending && strcmp(name->text + length - ending, "__init__") == 0;
}

/* The innermost role decides: a module that is called in a backward pass recomputes its activations. */
static Pb__MemoryKind kind_after(enum function_role role, Pb__MemoryKind outer)
{
    switch (role) {
    case ROLE_PARAMETERS:
        return PB__MEMORY_KIND__MEMORY_PARAMETERS;
    case ROLE_FORWARD:
        return PB__MEMORY_KIND__MEMORY_ACTIVATIONS;
    case ROLE_BACKWARD:
    case ROLE_AUTOGRAD_ENGINE:
        return PB__MEMORY_KIND__MEMORY_GRADIENTS;
    case ROLE_OPTIMIZER_STEP:
        return PB__MEMORY_KIND__MEMORY_OPTIMIZER;
    default:
        return outer;
    }
}

/* The line of a layer's forward() says little, since every pass goes through it. So the line that called the model is
 * kept too. A package's frame ends a model: Lightning's training_step() is called from inside DDP. */
static void walk_frames(struct walk *walk, const struct thread *thread, uint16_t innermost_line)
{
    for (const struct frame *frame = thread->frames + 1, *top = top_frame(thread); frame <= top; frame++) {
        const struct name *name = frame->name;
        if (name->given_role == ROLE_FORWARD && name->origin < PB__ORIGIN__ORIGIN_PACKAGE)
            walk->is_in_layer = true;
        if (name->given_role)
            walk->key.kind = kind_after(name->given_role, walk->key.kind);
        if (name->origin < PB__ORIGIN__ORIGIN_PACKAGE)
            continue;
        if (frame->phase == PHASE_OTHER && is_constructor(name))
            walk->constructor = frame;
        walk->is_in_layer &= name->origin == PB__ORIGIN__ORIGIN_USER;
        if (name->origin < walk->origin)
            continue;
        if (!walk->is_in_layer) {
            walk->key.caller = NULL;
            walk->key.caller_line = 0;
        } else if (!walk->key.caller) {
            walk->key.caller = walk->key.function;
            walk->key.caller_line = walk->key.line;
        }
        walk->origin = name->origin;
        /* Outside a function, and up to Python 3.10, a comprehension's name does not say whose it is. */
        if (!walk->key.function || name->text[0] != '<' || !is_comprehension(name->text))
            walk->key.function = name;
        walk->key.line = frame < top ? frame[1].line : innermost_line;
    }
}

/* A constructor that has called nn.Module's, itself or through its bases, makes parameters with any function. */
static bool constructs_module(const struct tree *tree, struct module_search *search, uint32_t node)
{
    if (search->generation != tree->generation || search->node != node)
        *search = (struct module_search){.generation = tree->generation, .node = node, .end = node + 1};
    const struct node *nodes = tree->nodes.items;
    for (; search->end < tree->nodes.count && !search->is_found; search->end++) {
        if (nodes[search->end].name->given_role != ROLE_PARAMETERS)
            continue;
        uint32_t above = nodes[search->end].parent;
        while (above > node && is_constructor(nodes[above].name))
            above = nodes[above].parent;
        search->is_found = above == node;
    }
    return search->is_found;
}

static Pb__MemoryKind kind_of(struct timeline *timeline, const struct walk *walk, const struct frame *top)
{
    if (top->context & IN_DATA)
        return PB__MEMORY_KIND__MEMORY_DATA;
    /* An optimizer only calls its closure. */
    if (walk->key.kind && !(walk->key.kind == PB__MEMORY_KIND__MEMORY_OPTIMIZER && top->context & IN_CLOSURE))
        return walk->key.kind;
    if (top->phase == PHASE_FORWARD)
        return PB__MEMORY_KIND__MEMORY_ACTIVATIONS;
    return walk->constructor &&
                   constructs_module(&timeline->calls, &timeline->inventory->search, walk->constructor->node)
               ? PB__MEMORY_KIND__MEMORY_PARAMETERS
               : PB__MEMORY_KIND__MEMORY_OTHER;
}

/* Autograd's thread allocates between its turns, with no frame of its own. */
static const struct thread *waiting_caller(const struct timeline *timeline, const struct thread *thread)
{
    const struct autograd_part *part = &thread->autograd;
    bool is_autograds = part->device || (part->is_foreign && !timeline->autograd.have_named_threads);
    const struct thread *caller = part->caller ? part->caller : is_autograds ? timeline->autograd.caller : NULL;
    return caller == thread ? NULL : caller;
}

struct holder_key maker_of_block(struct timeline *timeline, const struct thread *thread, uint16_t line)
{
    struct walk walk = {0};
    const struct thread *caller = waiting_caller(timeline, thread);
    if (caller)
        walk_frames(&walk, caller, 0);
    walk_frames(&walk, thread, line);
    walk.key.kind = kind_of(timeline, &walk, top_frame(caller && !thread->autograd.caller ? caller : thread));
    return walk.key;
}
