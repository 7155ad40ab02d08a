/* Each pool has a balance: the bytes that each line and each layer holds now. It is copied at the peak, when memory
 * runs out, and at the ends of a few steps that are spread over the run, from which a reader finds what grows. */
#include "collector/format/shortage.h"
#include "collector/timeline/gpu.h"
#include "collector/timeline/inventory_state.h"
#include "collector/timeline/layers.h"
#include "collector/timeline/state.h"

enum {
    /* A job that still allocates so long after a failure has got over it. */
    SAME_FAILURE_WITHIN_S = 5
};

static struct inventory_pool *pool_at(struct timeline *timeline, size_t index)
{
    if (!timeline->inventory)
        timeline->inventory = allocate(1, sizeof *timeline->inventory);
    struct inventory_pool **pool = &timeline->inventory->pools[index];
    if (!*pool) {
        *pool = allocate(1, sizeof **pool);
        (*pool)->stride = 1;
        ARRAY_EXTEND(&(*pool)->holders, FIRST_HOLDER);
        ARRAY_EXTEND(&(*pool)->now.held_bytes, FIRST_HOLDER);
    }
    return *pool;
}

static void balance_copy(struct balance *copy, const struct balance *balance)
{
    __auto_type room = copy->held_bytes;
    ARRAY_EXTEND(&room, balance->held_bytes.count);
    memcpy(room.items, balance->held_bytes.items, balance->held_bytes.count * sizeof *room.items);
    *copy = *balance;
    copy->held_bytes = room;
}

static uint16_t holder_for(struct inventory_pool *pool, struct holder_key key)
{
    struct holder *holder;
    HASH_FIND(hh, pool->table, &key, sizeof key, holder);
    if (holder)
        return holder->index;
    uint32_t *count = key.layer ? &pool->layer_count : &pool->line_count;
    if (*count == MAX_HOLDERS)
        return HOLDER_CROWDED;
    ++*count;
    holder = allocate(1, sizeof *holder);
    holder->key = key;
    holder->index = (uint16_t)pool->holders.count;
    HASH_ADD(hh, pool->table, key, sizeof key, holder);
    *ARRAY_PUSH(&pool->holders) = holder;
    ARRAY_EXTEND(&pool->now.held_bytes, pool->holders.count);
    return holder->index;
}

static void book(struct inventory_pool *pool, const struct inventory_block *block, uint64_t change)
{
    uint64_t *held_bytes = pool->now.held_bytes.items;
    held_bytes[block->line_holder] += change;
    held_bytes[block->layer_holder] += change;
    pool->sampled_bytes += change;
    if (held_bytes[HOLDER_CROWDED] > pool->crowded_bytes)
        pool->crowded_bytes = held_bytes[HOLDER_CROWDED];
}

static int32_t present_step(const struct timeline *timeline, const struct thread *thread)
{
    bool has_begun = steps_ended(timeline) || owner_of(thread)->stepper.started || timeline->autograd.caller;
    return has_begun ? (int32_t)steps_ended(timeline) : -1;
}

static void set_total(struct timeline *timeline, const struct thread *thread, size_t index, uint64_t bytes)
{
    struct inventory *inventory = timeline->inventory;
    struct inventory_pool *pool = inventory->pools[index];
    inventory->device_bytes += index == HOST_POOL ? 0 : bytes - pool->now.bytes;
    pool->now.bytes = bytes;
    pool->now.time_ns = thread->now;
    pool->now.step = present_step(timeline, thread);
    if (bytes > pool->peak.bytes) {
        pool->peak.bytes = bytes;
        pool->is_at_peak = true;
    }
    uint64_t level = index == HOST_POOL ? bytes : inventory->device_bytes;
    steps_count(timeline, index == HOST_POOL ? COUNTER_HOST_TENSORS : COUNTER_GPU_TENSORS, level);
    steps_count(timeline, index == HOST_POOL ? COUNTER_HOST_TENSORS_PEAK : COUNTER_GPU_TENSORS_PEAK, level);
}

