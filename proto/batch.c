#include "proto/batch.h"

#include <errno.h>

#include "proto/fields.h"

static inline uint8_t *varint_write(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static void column_add(ProtobufCBinaryData *column, uint64_t value)
{
    column->len = (size_t)(varint_write(column->data + column->len, value) - column->data);
}

void batch_begin(struct batch_builder *builder, uint32_t ring)
{
    Pb__Batch *batch = &builder->batch;
    pb__batch__init(batch);
    PB_SET(batch, ring, ring);
    PB_SET(batch, count, 0);
    PB_SET(batch, ops, pb_bytes(builder->ops, 0));
    PB_SET(batch, deltas, pb_bytes(builder->deltas, 0));
    PB_SET(batch, args, pb_bytes(builder->args, 0));
    PB_SET(batch, texts, pb_bytes(builder->texts, 0));
    builder->words = 0;
}

static void add_event(struct batch_builder *builder, uint32_t op, uint64_t delta, size_t words)
{
    column_add(&builder->batch.ops, op);
    column_add(&builder->batch.deltas, delta);
    builder->batch.count++;
    builder->words += words;
}

void batch_add_enter(struct batch_builder *builder, uint64_t delta, uint32_t name, uint32_t line)
{
    add_event(builder, op_of_enter(name, line), delta, 1);
    if (line)
        column_add(&builder->batch.args, line);
}

void batch_add_exit(struct batch_builder *builder, uint64_t delta)
{
    add_event(builder, EVENT_EXIT, delta, 1);
}

void batch_add_note(struct batch_builder *builder, uint64_t delta, enum note_type type, const uint64_t *args,
                    unsigned arg_count, const void *text, size_t text_length)
{
    Pb__Batch *batch = &builder->batch;
    add_event(builder, op_of_note(type, arg_count, text != NULL), delta, note_words(arg_count, text ? text_length : 0));
    for (unsigned i = 0; i < arg_count; i++)
        column_add(&batch->args, args[i]);
    if (text) {
        column_add(&batch->args, text_length);
        memcpy(batch->texts.data + batch->texts.len, text, text_length);
        batch->texts.len += text_length;
    }
}

/* The hot loop: takes enters and exits up to the first note, and returns where it stopped. `unwritten` is time that has
 * passed on the cursor and belongs to the next event's delta. */
static const uint64_t *take_frames(struct batch_builder *builder, const uint64_t *first, const uint64_t *end,
                                   struct ring_cursor *cursor, uint64_t *unwritten)
{
    Pb__Batch *batch = &builder->batch;
    uint8_t *ops = builder->ops + batch->ops.len;
    uint8_t *deltas = builder->deltas + batch->deltas.len;
    uint8_t *args = builder->args + batch->args.len;
    uint64_t tick = cursor->tick, carried = *unwritten;
    const uint64_t *next = first;
    for (; next < end; next++) {
        uint64_t word = *(const volatile uint64_t *)next;
        uint32_t op = word_op(word);
        if (op_kind(op) == EVENT_NOTE)
            break;
        ops = varint_write(ops, op);
        deltas = varint_write(deltas, word_delta(word) + carried);
        if (op_kind(op) == EVENT_ENTER_AT)
            args = varint_write(args, word_extra(word));
        tick += word_delta(word);
        carried = 0;
    }
    batch->ops.len = (size_t)(ops - builder->ops);
    batch->deltas.len = (size_t)(deltas - builder->deltas);
    batch->args.len = (size_t)(args - builder->args);
    batch->count += (uint32_t)(next - first);
    builder->words += (size_t)(next - first);
    cursor->tick = tick;
    *unwritten = carried;
    return next;
}

/* Takes the note at `first`. Returns its length in words, or 0 if it does not lie within `end`. */
static size_t take_note(struct batch_builder *builder, const uint64_t *first, const uint64_t *end,
                        struct ring_cursor *cursor, uint64_t *unwritten)
{
    uint64_t word = *(const volatile uint64_t *)first;
    uint32_t op = word_op(word);
    if (op_note_type(op) == NOTE_PAD)
        return (size_t)(end - first);

    unsigned arg_count = op_arg_count(op);
    size_t text_length = op_has_text(op) ? word_extra(word) : 0;
    size_t words = note_words(arg_count, text_length);
    if (words > (size_t)(end - first) || text_length > LIMIT_NAME_BYTES)
        return 0;

    if (op_note_type(op) != NOTE_TIME) {
        batch_add_note(builder, word_delta(word) + *unwritten, op_note_type(op), first + 1, arg_count,
                       op_has_text(op) ? first + 1 + arg_count : NULL, text_length);
        cursor->tick += word_delta(word);
        *unwritten = 0;
        return words;
    }

    uint64_t tick = arg_count ? *(const volatile uint64_t *)(first + 1) : 0;
    if (tick < cursor->tick)
        return 0;
    if (builder->batch.count)
        *unwritten += tick - cursor->tick;
    else
        builder->batch.start_tick = tick;
    cursor->tick = tick;
    return words;
}

/* Takes the words from the cursor up to `end_word`, which lie in one block. */
static int take_block(struct batch_builder *builder, const uint64_t *block, struct ring_cursor *cursor,
                      uint64_t end_word, uint64_t *unwritten)
{
    const uint64_t *next = block + cursor->word % BLOCK_WORDS;
    const uint64_t *end = next + (end_word - cursor->word);
    int error = 0;
    while (!error && (next = take_frames(builder, next, end, cursor, unwritten)) < end) {
        size_t words = take_note(builder, next, end, cursor, unwritten);
        error = words ? 0 : -EBADMSG;
        next += words;
    }
    cursor->word = end_word - (uint64_t)(end - next);
    return error;
}

static bool is_in_bounds(const struct shared_memory *memory, uint32_t ring, uint64_t word, uint64_t head)
{
    return ring < memory->max_rings && head >= word && head <= UINT64_MAX - BLOCK_WORDS &&
           head - word <= (uint64_t)RING_SLOTS * BLOCK_WORDS;
}

static uint64_t end_of_page(uint64_t word)
{
    return (word / BLOCK_WORDS + 1) * BLOCK_WORDS;
}

/* NULL if the ring names a block that does not exist. */
static const uint64_t *block_at(const struct shared_memory *memory, uint32_t ring, uint64_t word)
{
    size_t block =
        atomic_load_explicit(&memory->rings[ring].blocks[word / BLOCK_WORDS % RING_SLOTS], memory_order_relaxed);
    return block < memory->max_blocks ? memory->blocks + block * BLOCK_WORDS : NULL;
}

/* Moves the cursor past a record, unless that is unsound, which is left for batch_from_ring() to find. */
static bool skip_record(const struct shared_memory *memory, uint32_t ring, struct ring_cursor *cursor)
{
    const volatile uint64_t *block = block_at(memory, ring, cursor->word);
    if (!block)
        return false;
    size_t offset = cursor->word % BLOCK_WORDS, words = 1;
    uint64_t word = block[offset];
    uint32_t op = word_op(word);
    cursor->tick += word_delta(word);
    if (op_kind(op) == EVENT_NOTE) {
        words = op_note_type(op) == NOTE_PAD ? BLOCK_WORDS - offset
                                             : note_words(op_arg_count(op), op_has_text(op) ? word_extra(word) : 0);
        if (op_note_type(op) == NOTE_TIME && offset + 1 < BLOCK_WORDS)
            cursor->tick = block[offset + 1];
    }
    cursor->word += words;
    return true;
}

uint64_t ring_position_after(const struct shared_memory *memory, uint32_t ring, struct ring_cursor cursor,
                             uint64_t head, uint64_t tick)
{
    if (tick == UINT64_MAX || !is_in_bounds(memory, ring, cursor.word, head))
        return head;
    for (uint64_t word = cursor.word; word < head && skip_record(memory, ring, &cursor); word = cursor.word)
        if (cursor.tick > tick)
            return word;
    return head;
}

uint64_t ring_last_waking(const struct shared_memory *memory, uint32_t ring, struct ring_cursor cursor, uint64_t head,
                          uint64_t tick)
{
    uint64_t waking = 0;
    if (!is_in_bounds(memory, ring, cursor.word, head))
        return waking;
    for (uint64_t before = cursor.tick; cursor.word < head && skip_record(memory, ring, &cursor) && cursor.tick <= tick;
         before = cursor.tick)
        waking = cursor.tick >= before + SHORTEST_SLEEP_TICKS ? cursor.tick : waking;
    return waking;
}

int batch_from_ring(struct batch_builder *builder, const struct shared_memory *memory, uint32_t ring,
                    struct ring_cursor *cursor, uint64_t head)
{
    batch_begin(builder, ring);
    PB_SET(&builder->batch, first_word, cursor->word);
    PB_SET(&builder->batch, start_tick, cursor->tick);

    int error = is_in_bounds(memory, ring, cursor->word, head) ? 0 : -EBADMSG;
    uint64_t unwritten = 0;
    while (!error && cursor->word < head && !batch_is_full(builder)) {
        uint64_t page_end = end_of_page(cursor->word);
        const uint64_t *block = block_at(memory, ring, cursor->word);
        error = block ? take_block(builder, block, cursor, head < page_end ? head : page_end, &unwritten) : -EBADMSG;
    }
    PB_SET(&builder->batch, end_word, cursor->word);
    PB_SET(&builder->batch, end_tick, cursor->tick);
    return error;
}
