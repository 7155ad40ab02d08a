/* Describing an inventory. A process's message is rewritten every second, so it has only the holders that matter. */
#include "collector/timeline/inventory_state.h"
#include "collector/timeline/layers.h"
#include "collector/timeline/state.h"
#include "proto/fields.h"

enum {
    MOST_LINES = 24,
    MOST_LAYERS = 12,
    LEAST_SHARE_INVERSE = 500,
    GROWTH_WEIGHT = 16, /* what grows is of interest long before it is large */
    /* A job may start millions of workers, and each leaves a record. */
    LEAST_BYTES_WITHOUT_STEPS = 64 << 20,
};

/* The balances that a message tells of. */
struct moments {
    const struct balance *peak, *last, *history[MAX_HISTORY + 1];
    size_t history_count;
};

struct candidate {
    const struct holder *holder;
    uint64_t weight;
};

static struct moments moments_of(const struct inventory_pool *pool)
{
    struct moments moments = {.peak = pool->is_at_peak ? &pool->now : &pool->peak,
                              .last = pool->has_failed ? &pool->failure : &pool->now};
    for (size_t i = 0; i < pool->history_count; i++)
        moments.history[moments.history_count++] = &pool->history[i];
    if (pool->step_end.held_bytes.count)
        moments.history[moments.history_count++] = &pool->step_end;
    return moments;
}

static Pb__MemoryMoment *describe_moment(const struct inventory_pool *tensors, const struct balance *balance,
                                         struct pool *pool)
{
    Pb__MemoryMoment *moment = pool_message(pool, &pb__memory_moment__descriptor);
    PB_SET(moment, time_ns, balance->time_ns);
    PB_SET(moment, step, balance->step);
    PB_SET(moment, bytes, balance->bytes);
    PB_SET(moment, reserved_bytes, balance->reserved_bytes);
    moment->n_kinds_bytes = KIND_COUNT;
    moment->kinds_bytes = pool_take(pool, KIND_COUNT, sizeof *moment->kinds_bytes);
    for (size_t i = FIRST_HOLDER; i < tensors->holders.count; i++)
        if (!tensors->holders.items[i]->key.layer)
            moment->kinds_bytes[tensors->holders.items[i]->key.kind] += balance_held(balance, i);
    if (balance == &tensors->failure) {
        PB_SET(moment, has_run_out, true);
        PB_SET(moment, requested_bytes, tensors->requested_bytes);
    }
    return moment;
}

static uint64_t weight_of(const struct moments *moments, const struct holder *holder)
{
    uint64_t peak = balance_held(moments->peak, holder->index), last = balance_held(moments->last, holder->index);
    uint64_t weight = peak > last ? peak : last, least = UINT64_MAX;
    for (size_t i = 0; i < moments->history_count && !holder->key.layer; i++) {
        uint64_t held = balance_held(moments->history[i], holder->index);
        least = held < least ? held : least;
        weight = GROWTH_WEIGHT * (held - least) > weight ? GROWTH_WEIGHT * (held - least) : weight;
    }
    return weight;
}

static int compare_candidates(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    return a->weight != b->weight ? COMPARE(b->weight, a->weight) : COMPARE(a->holder->index, b->holder->index);
}

static Pb__MemoryPlace *describe_place(const struct name *function, uint16_t line, struct pool *pool)
{
    if (!function)
        return NULL;
    Pb__MemoryPlace *place = pool_message(pool, &pb__memory_place__descriptor);
    place->function = function->text;
    place->file = function->file;
    PB_SET(place, line, line ? line : function->line);
    return place;
}

static bool has_other_callers(const struct inventory_pool *tensors, const struct holder_key *key)
{
    for (size_t i = FIRST_HOLDER; i < tensors->holders.count; i++) {
        const struct holder_key *other = &tensors->holders.items[i]->key;
        if (other->function == key->function && other->line == key->line &&
            (other->caller != key->caller || other->caller_line != key->caller_line))
            return true;
    }
    return false;
}

static uint64_t *history_of(const struct moments *moments, size_t holder, struct pool *pool)
{
    uint64_t *bytes = pool_take(pool, MAX_HISTORY + 1, sizeof *bytes);
    for (size_t i = 0; i < moments->history_count; i++)
        bytes[i] = balance_held(moments->history[i], holder);
    return bytes;
}

