/* Folded stacks: a line for each stack, with its nanoseconds. The stacks are added up in a tree of bounded size, which
 * is written out whenever it fills, so a stack may have several lines. */
#include <inttypes.h>

#include "collector/support/text.h"
#include "tools/export/export.h"
#include "tools/text/output.h"
#include "tools/text/terminal.h"

struct stacks {
    struct tree tree;
    ARRAY(const char *) thread_names; /* by the `line` of a thread's node */
    const char *title;
};

struct folded {
    struct output output;
    uint64_t lines;
};

/* A semicolon would begin another frame, and a line break another stack. */
static char *without_separators(const char *text)
{
    char *safe = terminal_safe(text);
    for (char *semicolon = safe; (semicolon = strchr(semicolon, ';'));)
        *semicolon = ',';
    return safe;
}

static char *frame_text(const struct name *name)
{
    bool has_place = name->kind == PB__NAME_KIND__NAME_PYTHON && !name->module[0] && name->file[0] && name->line;
    return has_place ? text_format("%s (%s:%u)", name->text, basename(name->file), name->line)
                     : text_format("%s", export_frame_title(name));
}

/* Each node's text is made once, and stands in many lines. */
static char **node_texts(const struct stacks *stacks)
{
    const struct node *nodes = stacks->tree.nodes.items;
    char **texts = allocate(stacks->tree.nodes.count, sizeof *texts);
    for (size_t i = TREE_ROOT + 1; i < stacks->tree.nodes.count; i++) {
        bool is_thread =
            nodes[i].name->kind == PB__NAME_KIND__NAME_THREAD && nodes[i].line < stacks->thread_names.count;
        char *text = is_thread ? NULL : frame_text(nodes[i].name);
        texts[i] = without_separators(is_thread ? stacks->thread_names.items[nodes[i].line] : text);
        free(text);
    }
    return texts;
}

static void write_path(FILE *out, const struct node *nodes, char **texts, uint32_t node)
{
    if (node == TREE_ROOT)
        return;
    write_path(out, nodes, texts, nodes[node].parent);
    fputc_unlocked(';', out);
    fputs_unlocked(texts[node], out);
}

static void write_stacks(struct exported_process *process)
{
    struct folded *folded = process->exporter->state;
    struct stacks *stacks = process->state;
    const struct node *nodes = stacks->tree.nodes.items;
    char **texts = node_texts(stacks);
    for (uint32_t node = TREE_ROOT + 1; node < stacks->tree.nodes.count; node++) {
        if (!nodes[node].self_ns)
            continue;
        fputs(stacks->title, folded->output.file);
        write_path(folded->output.file, nodes, texts, node);
        fprintf(folded->output.file, " %" PRIu64 "\n", nodes[node].self_ns);
        folded->lines++;
    }
    for (size_t node = 0; node < stacks->tree.nodes.count; node++)
        free(texts[node]);
    free(texts);
    tree_clear(&stacks->tree);
    stacks->thread_names.count = 0;
}

/* A tag holds a node, and the generation of the tree that it is a node of. */
static uint64_t tag_of(const struct stacks *stacks, uint32_t node)
{
    return (uint64_t)(stacks->tree.generation + 1) << 32 | node;
}

static bool is_current(const struct stacks *stacks, uint64_t tag)
{
    return tag == tag_of(stacks, (uint32_t)tag);
}

static uint32_t node_of_thread(struct exported_process *process, struct slice_stack *stack)
{
    struct stacks *stacks = process->state;
    static struct name thread = {.kind = PB__NAME_KIND__NAME_THREAD, .text = "(thread)", .file = "", .module = ""};
    if (!is_current(stacks, stack->tag)) {
        stack->tag =
            tag_of(stacks, tree_child(&stacks->tree, TREE_ROOT, &thread, (uint16_t)stacks->thread_names.count, 0));
        *ARRAY_PUSH(&stacks->thread_names) = stack->thread->name;
    }
    return (uint32_t)stack->tag;
}

/* Of those that begin together, a Python function is around an operator, and that is around a CUDA call. */
static bool begins_before(const struct host_slice *a, const struct host_slice *b)
{
    int a_place = !a->function ? 1 : a->function->kind == PB__NAME_KIND__NAME_PYTHON ? 0 : 2;
    int b_place = !b->function ? 1 : b->function->kind == PB__NAME_KIND__NAME_PYTHON ? 0 : 2;
    return a->start_ns != b->start_ns ? a->start_ns < b->start_ns : a_place < b_place;
}

