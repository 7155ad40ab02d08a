/* Events through a batch and its protobuf, from the builder and from a ring. */
#include <errno.h>
#include <stdlib.h>

#include "proto/batch.h"
#include "proto/framing.h"
#include "proto/os/count_of.h"
#include "tests/unit/unit.h"

enum {
    MAX_EVENTS = 40000,
    RING_BLOCKS = 16
};

struct event {
    uint64_t delta;
    uint32_t op, line;
    struct note note;
};

static struct batch_builder builder;
static struct event events[MAX_EVENTS];
static char letters[2 * LIMIT_NAME_BYTES];

static struct event random_event(struct random *random)
{
    struct event event = {.delta = random_number(random) >> 24};
    uint64_t choice = random_below(random, 10);
    if (choice < 4) {
        event.line = choice % 2 ? (uint32_t)random_below(random, LIMIT_LINE + 1) : 0;
        event.op = op_of_enter((uint32_t)(random_number(random) % (1 << NAME_ID_BITS)), event.line);
    } else if (choice < 6) {
        struct note *note = &event.note;
        note->type = NOTE_THREAD + random_below(random, NOTE_TYPE_COUNT - NOTE_THREAD);
        note->arg_count = (unsigned)random_below(random, LIMIT_RECORD_ARGS + 1);
        for (unsigned i = 0; i < note->arg_count; i++)
            note->args[i] = random_number(random);
        if (choice == 5) {
            note->text = letters + random_below(random, LIMIT_NAME_BYTES);
            note->text_length = random_below(random, 200) ? random_below(random, 40) : LIMIT_NAME_BYTES;
        }
        event.op = op_of_note(note->type, note->arg_count, note->text != NULL);
    }
    return event;
}

static struct random make_events(int seed)
{
    struct random random = random_from(seed);
    for (size_t i = 0; i < sizeof letters; i++)
        letters[i] = (char)random_below(&random, 256);
    for (size_t i = 0; i < MAX_EVENTS; i++)
        events[i] = random_event(&random);
    return random;
}

/* Returns the event's delta. */
static uint64_t expect_event(struct batch_reader *reader, const struct event *event)
{
    EXPECT(column_read(&reader->ops, &reader->malformed) == event->op);
    if (op_kind(event->op) == EVENT_ENTER_AT)
        EXPECT(column_read(&reader->args, &reader->malformed) == event->line);
    if (op_kind(event->op) == EVENT_NOTE) {
        struct note note;
        batch_read_note(reader, event->op, &note);
        EXPECT(note.type == event->note.type && memcmp(note.args, event->note.args, sizeof note.args) == 0);
        EXPECT(note.text_length == event->note.text_length);
        EXPECT(!event->note.text || memcmp(note.text, event->note.text, note.text_length) == 0);
    }
    return column_read(&reader->deltas, &reader->malformed);
}

static void expect_end(const struct batch_reader *reader)
{
    EXPECT(!reader->malformed && reader->ops.next == reader->ops.end && reader->deltas.next == reader->deltas.end);
    EXPECT(reader->args.next == reader->args.end && reader->texts.next == reader->texts.end);
}

static void fill_batch(void)
{
    batch_begin(&builder, 3);
    for (const struct event *event = events; !batch_is_full(&builder); event++) {
        const struct note *note = &event->note;
        if (op_kind(event->op) == EVENT_NOTE)
            batch_add_note(&builder, event->delta, note->type, note->args, note->arg_count, note->text,
                           note->text_length);
        else if (op_kind(event->op) == EVENT_EXIT)
            batch_add_exit(&builder, event->delta);
        else
            batch_add_enter(&builder, event->delta, op_name(event->op), event->line);
    }
}

START_TEST(a_full_batch_survives_the_wire)
{
    static uint8_t wire[2 * sizeof builder];
    make_events(_i);
    fill_batch();
    size_t size = framing_write(wire, &builder.batch.base);
    ck_assert_int_eq(framing_peek(wire, FRAMING_BYTES), size);
    Pb__Batch *batch = pb__batch__unpack(NULL, size - FRAMING_BYTES, wire + FRAMING_BYTES);
    ck_assert(batch && batch->ring == 3 && batch->count == builder.batch.count);

    struct batch_reader reader = batch_reader_of(batch);
    for (uint32_t i = 0; i < batch->count; i++)
        EXPECT(expect_event(&reader, &events[i]) == events[i].delta);
    expect_end(&reader);
    pb__batch__free_unpacked(batch, NULL);
}

