/* Writing and reading the columns of a pb.Batch. */
#pragma once

#include <stdbool.h>

#include "proto/events.pb-c.h"
#include "proto/ring.h"

enum {
    BATCH_WORDS = 4 * BLOCK_WORDS, /* a batch is full once its events would take this many words of a ring */
    BATCH_MAX_WORDS = BATCH_WORDS + BLOCK_WORDS,
    VARINT_MAX_BYTES = 10,
    TICK_NS_Q24_ONE = 1 << 24,
};

struct batch_builder {
    Pb__Batch batch;
    size_t words;
    uint8_t ops[BATCH_MAX_WORDS * 4];
    uint8_t deltas[BATCH_MAX_WORDS * VARINT_MAX_BYTES];
    uint8_t args[BATCH_MAX_WORDS * VARINT_MAX_BYTES];
    uint8_t texts[BATCH_MAX_WORDS * 8];
};

/* Starts an empty `builder->batch`. The caller sets its time. */
void batch_begin(struct batch_builder *builder, uint32_t ring);

/* One more event fits as long as this is false. */
static inline bool batch_is_full(const struct batch_builder *builder)
{
    return builder->words >= BATCH_WORDS;
}

void batch_add_enter(struct batch_builder *builder, uint64_t delta, uint32_t name, uint32_t line);
void batch_add_exit(struct batch_builder *builder, uint64_t delta);

/* `text` may be NULL. It is at most LIMIT_NAME_BYTES long. */
void batch_add_note(struct batch_builder *builder, uint64_t delta, enum note_type type, const uint64_t *args,
                    unsigned arg_count, const void *text, size_t text_length);

struct ring_cursor {
    uint64_t word;
    uint64_t tick;
};

/* Builds a batch of what lies between the cursor and `head`, or of as much as fits, and moves the cursor past it. The
 * memory may hold anything, and change meanwhile. Returns 0, or -EBADMSG with the batch holding what was sound. */
int batch_from_ring(struct batch_builder *builder, const struct shared_memory *memory, uint32_t ring,
                    struct ring_cursor *cursor, uint64_t head);

/* The position of the first record after the cursor that is later than `tick`, or else `head`. */
uint64_t ring_position_after(const struct shared_memory *memory, uint32_t ring, struct ring_cursor cursor,
                             uint64_t head, uint64_t tick);

enum {
    SHORTEST_SLEEP_TICKS = 25000 /* 0.2 to 0.4 ms */
};

/* The tick of the last record up to `tick` that ends a silence of that length, or else 0. */
uint64_t ring_last_waking(const struct shared_memory *memory, uint32_t ring, struct ring_cursor cursor, uint64_t head,
                          uint64_t tick);

struct column {
    const uint8_t *next, *end;
};

struct batch_reader {
    struct column ops, deltas, args, texts;
    bool malformed; /* a column ran out; whatever was read since is 0 */
};

struct note {
    enum note_type type;
    unsigned arg_count;
    uint64_t args[LIMIT_RECORD_ARGS];
    const char *text; /* never NULL; not terminated */
    size_t text_length;
};

static inline struct column column_of(ProtobufCBinaryData bytes)
{
    return (struct column){bytes.data, bytes.len ? bytes.data + bytes.len : bytes.data};
}

static inline struct batch_reader batch_reader_of(const Pb__Batch *batch)
{
    return (struct batch_reader){column_of(batch->ops), column_of(batch->deltas), column_of(batch->args),
                                 column_of(batch->texts), false};
}

static inline uint64_t column_read(struct column *column, bool *malformed)
{
    if (__builtin_expect(column->next != column->end && *column->next < 0x80, 1))
        return *column->next++;
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && column->next != column->end; shift += 7) {
        uint8_t byte = *column->next++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    *malformed = true;
    return 0;
}

/* Reads the rest of the note that `op` begins. */
static inline void batch_read_note(struct batch_reader *reader, uint32_t op, struct note *note)
{
    *note = (struct note){.type = op_note_type(op), .arg_count = op_arg_count(op), .text = ""};
    for (unsigned i = 0; i < note->arg_count; i++)
        note->args[i] = column_read(&reader->args, &reader->malformed);
    uint64_t length = op_has_text(op) ? column_read(&reader->args, &reader->malformed) : 0;
    if (length > LIMIT_NAME_BYTES || length > (size_t)(reader->texts.end - reader->texts.next)) {
        reader->malformed = true;
    } else if (length) {
        note->text = (const char *)reader->texts.next;
        note->text_length = length;
        reader->texts.next += length;
    }
}
