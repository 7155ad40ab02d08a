/* The slow paths of writing: a new block, a long pause, a note, and dropping and catching up. */
#include "preload/recorder/writer.h"

#include <errno.h>
#include <string.h>

#include "preload/recorder/memory.h"
#include "preload/recorder/recorder.h"
#include "preload/recorder/upcalls.h"

enum {
    TIME_NOTE_WORDS = 2
};

_Atomic uint32_t writers_connection;

static int take_block_for(struct writer *writer)
{
    uint64_t unsent = writer->position - atomic_load_explicit(&writer->ring->tail, memory_order_acquire);
    return unsent < (uint64_t)(RING_SLOTS - 2) * BLOCK_WORDS ? block_take() : -1;
}

static bool move_to_new_block(struct writer *writer)
{
    int saved_errno = errno;
    int block = take_block_for(writer);
    while (block < 0 && upcalls.pool_is_empty())
        block = take_block_for(writer);
    if (block >= 0) {
        if (writer->cursor != writer->block_end) {
            *writer->cursor = word_pack(op_of_note(NOTE_PAD, 0, false), 0, 0);
            writer->position += (uint64_t)(writer->block_end - writer->cursor);
        }
        atomic_store_explicit(&writer->ring->blocks[writer->position / BLOCK_WORDS % RING_SLOTS], (uint16_t)block,
                              memory_order_relaxed);
        writer->cursor = shared.blocks + (size_t)block * BLOCK_WORDS;
        writer->block_end = writer->cursor + BLOCK_WORDS;
        upcalls.block_was_taken();
    }
    errno = saved_errno;
    return block >= 0;
}

/* `extra` is the calling line, or the length of `text`. */
static bool append(struct writer *writer, uint32_t op, uint32_t extra, const uint64_t *args, unsigned arg_count,
                   const char *text)
{
    size_t words = note_words(arg_count, text ? extra : 0);
    if ((size_t)(writer->block_end - writer->cursor) < words + TIME_NOTE_WORDS && !move_to_new_block(writer))
        return false;

    uint64_t *out = writer->cursor;
    uint64_t now = clock_tick(writer->uses_tsc);
    uint64_t tick = now > writer->last_tick ? now : writer->last_tick;
    uint64_t delta = tick - writer->last_tick;
    if (delta > WORD_MAX_DELTA) {
        *out++ = word_pack(op_of_note(NOTE_TIME, 1, false), 0, 0);
        *out++ = tick;
        delta = 0;
    }
    out[0] = word_pack(op, extra, delta);
    for (unsigned i = 0; i < arg_count; i++)
        out[1 + i] = args[i];
    if (text)
        memcpy(out + 1 + arg_count, text, extra);
    out += words;

    writer->position += (uint64_t)(out - writer->cursor);
    writer->cursor = out;
    writer->last_tick = tick;
    atomic_store_explicit(&writer->ring->head, writer->position, memory_order_release);
    return true;
}

static bool append_numbers(struct writer *writer, enum note_type type, unsigned count, uint64_t first, uint64_t second)
{
    const uint64_t args[] = {first, second};
    return append(writer, op_of_note(type, count, false), 0, args, count, NULL);
}

static uint32_t kept_depth(const struct writer *writer)
{
    return writer->depth < LIMIT_STACK_DEPTH ? writer->depth : LIMIT_STACK_DEPTH;
}

static void fall_out_of_step(struct writer *writer)
{
    if (!writer->out_of_step || writer->known_depth > kept_depth(writer))
        writer->known_depth = kept_depth(writer);
    writer->out_of_step = true;
    atomic_store_explicit(&writer->limit, NULL, memory_order_relaxed);
}

/* Tells the collector what it has missed. What gets written before room runs out again is not written twice. */
static bool restate(struct writer *writer)
{
    if (!writer->introduced && !append_numbers(writer, NOTE_THREAD, 2, (uint64_t)writer->tid, writer->autograd_device))
        return false;
    writer->introduced = true;
    if (writer->ranges_lost && !append_numbers(writer, NOTE_RANGES_LOST, 0, 0, 0))
        return false;
    writer->ranges_lost = false;
    if (!append_numbers(writer, NOTE_STACK_CUT, 2, writer->known_depth, writer->has_dropped))
        return false;
    writer->has_dropped = false;
    for (; writer->known_depth < kept_depth(writer); writer->known_depth++) {
        const struct open_frame *frame = &writer->frames[writer->known_depth];
        if (!append_numbers(writer, NOTE_OPEN_FRAME, 2, frame->name, frame->line))
            return false;
    }
    writer->out_of_step = false;
    return true;
}