START_TEST(a_short_column_is_noticed)
{
    struct random random = make_events(_i);
    fill_batch();
    ProtobufCBinaryData *columns[] = {&builder.batch.ops, &builder.batch.deltas, &builder.batch.args,
                                      &builder.batch.texts};
    columns[_i % 4]->len = random_below(&random, columns[_i % 4]->len);

    struct batch_reader reader = batch_reader_of(&builder.batch);
    for (uint32_t i = 0; i < builder.batch.count; i++) {
        uint32_t op = (uint32_t)column_read(&reader.ops, &reader.malformed);
        column_read(&reader.deltas, &reader.malformed);
        if (op_kind(op) == EVENT_ENTER_AT)
            column_read(&reader.args, &reader.malformed);
        if (op_kind(op) == EVENT_NOTE)
            batch_read_note(&reader, op, &(struct note){0});
    }
    ck_assert(reader.malformed);
}

START_TEST(a_length_past_the_limit_is_refused)
{
    ck_assert_int_eq(framing_peek((uint8_t *)&(uint32_t){LIMIT_MESSAGE_BYTES}, 4), LIMIT_MESSAGE_BYTES + 4);
    ck_assert_int_eq(framing_peek((uint8_t *)&(uint32_t){LIMIT_MESSAGE_BYTES + 1}, 4), -1);
    ck_assert_int_eq(framing_peek((uint8_t *)&(uint32_t){UINT32_MAX}, 3), FRAMING_BYTES);
}

/* One ring whose blocks lie in reverse order, and whose slots wrap around on the way. */
static struct shared_memory new_ring(uint64_t *first_word)
{
    struct shared_memory memory = {.max_rings = 1, .max_blocks = RING_BLOCKS};
    shared_memory_place(&memory, calloc(1, shared_memory_size(&memory)));
    uint64_t first_page = 5 * RING_SLOTS - RING_BLOCKS / 2;
    for (unsigned i = 0; i < RING_BLOCKS; i++)
        memory.rings->blocks[(first_page + i) % RING_SLOTS] = RING_BLOCKS - 1 - i;
    *first_word = first_page * BLOCK_WORDS;
    return memory;
}

static uint64_t *word_at(const struct shared_memory *memory, uint64_t position)
{
    return &memory->blocks[memory->rings->blocks[position / BLOCK_WORDS % RING_SLOTS] * BLOCK_WORDS +
                           position % BLOCK_WORDS];
}

/* Lays an event out as ring.h says, and returns the new head. */
static uint64_t write_event(const struct shared_memory *memory, uint64_t head, const struct event *event, uint64_t tick)
{
    const struct note *note = &event->note;
    size_t words = note_words(note->arg_count, note->text_length);
    if (head % BLOCK_WORDS + words + 2 > BLOCK_WORDS) {
        *word_at(memory, head) = word_pack(op_of_note(NOTE_PAD, 0, false), 0, 0);
        head += BLOCK_WORDS - head % BLOCK_WORDS;
    }
    bool restarts_time = event->delta > WORD_MAX_DELTA;
    if (restarts_time) {
        *word_at(memory, head++) = word_pack(op_of_note(NOTE_TIME, 1, false), 0, 0);
        *word_at(memory, head++) = tick;
    }
    uint64_t *out = word_at(memory, head);
    *out = word_pack(event->op, event->line + (uint32_t)note->text_length, restarts_time ? 0 : event->delta);
    memcpy(out + 1, note->args, note->arg_count * sizeof *out);
    if (note->text)
        memcpy(out + 1 + note->arg_count, note->text, note->text_length);
    return head + words;
}

START_TEST(a_ring_gives_its_events_and_their_times_however_it_is_drained)
{
    struct random random = make_events(_i);
    struct ring_cursor cursor = {0};
    struct shared_memory memory = new_ring(&cursor.word);
    uint64_t head = cursor.word, end = head + (RING_BLOCKS - 2) * BLOCK_WORDS, written_tick = 0, read_tick = 0;
    size_t written = 0, read = 0;
    while (head < end) {
        for (uint64_t burst = random_below(&random, 1 << random_below(&random, 14)); burst-- && head < end; written++)
            head = write_event(&memory, head, &events[written], written_tick += events[written].delta);
        while (cursor.word < head) {
            EXPECT(batch_from_ring(&builder, &memory, 0, &cursor, head) == 0);
            struct batch_reader reader = batch_reader_of(&builder.batch);
            uint64_t tick = builder.batch.start_tick;
            for (uint32_t i = 0; i < builder.batch.count; i++, read++) {
                tick += expect_event(&reader, &events[read]);
                read_tick += events[read].delta;
                EXPECT(tick == read_tick);
            }
            expect_end(&reader);
        }
    }
    ck_assert_uint_eq(read, written);
    free(memory.header);
}

