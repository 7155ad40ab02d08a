/* A model is known by its modules. An optimizer's model is the outermost module that has been called and holds its
 * parameters. That is an earlier model if any part of it was trained, or was called between another's steps. So a
 * rebuilt optimizer, a new head and a new wrapper all continue a model.
 *
 * An address says nothing once its object is freed, and the next trial's objects often get the last one's. So objects
 * are held by weak references. None is taken of a parameter: torch refuses to swap a tensor that has one. */
#include "preload/sources/python/models.h"

#include "preload/sources/python/frames.h"
#include "preload/sources/python/section.h"
#include "proto/fields.h"

enum {
    MAX_MODULES = 256,
    MAX_OPTIMIZERS = 32,
    SAMPLED_PARAMETERS = 8,
    MAX_SEARCHED_MODULES = 50000,
    MAX_SEARCH_DEPTH = 32,
    MAX_EXCEPTIONS_PER_STEP = 32,
    /* A job may have more optimizers than are kept, or build one for each step. */
    MAX_FRUITLESS_SEARCHES = 64
};

struct known {
    py_object *reference;
    uint64_t used_at; /* in calls of optimizers' steps */
    uint32_t model;   /* from 1; 0 if unknown */
    bool is_new;
    struct module_traits traits; /* of a module */
    /* An optimizer's. */
    uint32_t earlier_models; /* when it was built */
    uint64_t steps;
};

struct known_objects {
    struct known *items;
    size_t count, capacity;
};

static struct known known_modules[MAX_MODULES], known_optimizers[MAX_OPTIMIZERS];
static struct known_objects modules = {known_modules, 0, MAX_MODULES},
                            optimizers = {known_optimizers, 0, MAX_OPTIMIZERS};
static uint64_t step_count;
static uint32_t model_count, fruitless_searches;
static bool has_called_stranger; /* a module of no known model, since the last step */

/* Read at each exception, outside any section. As the loop changes threads, one may be judged by the other's depth. */
static const struct writer *_Atomic loop_writer;
static _Atomic uint32_t loop_depth;
static _Atomic uint64_t loop_exceptions;

static void note_loop(const struct writer *writer)
{
    loop_writer = writer;
    loop_depth = writer->depth;
    loop_exceptions = 0;
}

static py_object *object_of(const struct known *known)
{
    return section_referent(known->reference);
}

/* With NULL, one that has been freed. */
static struct known *find(const struct known_objects *table, const py_object *object)
{
    for (struct known *known = table->items; known < table->items + table->count; known++)
        if (weak_address(known->reference) == object)
            return known;
    return NULL;
}

static size_t least_recently_used(const struct known_objects *table)
{
    size_t oldest = 0;
    for (size_t i = 1; i < table->count; i++)
        oldest = table->items[i].used_at < table->items[oldest].used_at ? i : oldest;
    return oldest;
}

/* Takes the place of one that has been freed, or else of the one that has gone unused for longest. */
static struct known *find_or_add(struct known_objects *table, py_object *object)
{
    struct known *known = find(table, object);
    if (known)
        return known;
    /* This may collect garbage, and let other threads run. */
    py_object *reference = py.PyWeakref_NewRef(object, NULL);
    if (!reference) {
        py.PyErr_Clear();
        return NULL;
    }
    known = find(table, NULL);
    if (!known) {
        size_t place = table->count < table->capacity ? table->count++ : least_recently_used(table);
        known = &table->items[place];
    }
    py.Py_DecRef(known->reference);
    *known = (struct known){.reference = reference, .used_at = step_count, .is_new = true};
    return known;
}

struct parameter_search {
    const py_object *parameters[SAMPLED_PARAMETERS];
    size_t parameter_count, modules_left;
    /* Under one outermost module. */
    py_object *holder;
    uint32_t model;
};

static py_object *item_of(py_object *list, ssize_t index)
{
    ssize_t size = list && object_has_type_flag(list, TYPE_IS_LIST) ? py.PyList_Size(list) : 0;
    index += index < 0 ? size : 0;
    return index >= 0 && index < size ? py.PyList_GetItem(list, index) : NULL;
}

static struct parameter_search search_for(py_object *optimizer)
{
    struct parameter_search search = {.modules_left = MAX_SEARCHED_MODULES};
    py_object *groups = python_attribute(optimizer, "param_groups"), *group;
    for (ssize_t i = 0; search.parameter_count < SAMPLED_PARAMETERS && (group = item_of(groups, i)); i++) {
        py_object *list = object_has_type_flag(group, TYPE_IS_DICT) ? py.PyDict_GetItemString(group, "params") : NULL;
        if (item_of(list, 0)) {
            search.parameters[search.parameter_count++] = item_of(list, 0);
            search.parameters[search.parameter_count++] = item_of(list, -1);
        }
    }
    py.Py_DecRef(groups);
    return search;
}

static bool next_value(py_object *dictionary, ssize_t *place, py_object **value)
{
    return dictionary && object_has_type_flag(dictionary, TYPE_IS_DICT) &&
           py.PyDict_Next(dictionary, place, NULL, value);
}

static void search_module(struct parameter_search *search, py_object *module, int depth)
{
    if (!search->modules_left || depth > MAX_SEARCH_DEPTH || module == py.none)
        return;
    search->modules_left--;
    const struct known *known = find(&modules, module);
    if (known && known->model > search->model)
        search->model = known->model;

    py_object *parameters = python_attribute(module, "_parameters"), *value;
    for (ssize_t place = 0; next_value(parameters, &place, &value);)
        for (size_t i = 0; i < search->parameter_count; i++)
            search->holder = search->parameters[i] == value ? module : search->holder;
    py.Py_DecRef(parameters);
    py_object *children = python_attribute(module, "_modules");
    for (ssize_t place = 0; next_value(children, &place, &value);)
        search_module(search, value, depth + 1);
    py.Py_DecRef(children);
}