/* Frames and operators make one tree here. NULL at its top. */
static struct host_slice *slice_around(struct host_slice *slice)
{
    struct host_slice *own = slice->depth ? slice - 1 : NULL, *other = NULL;
    ARRAY_EACH (stack, &slice->stack->thread->stacks) {
        if ((*stack)->domain != (slice->function ? DOMAIN_OPERATOR : DOMAIN_FRAMES))
            continue;
        ARRAY_EACH (open, &(*stack)->open) {
            if (!(open->function || open->operator_name) || !begins_before(open, slice))
                break;
            other = open;
        }
    }
    return other && (!own || begins_before(own, other)) ? other : own;
}

static uint32_t node_of_slice(struct exported_process *process, struct host_slice *slice)
{
    struct stacks *stacks = process->state;
    if (!is_current(stacks, slice->tag)) {
        struct host_slice *outer = slice_around(slice);
        uint32_t parent = outer ? node_of_slice(process, outer) : node_of_thread(process, slice->stack);
        const struct name *name = slice->function ? slice->function : slice->operator_name;
        slice->tag = tag_of(stacks, tree_child(&stacks->tree, parent, (struct name *)name, 0, 0));
    }
    return (uint32_t)slice->tag;
}

static void charge(struct exported_process *process, uint32_t node, uint64_t time_ns)
{
    struct stacks *stacks = process->state;
    stacks->tree.nodes.items[node].self_ns += time_ns;
    if (tree_is_crowded(&stacks->tree))
        write_stacks(process);
}

static void slice_ends(struct exported_process *process, struct host_slice *slice)
{
    if (!(slice->function || slice->operator_name) || process->exporter->plan.weighs_gpu)
        return;
    struct host_slice *outer = slice_around(slice);
    if (outer)
        outer->inner_ns += slice->end_ns - slice->start_ns;
    charge(process, node_of_slice(process, slice), minus_or_zero(slice->end_ns - slice->start_ns, slice->inner_ns));
}

/* The timeline's own tree has autograd's launches under the backward pass that waits for them. */
static uint32_t node_of_launch(struct exported_process *process, uint32_t call)
{
    struct stacks *stacks = process->state;
    const struct node *node = &timeline_call_tree(process->timeline)->nodes.items[call];
    if (call == TREE_ROOT || node->parent == TREE_ROOT)
        return TREE_ROOT;
    return tree_child(&stacks->tree, node_of_launch(process, node->parent), node->name, 0, 0);
}

static void operation(struct exported_process *process, const struct gpu_operation *operation,
                      const struct launch_slice *launch)
{
    (void)launch;
    struct stacks *stacks = process->state;
    if (!process->exporter->plan.weighs_gpu)
        return;
    uint32_t node = node_of_launch(process, operation->node);
    if (operation->operator_name)
        node = tree_child(&stacks->tree, node, (struct name *)operation->operator_name, 0, 0);
    charge(process, tree_child(&stacks->tree, node, (struct name *)operation->name, 0, 0),
           operation->end_ns - operation->start_ns);
}

static void process_begins(struct exported_process *process)
{
    struct stacks *stacks = process->state = allocate(1, sizeof *stacks);
    tree_clear(&stacks->tree);
    stacks->title = member_title(process->member);
}

static void process_ends(struct exported_process *process)
{
    struct stacks *stacks = process->state;
    tree_free(&stacks->tree);
    ARRAY_FREE(&stacks->thread_names);
    free(stacks);
}

static void begin(struct exporter *exporter)
{
    struct folded *folded = exporter->state = allocate(1, sizeof *folded);
    folded->output = output_begin(exporter->path);
}

static void end(struct exporter *exporter)
{
    struct folded *folded = exporter->state;
    output_commit(&folded->output);
    exporter->result.slices = folded->lines;
    free(folded);
}

const struct export_format FORMAT_FOLDED = {
    .name = "folded",
    .noun = "stack",
    .advice = "Open it at speedscope.app, or give it to flamegraph.pl.",
    .begin = begin,
    .end = end,
    .process_begins = process_begins,
    .process_ends = process_ends,
    .timeline_ends = write_stacks,
    .slice_ends = slice_ends,
    .operation = operation,
};