START_TEST(a_ring_can_be_drained_up_to_any_tick)
{
    struct random random = make_events(_i);
    struct ring_cursor cursor = {0};
    struct shared_memory memory = new_ring(&cursor.word);
    uint64_t head = cursor.word, end = head + (RING_BLOCKS - 2) * BLOCK_WORDS, tick = 0;
    size_t written = 0, read = 0;
    for (; head < end; written++)
        head = write_event(&memory, head, &events[written], tick += events[written].delta);
    tick = 0;
    for (size_t due = 0; due < written;) {
        for (uint64_t count = 1 + random_below(&random, 500); due < written && (count || !events[due].delta); due++) {
            tick += events[due].delta;
            count -= count > 0;
        }
        for (uint64_t until = ring_position_after(&memory, 0, cursor, head, tick); cursor.word < until;) {
            EXPECT(batch_from_ring(&builder, &memory, 0, &cursor, until) == 0);
            read += builder.batch.count;
        }
        EXPECT(read == due);
    }
    free(memory.header);
}

START_TEST(the_last_waking_up_to_a_tick_is_found)
{
    static const uint32_t deltas[] = {10, SHORTEST_SLEEP_TICKS, 10, SHORTEST_SLEEP_TICKS - 1, 2 * SHORTEST_SLEEP_TICKS,
                                      10};
    struct ring_cursor cursor = {0};
    struct shared_memory memory = new_ring(&cursor.word);
    uint64_t head = cursor.word, ticks[COUNT_OF(deltas)], tick = 0;
    for (size_t i = 0; i < COUNT_OF(deltas); i++)
        head = write_event(&memory, head, &(struct event){.delta = deltas[i]}, ticks[i] = tick += deltas[i]);
    ck_assert_uint_eq(ring_last_waking(&memory, 0, cursor, head, ticks[1] - 1), 0);
    ck_assert_uint_eq(ring_last_waking(&memory, 0, cursor, head, ticks[4] - 1), ticks[1]);
    ck_assert_uint_eq(ring_last_waking(&memory, 0, cursor, head, ticks[5]), ticks[4]);
    free(memory.header);
}

START_TEST(a_ring_that_lies_about_its_bounds_is_refused)
{
    uint64_t first;
    struct shared_memory memory = new_ring(&first);
    struct ring_cursor cursor = {.word = first};
    ck_assert_int_eq(batch_from_ring(&builder, &memory, 1, &cursor, first + 1), -EBADMSG);
    ck_assert_int_eq(batch_from_ring(&builder, &memory, 0, &cursor, first - 1), -EBADMSG);
    ck_assert_int_eq(batch_from_ring(&builder, &memory, 0, &cursor, UINT64_MAX), -EBADMSG);

    *word_at(&memory, first + 2) = word_pack(op_of_note(NOTE_MARK, 0, true), 100, 0);
    ck_assert_int_eq(batch_from_ring(&builder, &memory, 0, &cursor, first + 4), -EBADMSG);
    ck_assert_uint_eq(builder.batch.count, 2);

    memory.rings->blocks[first / BLOCK_WORDS % RING_SLOTS] = RING_BLOCKS;
    ck_assert_int_eq(batch_from_ring(&builder, &memory, 0, &cursor, first + 100), -EBADMSG);
    free(memory.header);
}

TEST_GROUP(codec)
{
    tcase_add_loop_test(tests, a_full_batch_survives_the_wire, 0, 10);
    tcase_add_loop_test(tests, a_short_column_is_noticed, 0, 8);
    tcase_add_loop_test(tests, a_ring_can_be_drained_up_to_any_tick, 0, 5);
    tcase_add_test(tests, the_last_waking_up_to_a_tick_is_found);
    tcase_add_test(tests, a_length_past_the_limit_is_refused);
    tcase_add_loop_test(tests, a_ring_gives_its_events_and_their_times_however_it_is_drained, 0, 20);
    tcase_add_test(tests, a_ring_that_lies_about_its_bounds_is_refused);
}
