/* A forward pass is known to have been evaluation only when it is over. So its time is held back, until its step ends
 * or moves on. That of a backward pass is held until its deep turn has been judged. */
#include "collector/support/text.h"
#include "collector/timeline/state.h"
#include "proto/os/hash.h"

enum {
    MAX_OPEN = 256, /* on one thread. What lies deeper is the innermost's time */
    MAX_PLACES = 2 * LIMIT_LAYERS,
    MAX_TEXT_BYTES = 4096
};

/* All calls of one path in one model. */
struct layer_tally {
    const struct name *given;
    struct name *parts[LAYER_PART_COUNT]; /* made as they are needed */
    struct held_share {
        struct sums host, gpu;
        bool is_listed;
    } held[HOLDING_COUNT];
    const struct layer *last; /* as which the forward pass last called it */
    UT_hash_handle hh;
    char key[];
};

static const struct open_layer *innermost(const struct thread *thread)
{
    return thread->layers.open.count ? &thread->layers.open.items[thread->layers.open.count - 1] : NULL;
}

const struct layer *layers_current(const struct thread *thread)
{
    return innermost(thread) ? innermost(thread)->layer : NULL;
}

/* Waiting, collecting garbage and compiling are no layer's work. Outside deep steps, nothing tells what a layer's
 * backward pass is, so what that computes again does not count either. */
static enum layer_part part_of(const struct timeline *timeline, const struct thread *thread,
                               const struct open_layer *open, const struct frame *frame)
{
    if (!open || !(open->layer || open->ticket) || (frame->context & (FOLDED | IN_EVALUATION | IN_DATA)))
        return LAYER_PART_COUNT;
    bool is_leads = is_lead_thread(timeline, owner_of(thread));
    if (open->is_in_node) {
        bool is_work = frame->phase != PHASE_GC && frame->phase != PHASE_COLLECTIVES && frame->phase != PHASE_GPU_WAIT;
        return is_work && (is_leads || thread->autograd.is_foreign) ? LAYER_BACKWARD : LAYER_PART_COUNT;
    }
    return is_leads && (frame->phase == PHASE_FORWARD || frame->phase == PHASE_GENERATION) ? LAYER_FORWARD
                                                                                           : LAYER_PART_COUNT;
}

static struct name *name_of_part(struct timeline *timeline, struct layer_tally *tally, enum layer_part part)
{
    if (!tally->parts[part])
        tally->parts[part] = name_table_add_layer(&timeline->names, tally->given, part);
    return tally->parts[part];
}

static struct held_share *share_of(struct layers *layers, struct layer_tally *tally, enum holding holding)
{
    if (!tally->held[holding].is_listed)
        *ARRAY_PUSH(&layers->held[holding].tallies) = tally;
    tally->held[holding].is_listed = true;
    return &tally->held[holding];
}

static void hold(struct layers *layers, const struct layer *layer, enum holding holding, bool is_on_gpu, uint64_t ns)
{
    for (const struct layer *outer = layer; outer; outer = outer->key.caller) {
        struct held_share *share = share_of(layers, outer->key.tally, holding);
        struct sums *sums = is_on_gpu ? &share->gpu : &share->host;
        sums->total_ns += ns;
        sums->self_ns += outer == layer ? ns : 0;
    }
}

static void drop(struct layers *layers, enum holding holding)
{
    struct held_time *held = &layers->held[holding];
    ARRAY_EACH (tally, &held->tallies)
        (*tally)->held[holding] = (struct held_share){0};
    held->tallies.count = held->since_ns = held->until_ns = 0;
}

static void confirm(struct timeline *timeline, enum holding holding)
{
    bool is_forward = holding == HELD_FORWARD;
    ARRAY_EACH (tally, &timeline->layers.held[holding].tallies) {
        const struct held_share *share = &(*tally)->held[holding];
        tallies_add_to_name(NULL, name_of_part(timeline, *tally, is_forward ? LAYER_FORWARD : LAYER_BACKWARD),
                            share->host);
        if (share->gpu.total_ns)
            tallies_add_to_name(
                NULL, name_of_part(timeline, *tally, is_forward ? LAYER_FORWARD_GPU : LAYER_BACKWARD_GPU), share->gpu);
    }
    drop(&timeline->layers, holding);
}

static void cover(struct held_time *held, uint64_t since_ns, uint64_t until_ns)
{
    held->since_ns = held->since_ns && held->since_ns < since_ns ? held->since_ns : since_ns;
    held->until_ns = held->until_ns > until_ns ? held->until_ns : until_ns;
}