/* Another thread asks for the slow path by storing its reason, and then a limit of NULL. Either that store comes after
 * ours, or the loads here see the reason. */
static void allow_fast_path(struct writer *writer)
{
    uint64_t *limit = writer->block_end - TIME_NOTE_WORDS;
    if (atomic_load_explicit(&writer->limit, memory_order_relaxed) == limit)
        return;
    writer->limit = limit;
    if (writer->doubted_from || writer->connection != writers_connection)
        writer->limit = NULL;
}

/* Call before the writer's own stack changes. */
static bool write_record(struct writer *writer, uint32_t op, uint32_t extra, const uint64_t *args, unsigned arg_count,
                         const char *text)
{
    uint32_t connection = atomic_load_explicit(&writers_connection, memory_order_relaxed);
    if (writer->connection != connection) {
        writer->connection = connection;
        writer->introduced = false;
        writer->out_of_step = true;
        writer->known_depth = 0;
    }
    if (atomic_load_explicit(&writer->doubted_from, memory_order_relaxed)) {
        uint32_t trusted = atomic_exchange(&writer->doubted_from, 0) - 1;
        fall_out_of_step(writer);
        writer->known_depth = trusted < writer->known_depth ? trusted : writer->known_depth;
    }
    if ((!writer->out_of_step || restate(writer)) && append(writer, op, extra, args, arg_count, text)) {
        allow_fast_path(writer);
        return true;
    }
    recorder_count_loss(LOSS_RING_FULL, 1);
    writer->has_dropped = true;
    fall_out_of_step(writer);
    return false;
}

void writer_enter_slowly(struct writer *writer, struct open_frame frame)
{
    if (writer->depth < LIMIT_STACK_DEPTH) {
        write_record(writer, op_of_enter(frame.name, frame.line), frame.line, NULL, 0, NULL);
        writer->frames[writer->depth] = frame;
    } else {
        recorder_count_loss(LOSS_TOO_DEEP, 1);
    }
    if (frame.identity)
        writer->deepest = frame.identity;
    writer->depth++;
}

void writer_exit_slowly(struct writer *writer)
{
    if (writer->depth > LIMIT_STACK_DEPTH) {
        recorder_count_loss(LOSS_TOO_DEEP, 1);
        writer->depth--;
    } else if (writer->depth) {
        bool written = write_record(writer, EVENT_EXIT, 0, NULL, 0, NULL);
        writer->depth--;
        if (!written)
            fall_out_of_step(writer);
    }
}

void writer_note(struct writer *writer, enum note_type type, const uint64_t *args, unsigned arg_count, const char *text,
                 size_t text_length)
{
    if (text && text_length > LIMIT_NAME_BYTES) {
        text_length = LIMIT_NAME_BYTES;
        recorder_count_loss(LOSS_NAME_CUT, 1);
    }
    uint32_t op = op_of_note(type, arg_count, text != NULL);
    if (!write_record(writer, op, text ? (uint32_t)text_length : 0, args, arg_count, text))
        writer->ranges_lost |= type == NOTE_RANGE_PUSH || type == NOTE_RANGE_POP;
}

void writer_mark_handover(const struct writer *writer)
{
    /* The tick before this one, since the thread's next event may fall within the present tick. */
    uint64_t tick = clock_tick(writer->uses_tsc) - 1;
    shared.header->handover_ticks[shared.header->handover_count++ % HANDOVERS] =
        tick > writer->last_tick ? tick : writer->last_tick;
}

void writer_cut_stack(struct writer *writer, uint32_t depth)
{
    if (depth >= writer->depth)
        return;
    writer_note(writer, NOTE_STACK_CUT, &(uint64_t){depth}, 1, NULL, 0);
    writer->depth = depth;
    if (writer->out_of_step)
        fall_out_of_step(writer);
}

void writer_open_frame(struct writer *writer, struct open_frame frame, bool is_shed)
{
    if (writer->depth < LIMIT_STACK_DEPTH) {
        writer_note(writer, NOTE_OPEN_FRAME, (uint64_t[]){frame.name, frame.line, is_shed}, 2 + is_shed, NULL, 0);
        writer->frames[writer->depth] = frame;
    }
    writer->deepest = frame.identity;
    writer->depth++;
}
