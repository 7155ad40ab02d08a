/* The first call of an unknown module finds the model around it, and gives each module there its path. Later calls cost
 * one look into a table. That holds weak references, since an address says nothing once its object is freed.
 *
 * A module keeps its first path for as long as its model lives, so a shared one has one name. */
#include "preload/sources/python/layer_names.h"

#include <stdio.h>
#include <stdlib.h>

#include "preload/guest/fork_reset.h"
#include "preload/sources/python/code.h"
#include "preload/sources/python/module_tree.h"
#include "preload/sources/python/section.h"
#include "proto/fields.h"

enum {
    MAX_MODELS = 256,
    MAX_PATH_BYTES = 512,
    FIRST_CAPACITY = 256,
    /* A module that is called this often is a model. Until then it may be a part, tried out before the whole is built.
     */
    CALLS_OF_MODEL = 8,
    /* A job may make a new module in every step. Searches are paid for in modules looked at: out of a first allowance,
     * and then one for so many calls. */
    FIRST_ALLOWANCE = 4 * LIMIT_LAYERS,
    CALLS_PER_LOOK = 32,
};

struct entry {
    const py_object *module; /* NULL in a free slot */
    py_object *reference;
    py_object *root; /* a weak reference to its model's outermost module. NULL if it is no layer */
    char *path;      /* NULL for a wrapper, which takes its name from what it wraps */
    /* `name` is good for as long as the next four are as they were. */
    uint32_t name, function, generation, renamings;
    const py_object *type;
    uint32_t calls;
    uint32_t seen_by, placed_by; /* the numbers of searches */
    /* Of the module that was called after this one. They may dangle, and are only prefetched. */
    const void *next_entry, *next_reference;
};

static struct entry *entries; /* open addressing, at most half full */
static struct entry *last_called;
static size_t capacity, used;
static struct model {
    py_object *root;
    unsigned number; /* from 1, among those of its class */
} models[MAX_MODELS];
static uint32_t searches, renamings;
static int64_t allowance = (int64_t)FIRST_ALLOWANCE * CALLS_PER_LOOK;

/* Whatever allocates may collect garbage, and let other threads run. They then read the table, and do not change it. */
static bool is_changing;

RESET_IN_FORK_CHILD(end_change)
{
    is_changing = false;
}

/* Only to be compared. */
static const py_object *object_of(const py_object *reference)
{
    return reference ? weak_address(reference) : NULL;
}

/* Empty once the module has been freed. */
static const char *class_of(py_object *reference)
{
    const py_object *module = section_referent(reference);
    return module ? object_type_name(module) : "";
}

static struct entry *slot_of(const py_object *module)
{
    size_t i = (uintptr_t)module * UINT64_C(0x9e3779b97f4a7c15) >> 40;
    while (entries[i & (capacity - 1)].module && entries[i & (capacity - 1)].module != module)
        i++;
    return &entries[i & (capacity - 1)];
}

static struct entry *find(const py_object *module)
{
    struct entry *entry = entries ? slot_of(module) : NULL;
    return entry && entry->module && object_of(entry->reference) ? entry : NULL;
}

static bool is_settled(const struct entry *entry)
{
    return entry && (!entry->root || object_of(entry->root));
}

static void release(const struct entry *entry)
{
    py.Py_DecRef(entry->reference);
    py.Py_DecRef(entry->root);
    free(entry->path);
}

static void count_limit(void)
{
    static uint32_t counted_in;
    if (counted_in != names_generation)
        recorder_count_loss(LOSS_LAYERS, 1);
    counted_in = names_generation;
}

/* Drops the modules that have been freed, and leaves room for as many again as there are. */
static bool rebuild(void)
{
    allowance -= (int64_t)capacity;
    size_t living = 0, wanted = FIRST_CAPACITY, old_capacity = capacity;
    for (size_t i = 0; i < capacity; i++)
        living += object_of(entries[i].reference) != NULL;
    while (wanted < 4 * living)
        wanted *= 2;
    struct entry *old = entries, *fresh = living < LIMIT_LAYERS ? calloc(wanted, sizeof *fresh) : NULL;
    if (!fresh)
        return false;
    entries = fresh;
    last_called = NULL;
    capacity = wanted;
    used = living;
    for (size_t i = 0; i < old_capacity; i++) {
        if (object_of(old[i].reference))
            *slot_of(old[i].module) = old[i];
        else
            release(&old[i]);
    }
    free(old);
    return true;
}