static void leave_peak(struct inventory_pool *pool)
{
    if (pool->is_at_peak)
        balance_copy(&pool->peak, &pool->now);
    pool->is_at_peak = false;
}

static void take_block(struct timeline *timeline, const struct thread *thread, const struct note *note)
{
    size_t slot = note->args[BLOCK_ARG_SLOT], index = note->args[BLOCK_ARG_POOL];
    if (slot >= LIMIT_BLOCKS || index >= LIMIT_POOLS)
        return;
    struct inventory_pool *pool = pool_at(timeline, index);
    ARRAY_EXTEND(&timeline->inventory->blocks, slot + 1);
    struct inventory_block *block = &timeline->inventory->blocks.items[slot];
    uint32_t version = (uint32_t)note->args[BLOCK_ARG_VERSION];
    if (block->is_known && (int32_t)(version - block->version) <= 0)
        return;

    uint64_t told_total = note->args[BLOCK_ARG_ALLOCATED];
    pool->has_exact_total |= told_total != 0;
    if (told_total && told_total - 1 < pool->now.bytes)
        leave_peak(pool);
    if (block->bytes) {
        struct inventory_pool *earlier = timeline->inventory->pools[block->pool];
        leave_peak(earlier);
        book(earlier, block, -block->bytes);
        if (earlier != pool && !earlier->has_exact_total)
            set_total(timeline, thread, block->pool, earlier->sampled_bytes);
    }
    *block = (struct inventory_block){
        .bytes = note->args[BLOCK_ARG_BYTES], .version = version, .pool = (uint8_t)index, .is_known = true};
    if (block->bytes && note->arg_count > BLOCK_ARG_LINE) {
        const struct layer *layer = layers_current(thread);
        block->line_holder = holder_for(pool, maker_of_block(timeline, thread, (uint16_t)note->args[BLOCK_ARG_LINE]));
        block->layer_holder = layer ? holder_for(pool, (struct holder_key){.layer = layer}) : HOLDER_NONE;
    }
    book(pool, block, block->bytes);
    pool->allocated_ns = block->bytes ? thread->now : pool->allocated_ns;
    if (told_total || !pool->has_exact_total)
        set_total(timeline, thread, index, told_total ? told_total - 1 : pool->sampled_bytes);
}

static void set_reserve(struct timeline *timeline, struct inventory_pool *pool, uint64_t bytes)
{
    timeline->inventory->reserved_bytes += bytes - pool->now.reserved_bytes;
    pool->now.reserved_bytes = bytes;
    steps_count(timeline, COUNTER_GPU_RESERVED, timeline->inventory->reserved_bytes);
}

static void note_failure(struct timeline *timeline, const struct thread *thread, struct inventory_pool *pool,
                         uint64_t requested_bytes)
{
    balance_copy(&pool->failure, &pool->now);
    pool->failure.time_ns = thread->now;
    pool->failure.step = present_step(timeline, thread);
    pool->requested_bytes = requested_bytes;
    pool->has_failed = true;
}

static void take_failure(struct timeline *timeline, const struct thread *thread, const struct note *note)
{
    struct inventory_pool *pool = pool_at(timeline, note->args[0]);
    if (note->args[0] != HOST_POOL) {
        if (note->args[2] < pool->now.bytes)
            leave_peak(pool);
        pool->has_exact_total = true;
        set_reserve(timeline, pool, note->args[3]);
        set_total(timeline, thread, note->args[0], note->args[2]);
    }
    note_failure(timeline, thread, pool, note->args[1]);
}