static void describe_holder(const struct inventory_pool *tensors, const struct moments *moments,
                            const struct holder *holder, Pb__MemoryHolder *message, struct pool *pool)
{
    const struct holder_key *key = &holder->key;
    PB_SET(message, peak_bytes, balance_held(moments->peak, holder->index));
    PB_SET(message, last_bytes, balance_held(moments->last, holder->index));
    if (key->layer) {
        message->layer = (char *)key->layer->path;
        message->layer_class = (char *)key->layer->class_name;
        return;
    }
    message->place = describe_place(key->function, key->line, pool);
    message->caller = describe_place(key->caller, key->caller_line, pool);
    PB_SET(message, has_other_callers, key->caller && has_other_callers(tensors, key));
    PB_SET(message, kind, (Pb__MemoryKind)key->kind);
    message->n_history_bytes = moments->history_count;
    message->history_bytes = history_of(moments, holder->index, pool);
}

static Pb__MemoryHolder **describe_holders(const struct inventory_pool *tensors, const struct moments *moments,
                                           bool of_layers, size_t *count, struct pool *pool)
{
    ARRAY(struct candidate) candidates = {0};
    for (size_t i = FIRST_HOLDER; i < tensors->holders.count; i++) {
        const struct holder *holder = tensors->holders.items[i];
        uint64_t weight = (holder->key.layer != NULL) == of_layers ? weight_of(moments, holder) : 0;
        if (weight > moments->peak->bytes / LEAST_SHARE_INVERSE)
            *ARRAY_PUSH(&candidates) = (struct candidate){holder, weight};
    }
    ARRAY_SORT(&candidates, compare_candidates);
    size_t most = of_layers ? MOST_LAYERS : MOST_LINES;
    *count = candidates.count < most ? candidates.count : most;
    Pb__MemoryHolder **messages = pool_messages(pool, &pb__memory_holder__descriptor, *count);
    for (size_t i = 0; i < *count; i++)
        describe_holder(tensors, moments, candidates.items[i].holder, messages[i], pool);
    ARRAY_FREE(&candidates);
    return messages;
}

static Pb__MemoryPool *describe_pool(const struct inventory_pool *tensors, size_t index, struct pool *pool)
{
    struct moments moments = moments_of(tensors);
    Pb__MemoryPool *message = pool_message(pool, &pb__memory_pool__descriptor);
    if (index != HOST_POOL) {
        PB_SET(message, device, (uint32_t)index - 1);
        PB_SET(message, capacity_bytes, tensors->capacity_bytes);
    }
    PB_SET(message, crowded_bytes, tensors->crowded_bytes);
    message->peak = describe_moment(tensors, moments.peak, pool);
    message->last = describe_moment(tensors, moments.last, pool);
    message->n_history_steps = message->n_history_bytes = moments.history_count;
    message->history_steps = pool_take(pool, MAX_HISTORY + 1, sizeof *message->history_steps);
    message->history_bytes = pool_take(pool, MAX_HISTORY + 1, sizeof *message->history_bytes);
    for (size_t i = 0; i < moments.history_count; i++) {
        message->history_steps[i] = (uint32_t)moments.history[i]->step;
        message->history_bytes[i] = moments.history[i]->bytes;
    }
    message->lines = describe_holders(tensors, &moments, false, &message->n_lines, pool);
    message->layers = describe_holders(tensors, &moments, true, &message->n_layers, pool);
    return message;
}

void inventory_describe(const struct timeline *timeline, Pb__Process *process, struct pool *pool)
{
    if (!timeline->inventory)
        return;
    process->memory_pools = pool_take(pool, LIMIT_POOLS, sizeof *process->memory_pools);
    for (size_t index = 0; index < LIMIT_POOLS; index++) {
        const struct inventory_pool *tensors = timeline->inventory->pools[index];
        if (tensors && (index != HOST_POOL || tensors->has_failed || steps_ended(timeline) ||
                        tensors->peak.bytes >= LEAST_BYTES_WITHOUT_STEPS))
            process->memory_pools[process->n_memory_pools++] = describe_pool(tensors, index, pool);
    }
}