/* Earlier entries may move. */
static struct entry *find_or_add(py_object *module)
{
    struct entry *entry = find(module);
    if (entry)
        return entry;
    py_object *reference = py.PyWeakref_NewRef(module, NULL);
    py.PyErr_Clear();
    if (!reference || (2 * used >= capacity && !rebuild())) {
        py.Py_DecRef(reference);
        return NULL;
    }
    entry = slot_of(module);
    used += !entry->module;
    struct entry freed = *entry;
    *entry = (struct entry){.module = module, .reference = reference};
    release(&freed);
    return entry;
}

static void set_root(struct entry *entry, py_object *root)
{
    py.Py_IncRef(root);
    py.Py_DecRef(entry->root);
    entry->root = root;
}

/* Whether a module stays in the model that it is in, though the present search has found it under `root`. */
static bool stays(const struct entry *entry, const py_object *root)
{
    const struct entry *own = entry->path && entry->root != root ? find(object_of(entry->root)) : NULL;
    return entry->placed_by == searches || (own && (own->seen_by != searches || own->calls >= CALLS_OF_MODEL));
}

static bool place(const struct module_tree *tree, size_t index, py_object *root)
{
    char path[MAX_PATH_BYTES];
    bool fits = module_tree_path(tree, index, path, sizeof path);
    struct entry *entry = find_or_add(tree->items[index].module);
    if (!entry || !fits)
        count_limit();
    if (!entry || !fits || stays(entry, root))
        return entry;
    entry->placed_by = searches;
    char *copy = entry->root == root && entry->path && strcmp(entry->path, path) == 0 ? NULL : strdup(path);
    if (copy) {
        renamings += entry->name != 0;
        free(entry->path);
        entry->path = copy;
        set_root(entry, root);
    }
    return true;
}

static void place_all(const struct module_tree *tree)
{
    searches++;
    for (size_t i = 0; i < tree->count; i++) {
        struct entry *entry = find(tree->items[i].module);
        if (entry)
            entry->seen_by = searches;
    }
    const struct entry *outermost = find_or_add(tree->items[0].module);
    py_object *root = outermost ? outermost->reference : NULL;
    for (size_t i = 0; root && i < tree->count && place(tree, i, root); i++)
        continue;
    if (!root || tree->is_cut)
        count_limit();
}

static bool is_in_module(const struct writer *writer, const void *code)
{
    for (uint32_t depth = 0; depth < writer->depth && depth < LIMIT_STACK_DEPTH; depth++)
        if (writer->frames[depth].identity == code)
            return true;
    return false;
}

/* What belongs to no model is its caller's work: an activation that is made on the spot, or a compiler's graph. */
static void search(py_object *module, bool is_nested)
{
    size_t work = 0;
    struct module_tree tree = module_tree_around(module, &work);
    allowance -= (int64_t)work * CALLS_PER_LOOK;
    bool stands_alone = tree.count && tree.items[0].module == module;
    bool is_graph = python_is_instance_of(module, "GraphModule");
    bool is_no_layer = stands_alone && (tree.count == 1 ? is_nested || is_graph : is_nested && is_graph);
    struct entry *entry = is_no_layer ? find_or_add(module) : NULL;
    if (entry) {
        free(entry->path);
        entry->path = NULL;
        set_root(entry, NULL);
    } else if (tree.count && !is_no_layer) {
        place_all(&tree);
    }
    module_tree_free(&tree);
}

static bool is_model(const py_object *root)
{
    const struct entry *entry = find(object_of(root));
    return entry && entry->root == root;
}

static bool is_taken(const char *class_name, unsigned number)
{
    for (const struct model *model = models; model < models + MAX_MODELS; model++)
        if (model->number == number && is_model(model->root) && strcmp(class_of(model->root), class_name) == 0)
            return true;
    return false;
}