void layers_settle(struct timeline *timeline, struct thread *thread)
{
    uint64_t since_ns = thread->layers.settled_ns;
    thread->layers.settled_ns = thread->now;
    enum layer_part part = part_of(timeline, thread, innermost(thread), top_frame(thread));
    if (part == LAYER_PART_COUNT || !layers_current(thread) || thread->now <= since_ns)
        return;
    enum holding holding = part == LAYER_FORWARD ? HELD_FORWARD : HELD_RUNNING;
    cover(&timeline->layers.held[holding], since_ns, thread->now);
    hold(&timeline->layers, layers_current(thread), holding, false, thread->now - since_ns);
}

static void meet_limit(struct timeline *timeline)
{
    timeline->losses[LOSS_LAYERS] += !timeline->layers.has_met_limit;
    timeline->layers.has_met_limit = true;
}

/* A wrapper and the module in it come by two names with the same texts. */
static struct layer_tally *tally_of(struct timeline *timeline, struct name *name)
{
    struct layers *layers = &timeline->layers;
    if (name->tally || layers->has_met_limit)
        return name->tally;
    char *key =
        text_format("%zu %zu %s%s%s", strlen(name->file), strlen(name->module), name->file, name->module, name->text);
    size_t length = strlen(key);
    HASH_FIND(hh, layers->tallies, key, length, name->tally);
    if (!name->tally && (HASH_COUNT(layers->tallies) >= LIMIT_LAYERS || length > MAX_TEXT_BYTES)) {
        meet_limit(timeline);
    } else if (!name->tally) {
        name->tally = allocate(1, sizeof *name->tally + length);
        name->tally->given = name;
        HASH_ADD_KEYPTR(hh, layers->tallies, memcpy(name->tally->key, key, length), length, name->tally);
    }
    free(key);
    return name->tally;
}

/* No layer is among its own callers, so that each moment counts once in its total. */
static const struct layer *layer_under(struct timeline *timeline, const struct layer *caller, struct layer_tally *tally)
{
    if (tally->last && tally->last->key.caller == caller)
        return tally->last;
    size_t depth = 0;
    for (const struct layer *outer = caller; outer; outer = outer->key.caller, depth++)
        if (outer->key.tally == tally)
            return outer;
    struct layer_key key = {caller, tally};
    unsigned hash = (unsigned)hash_bytes(&key, sizeof key, 0);
    struct layer *layer;
    HASH_FIND_BYHASHVALUE(hh, timeline->layers.table, &key, sizeof key, hash, layer);
    if (layer)
        return layer;
    if (HASH_COUNT(timeline->layers.table) >= MAX_PLACES || depth >= MAX_OPEN) {
        meet_limit(timeline);
        return caller;
    }
    layer = allocate(1, sizeof *layer);
    *layer = (struct layer){
        .path = tally->given->text, .class_name = tally->given->module, .model = tally->given->file, .key = key};
    HASH_ADD_BYHASHVALUE(hh, timeline->layers.table, key, sizeof key, hash, layer);
    return layer;
}

/* Whatever could make evaluation of the passes so far has had its chance. */
static bool has_moved_on(const struct stepper *stepper, uint64_t since_ns)
{
    return stepper->iteration_ns > since_ns || stepper->backward_ns > since_ns || stepper->pending_ns > since_ns;
}

static void count_call(struct timeline *timeline, const struct thread *thread, bool is_new_call)
{
    struct held_time *held = &timeline->layers.held[HELD_FORWARD];
    if (thread->layers.open.count == 1 && has_moved_on(&owner_of(thread)->stepper, held->since_ns))
        confirm(timeline, HELD_FORWARD);
    cover(held, thread->now, thread->now);
    share_of(&timeline->layers, layers_current(thread)->key.tally, HELD_FORWARD)->host.calls += is_new_call;
}