static void mark(py_object *module, uint32_t model)
{
    struct known *known = find_or_add(&modules, module);
    if (known)
        known->model = model;
}

/* Returns 0 if no module that has been called holds the optimizer's parameters. */
static uint32_t find_model(py_object *optimizer)
{
    struct parameter_search search = search_for(optimizer);
    py_object *outermost = NULL, *holder = NULL;
    uint32_t model = 0;
    for (size_t i = modules.count; i-- > 0 && search.parameter_count;) {
        py_object *module = object_of(&modules.items[i]);
        search.holder = NULL;
        search.model = 0;
        if (module)
            search_module(&search, module, 0);
        if (search.holder) {
            outermost = module;
            holder = search.holder;
            model = search.model > model ? search.model : model;
        }
    }
    fruitless_searches = holder && !model ? 0 : fruitless_searches + 1;
    if (!holder)
        return 0;
    model = model ? model : ++model_count;
    /* The holder too, since the outermost may be a wrapper that the next phase does without. */
    py.Py_IncRef(outermost);
    py.Py_IncRef(holder);
    mark(outermost, model);
    mark(holder, model);
    py.Py_DecRef(holder);
    py.Py_DecRef(outermost);
    return model;
}

/* With a closure, the first forward pass comes after the first step has begun. */
static bool awaits_model(const struct known *optimizer)
{
    return !optimizer->model && optimizer->steps < 2;
}

static bool holds_parameters_of(py_object *module, py_object *optimizer)
{
    struct parameter_search search = search_for(optimizer);
    search_module(&search, module, 0);
    return search.holder;
}

/* A trial may fail before its first step, so it is told of at its first forward pass. */
static void look_for_new_model(struct writer *writer, py_object *module)
{
    for (size_t i = 0; i < optimizers.count; i++) {
        struct known *known = &optimizers.items[i];
        py_object *optimizer = awaits_model(known) ? object_of(known) : NULL;
        if (!optimizer || !holds_parameters_of(module, optimizer))
            continue;
        uint32_t models_before = model_count;
        known->model = find_model(optimizer);
        if (model_count == models_before)
            continue;
        note_loop(writer);
        writer_note(writer, NOTE_MODEL, &(uint64_t){model_count}, 1, NULL, 0);
    }
}

/* In a job with no optimizer, a step ends when a call comes again, and one line may call two modules of one class. */
static void tell_apart(struct writer *writer, const struct known *module)
{
    static const struct writer *last_writer;
    static const struct known *last_module;
    if (step_count || (writer == last_writer && module == last_module))
        return;
    last_writer = writer;
    last_module = module;
    writer_note(writer, NOTE_MODULE, &(uint64_t){(uint64_t)(module - modules.items)}, 1, NULL, 0);
}

struct module_traits *models_module_is_called(struct writer *writer, py_object *module, const void *code)
{
    uint32_t outer = writer->module_depth;
    if (writer->depth >= LIMIT_STACK_DEPTH || (outer < writer->depth && writer->frames[outer].identity == code))
        return NULL;
    writer->module_depth = writer->depth;
    struct known *known = find_or_add(&modules, module);
    if (!known)
        return NULL;
    tell_apart(writer, known);
    known->used_at = step_count;
    has_called_stranger |= !known->model;
    if (!known->model && known->is_new) {
        known->is_new = false;
        look_for_new_model(writer, module);
    }
    return weak_address(known->reference) == module ? &known->traits : NULL;
}

uint32_t models_count(void)
{
    return model_count;
}

void models_optimizer_is_built(py_object *optimizer)
{
    struct known *known = find_or_add(&optimizers, optimizer);
    if (!known)
        return;
    known->earlier_models = model_count;
    /* Its model may have been called before, as for a summary of its layers. */
    for (size_t i = 0; i < modules.count; i++)
        modules.items[i].is_new = true;
}

void models_optimizer_steps(struct writer *writer, py_object *optimizer)
{
    struct known *known = optimizer ? find_or_add(&optimizers, optimizer) : NULL;
    uint64_t args[] = {(uintptr_t)optimizer, 0, 0};
    if (known) {
        if (awaits_model(known) && (has_called_stranger || fruitless_searches < MAX_FRUITLESS_SEARCHES))
            known->model = find_model(optimizer);
        /* What was called before a first step may be no part of this training. */
        for (size_t i = 0; has_called_stranger && known->steps && i < modules.count; i++)
            if (!modules.items[i].model && modules.items[i].used_at == step_count)
                modules.items[i].model = known->model;
        has_called_stranger = false;
        known->steps++;
        known->used_at = ++step_count;
        args[1] = known->model;
        args[2] = known->earlier_models;
        note_loop(writer);
    }
    writer_note(writer, NOTE_OPTIMIZER, args, COUNT_OF(args), NULL, 0);
}

bool models_may_leave_loop(struct writer *writer)
{
    const struct open_frame *top = frames_top(writer);
    return writer == loop_writer && writer->depth <= loop_depth && top && (top->flags & FRAME_IS_USER_CODE) &&
           loop_exceptions++ < MAX_EXCEPTIONS_PER_STEP;
}