/* The lowest that no living model of its class has, or 0 if there are too many. */
static unsigned number_of_model(py_object *root)
{
    for (const struct model *model = models; model < models + MAX_MODELS; model++)
        if (model->root == root)
            return model->number;
    struct model *vacant = models;
    while (vacant < models + MAX_MODELS && is_model(vacant->root))
        vacant++;
    if (vacant == models + MAX_MODELS)
        return 0;
    unsigned number = 1;
    while (is_taken(class_of(root), number))
        number++;
    py.Py_IncRef(root);
    py.Py_DecRef(vacant->root);
    *vacant = (struct model){root, number};
    return number;
}

/* Returns 0 past a limit. */
static uint32_t add_name(const struct entry *layer, uint32_t frame_name)
{
    static uint32_t count, counted_in;
    count = counted_in == names_generation ? count : 0;
    counted_in = names_generation;
    unsigned number = number_of_model(layer->root);
    if (!number)
        return 0;
    char model[160];
    snprintf(model, sizeof model, number > 1 ? "%.128s#%u" : "%.128s", class_of(layer->root), number);
    Pb__Name name = PB__NAME__INIT;
    PB_SET(&name, kind, PB__NAME_KIND__NAME_LAYER);
    PB_SET(&name, frame, frame_name);
    PB_SET_TEXT(&name, text, layer->path);
    PB_SET_TEXT(&name, module, object_type_name(layer->module));
    PB_SET_TEXT(&name, file, model);
    uint32_t *id = code_known_name(&name);
    if (!*id && count < LIMIT_LAYERS) {
        *id = names_add(&name);
        count++;
    }
    return *id;
}

static uint32_t find_name(py_object *module, py_object *inner, uint32_t function, uint32_t frame_name, bool is_nested)
{
    if (!is_settled(find(inner)) && allowance > 0)
        search(inner, is_nested);
    if (!is_settled(find(inner)) || (!find(module) && allowance <= 0))
        return frame_name;
    struct entry *own = find_or_add(module);
    const struct entry *layer = find(inner);
    if (!own || !is_settled(layer))
        return frame_name;
    bool has_path = layer->path && section_referent(layer->root);
    uint32_t name = has_path ? add_name(layer, frame_name) : frame_name;
    if (!name)
        count_limit();
    set_root(own, layer->root);
    own->name = name ? name : frame_name;
    own->function = function;
    own->generation = names_generation;
    own->renamings = renamings;
    own->type = object_type(module);
    return own->name;
}

__attribute__((noinline)) static uint32_t name_slowly(const struct writer *writer, struct open_frame frame,
                                                      py_object *module)
{
    uint32_t name = code_name_for_module((py_object *)frame.identity, frame.name, object_type_name(module));
    if (is_changing || py.is_finalizing())
        return name;
    is_changing = true;
    py_object *inner = module_unwrapped(module);
    name = find_name(module, inner, frame.name, name, is_in_module(writer, frame.identity));
    py.Py_DecRef(inner);
    is_changing = false;
    return name;
}

/* A step calls its modules in the same order, and by then has driven their entries out of the processor's caches. */
static void prefetch_successor(struct entry *entry)
{
    if (last_called) {
        last_called->next_entry = entry;
        last_called->next_reference = entry->reference;
    }
    last_called = entry;
    if (!entry->next_entry)
        return;
    __builtin_prefetch(entry->next_entry);
    __builtin_prefetch((const char *)entry->next_entry + sizeof *entry - 1);
    __builtin_prefetch((const char *)entry->next_reference + layout.weakref_object);
}

uint32_t layer_name_of(const struct writer *writer, struct open_frame frame, py_object *module)
{
    allowance += allowance < (int64_t)FIRST_ALLOWANCE * CALLS_PER_LOOK;
    struct entry *entry = find(module);
    if (!is_settled(entry) || entry->function != frame.name || entry->generation != names_generation ||
        entry->renamings != renamings || entry->type != object_type(module))
        return name_slowly(writer, frame, module);
    entry->calls += entry->calls < CALLS_OF_MODEL;
    prefetch_successor(entry);
    return entry->name;
}