void layers_enter(struct timeline *timeline, struct thread *thread, struct name *name, bool is_call)
{
    struct frame *frame = top_frame(thread);
    struct layer_tally *tally = tally_of(timeline, name);
    if (!tally || thread->layers.open.count == MAX_OPEN || (frame->context & FOLDED))
        return;
    layers_settle(timeline, thread);
    const struct open_layer *outer = innermost(thread);
    const struct layer *caller = layers_current(thread);
    struct open_layer open = {.name = name, .depth = thread->depth, .is_in_node = outer && outer->is_in_node};
    bool is_in_backward = open.is_in_node || (frame->context & IN_BACKWARD);
    /* A checkpoint runs a layer again from whichever node needs it first. It still belongs where it was. */
    if (is_in_backward)
        open.layer = tally->last ? tally->last : caller;
    else
        open.layer = layer_under(timeline, caller, tally);
    if (!is_in_backward && open.layer && open.layer->key.tally == tally)
        tally->last = open.layer;
    *ARRAY_PUSH(&thread->layers.open) = open;
    frame->is_watched = true;
    if (part_of(timeline, thread, &open, frame) == LAYER_FORWARD)
        count_call(timeline, thread, is_call && open.layer != caller);
}

void layers_frame_ends(struct timeline *timeline, struct thread *thread)
{
    if (innermost(thread) && innermost(thread)->depth >= thread->depth)
        layers_settle(timeline, thread);
    while (innermost(thread) && innermost(thread)->depth >= thread->depth)
        thread->layers.open.count--;
}

const struct name *layers_name_at(const struct thread *thread, uint32_t depth)
{
    ARRAY_EACH (open, &thread->layers.open)
        if (open->depth == depth && open->name)
            return open->name;
    return NULL;
}

void layers_node_begins(struct timeline *timeline, struct thread *thread)
{
    struct layers *layers = &timeline->layers;
    layers_settle(timeline, thread);
    if (thread->layers.open.count == MAX_OPEN)
        return;
    const struct layer *last =
        thread->layers.last_node_pass == timeline->autograd.count ? thread->layers.last_node : NULL;
    if (!layers->of_tickets)
        layers->of_tickets = allocate(KNOWN_TICKETS, sizeof *layers->of_tickets);
    layers->of_tickets[++layers->tickets % KNOWN_TICKETS] = last;
    *ARRAY_PUSH(&thread->layers.open) =
        (struct open_layer){.layer = last, .depth = thread->depth, .is_in_node = true, .ticket = layers->tickets};
}

static bool is_known(const struct layers *layers, uint32_t ticket)
{
    return ticket && layers->tickets - ticket < KNOWN_TICKETS;
}

void layers_node_is_of(struct timeline *timeline, struct thread *thread, const struct layer *layer)
{
    thread->layers.last_node = layer;
    thread->layers.last_node_pass = timeline->autograd.count;
    if (!innermost(thread) || innermost(thread)->name)
        return;
    struct open_layer *node = &thread->layers.open.items[thread->layers.open.count - 1];
    if (is_known(&timeline->layers, node->ticket))
        timeline->layers.of_tickets[node->ticket % KNOWN_TICKETS] = layer;
    node->layer = layer;
    node->ticket = 0;
}

/* A layer that no other has called may be only the loss. */
static void note_model_of_pass(struct layers *layers, uint64_t pass, const struct layer *layer)
{
    if (!layer || !layer->key.caller)
        return;
    while (layer->key.caller)
        layer = layer->key.caller;
    layers->model_of_pass = layers->pass != pass || layers->model_of_pass == layer ? layer : NULL;
    layers->pass = pass;
}

void layers_node_ends(struct timeline *timeline, struct thread *thread)
{
    layers_settle(timeline, thread);
    note_model_of_pass(&timeline->layers, timeline->autograd.count, layers_current(thread));
    bool has_ended = false;
    while (!has_ended && innermost(thread) && innermost(thread)->is_in_node) {
        has_ended = !innermost(thread)->name;
        thread->layers.open.count--;
    }
}

/* After the last node, DDP and FSDP finish the gradients of the model that they wrap. */
struct launch_layer layers_of_launch(const struct timeline *timeline, const struct thread *thread,
                                     const struct frame *caller)
{
    const struct passes *passes = &timeline->autograd;
    struct open_layer open = innermost(thread) ? *innermost(thread) : (struct open_layer){0};
    if (!innermost(thread) && passes->caller && (thread == passes->caller || thread->autograd.is_foreign) &&
        timeline->layers.pass == passes->count)
        open = (struct open_layer){.layer = timeline->layers.model_of_pass, .is_in_node = true};
    enum layer_part part = part_of(timeline, thread, &open, caller);
    part = part == LAYER_FORWARD ? LAYER_FORWARD_GPU : part == LAYER_BACKWARD ? LAYER_BACKWARD_GPU : LAYER_PART_COUNT;
    return (struct launch_layer){open.layer, part, open.ticket};
}