/* Memory may run out in an allocator that is not torch's. The traceback still holds all that the frames did. */
static void take_exception(struct timeline *timeline, const struct thread *thread, const struct note *note)
{
    enum shortage shortage = shortage_in(note->text, note->text_length);
    if (shortage != SHORTAGE_HOST_MEMORY && shortage != SHORTAGE_DEVICE_MEMORY)
        return;
    struct inventory_pool *fullest = NULL;
    for (size_t index = 0; timeline->inventory && index < LIMIT_POOLS; index++) {
        struct inventory_pool *pool = timeline->inventory->pools[index];
        if (!pool || (index == HOST_POOL) != (shortage == SHORTAGE_HOST_MEMORY))
            continue;
        if (pool->has_failed && pool->allocated_ns < pool->failure.time_ns + SAME_FAILURE_WITHIN_S * NS_PER_S)
            return;
        fullest = !fullest || pool->now.bytes > fullest->now.bytes ? pool : fullest;
    }
    if (fullest)
        note_failure(timeline, thread, fullest, 0);
}

void inventory_apply(struct timeline *timeline, const struct thread *thread, const struct note *note)
{
    if (note->type == NOTE_BLOCK) {
        take_block(timeline, thread, note);
    } else if (note->type == NOTE_EXCEPTION) {
        take_exception(timeline, thread, note);
    } else if (note->type == NOTE_NO_MEMORY && note->args[0] < LIMIT_POOLS) {
        take_failure(timeline, thread, note);
    } else if (note->type == NOTE_RESERVE && note->args[0] < LIMIT_POOLS && note->args[0] != HOST_POOL) {
        struct inventory_pool *pool = pool_at(timeline, note->args[0]);
        set_reserve(timeline, pool, note->args[1]);
        gpu_take_reserve(timeline, thread->now, (uint32_t)note->args[0] - 1, note->args[1]);
        pool->capacity_bytes = note->args[2] ? note->args[2] : pool->capacity_bytes;
    }
}

/* Keeps the first, and every other one after it. */
static void thin_history(struct inventory_pool *pool)
{
    for (uint32_t i = 1; i < MAX_HISTORY / 2; i++) {
        struct balance dropped = pool->history[i];
        pool->history[i] = pool->history[2 * i];
        pool->history[2 * i] = dropped;
    }
    pool->history_count = MAX_HISTORY / 2;
    pool->stride *= 2;
}

static void end_step(struct inventory_pool *pool, int32_t step)
{
    pool->has_failed = false;
    /* The same step may seem to end several times. Only its last end goes into the history. */
    const struct balance *last = pool->history_count ? &pool->history[pool->history_count - 1] : NULL;
    bool is_due = !last || pool->step_end.step - (int64_t)last->step >= pool->stride;
    if (pool->step_end.held_bytes.count && pool->step_end.step != step && is_due) {
        if (pool->history_count == MAX_HISTORY)
            thin_history(pool);
        balance_copy(&pool->history[pool->history_count++], &pool->step_end);
    }
    balance_copy(&pool->step_end, &pool->now);
    pool->step_end.step = step;
}

void inventory_step_ends(struct timeline *timeline)
{
    for (size_t index = 0; timeline->inventory && index < LIMIT_POOLS; index++)
        if (timeline->inventory->pools[index])
            end_step(timeline->inventory->pools[index], (int32_t)timeline->steps.count);
}

static void pool_close(struct inventory_pool *pool)
{
    HASH_CLEAR(hh, pool->table);
    ARRAY_EACH (holder, &pool->holders)
        free(*holder);
    ARRAY_FREE(&pool->holders);
    ARRAY_FREE(&pool->now.held_bytes);
    ARRAY_FREE(&pool->peak.held_bytes);
    ARRAY_FREE(&pool->failure.held_bytes);
    ARRAY_FREE(&pool->step_end.held_bytes);
    for (size_t i = 0; i < MAX_HISTORY; i++)
        ARRAY_FREE(&pool->history[i].held_bytes);
    free(pool);
}

void inventory_free(struct inventory *inventory)
{
    if (!inventory)
        return;
    for (size_t index = 0; index < LIMIT_POOLS; index++)
        if (inventory->pools[index])
            pool_close(inventory->pools[index]);
    ARRAY_FREE(&inventory->blocks);
    free(inventory);
}