const struct layer *layers_of_record(const struct timeline *timeline, struct launch_layer launch)
{
    const struct layers *layers = &timeline->layers;
    return is_known(layers, launch.ticket) ? layers->of_tickets[launch.ticket % KNOWN_TICKETS] : launch.layer;
}

static bool holds(const struct held_time *held, uint64_t time_ns)
{
    return held->since_ns && time_ns >= held->since_ns;
}

static bool was_dropped(const struct layers *layers, uint64_t time_ns)
{
    for (size_t i = 0; i < KNOWN_DROPPED_TURNS; i++)
        if (layers->dropped[i].since_ns <= time_ns && time_ns <= layers->dropped[i].until_ns)
            return true;
    return false;
}

void layers_add_gpu_time(struct timeline *timeline, const struct layer *layer, enum layer_part part, uint64_t launch_ns,
                         uint64_t duration_ns)
{
    struct layers *layers = &timeline->layers;
    enum holding holding = part == LAYER_FORWARD_GPU                       ? HELD_FORWARD
                           : holds(&layers->held[HELD_RUNNING], launch_ns) ? HELD_RUNNING
                                                                           : HELD_CLOSED;
    if (holds(&layers->held[holding], launch_ns))
        return hold(layers, layer, holding, true, duration_ns);
    if (part == LAYER_BACKWARD_GPU && was_dropped(layers, launch_ns))
        return;
    struct tallies *window = window_at(&timeline->windows, launch_ns);
    for (const struct layer *outer = layer; outer; outer = outer->key.caller)
        tallies_add_to_name(window, name_of_part(timeline, outer->key.tally, part),
                            (struct sums){.total_ns = duration_ns, .self_ns = outer == layer ? duration_ns : 0});
}

void layers_step_ends(struct timeline *timeline, uint64_t end_ns)
{
    if (timeline->layers.held[HELD_FORWARD].since_ns <= end_ns)
        confirm(timeline, HELD_FORWARD);
}

void layers_time_is_outside_steps(struct timeline *timeline, uint64_t from_ns, uint64_t to_ns)
{
    uint64_t since_ns = timeline->layers.held[HELD_FORWARD].since_ns;
    if (since_ns >= from_ns && since_ns < to_ns)
        drop(&timeline->layers, HELD_FORWARD);
}

static void add_sums(struct sums *sums, struct sums part)
{
    sums->total_ns += part.total_ns;
    sums->self_ns += part.self_ns;
}

void layers_turn_ends(struct timeline *timeline)
{
    struct layers *layers = &timeline->layers;
    const struct held_time *running = &layers->held[HELD_RUNNING];
    ARRAY_EACH (tally, &running->tallies) {
        struct held_share *closed = share_of(layers, *tally, HELD_CLOSED);
        add_sums(&closed->host, (*tally)->held[HELD_RUNNING].host);
        add_sums(&closed->gpu, (*tally)->held[HELD_RUNNING].gpu);
    }
    if (running->since_ns)
        cover(&layers->held[HELD_CLOSED], running->since_ns, running->until_ns);
    drop(layers, HELD_RUNNING);
}

void layers_turns_are_judged(struct timeline *timeline, uint32_t steps)
{
    struct layers *layers = &timeline->layers;
    const struct held_time *closed = &layers->held[HELD_CLOSED];
    if (steps && layers->tallies) {
        confirm(timeline, HELD_CLOSED);
        if (!layers->measured_steps)
            layers->measured_steps = name_table_add_layer(&timeline->names, NULL, LAYER_MEASURED_STEPS);
        layers->measured_steps->calls += steps;
    } else if (closed->since_ns) {
        size_t slot = layers->dropped_count++ % KNOWN_DROPPED_TURNS;
        layers->dropped[slot].since_ns = closed->since_ns;
        layers->dropped[slot].until_ns = closed->until_ns;
        drop(layers, HELD_CLOSED);
    }
}

void layers_free(struct layers *layers)
{
    struct layer_tally *tally = layers->tallies;
    HASH_CLEAR(hh, layers->tallies);
    for (struct layer_tally *next; tally; tally = next) {
        next = tally->hh.next;
        free(tally);
    }
    struct layer *layer = layers->table;
    HASH_CLEAR(hh, layers->table);
    for (struct layer *next; layer; layer = next) {
        next = layer->hh.next;
        free(layer);
    }
    free(layers->of_tickets);
    for (enum holding holding = 0; holding < HOLDING_COUNT; holding++)
        ARRAY_FREE(&layers->held[holding].tallies);
}
