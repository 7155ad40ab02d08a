#include "preload/transport/drain.h"

#include <errno.h>

#include "preload/recorder/identity.h"
#include "preload/recorder/memory.h"
#include "preload/recorder/threads.h"
#include "preload/transport/link.h"
#include "proto/fields.h"
#include "proto/framing.h"

enum {
    NAME_BYTES_PER_MESSAGE = 256 << 10,
    HEAD_READING_TRIES = 4,
};

_Atomic uint64_t drain_progress;

static struct batch_builder builder;
static uint32_t name_bytes_sent;
static uint64_t sent_until_tick;

/* The batch in the outbox. Its words stay in the ring until it has gone whole, so that the collector can still rescue
 * them if we die half way. */
static struct {
    bool exists;
    uint32_t ring, records;
    struct ring_cursor end;
} unsent;

struct ring_cursor drain_cursor(uint32_t ring)
{
    return (struct ring_cursor){shared.rings[ring].tail, shared.rings[ring].tail_tick};
}

static void release_sent_words(void)
{
    struct ring *ring = &shared.rings[unsent.ring];
    for (uint64_t page = ring->tail / BLOCK_WORDS; page < unsent.end.word / BLOCK_WORDS; page++)
        block_give_back(ring->blocks[page % RING_SLOTS]);
    ring->tail_tick = unsent.end.tick;
    ring->tail = unsent.end.word;
    link_count_records(unsent.records);
    drain_progress++;
    unsent.exists = false;
}

static int flush(int timeout_ms)
{
    int error = link_flush(timeout_ms);
    if (!error && unsent.exists)
        release_sent_words();
    return error;
}

int drain_names(int timeout_ms)
{
    uint32_t end = atomic_load_explicit(&shared.header->name_bytes, memory_order_acquire);
    int error = 0;
    while (!error && name_bytes_sent < end) {
        uint32_t length =
            end - name_bytes_sent < NAME_BYTES_PER_MESSAGE ? end - name_bytes_sent : NAME_BYTES_PER_MESSAGE;
        Pb__Names names = PB__NAMES__INIT;
        PB_SET(&names, offset, name_bytes_sent);
        PB_SET(&names, table, pb_bytes(shared.names + name_bytes_sent, length));
        Pb__ToCollector message = PB__TO_COLLECTOR__INIT;
        message.body_case = PB__TO_COLLECTOR__BODY_NAMES;
        message.names = &names;
        link_queue(&message);
        name_bytes_sent += length;
        error = flush(timeout_ms);
    }
    return error;
}

static bool queue_batch(void)
{
    Pb__ToCollector message = PB__TO_COLLECTOR__INIT;
    message.body_case = PB__TO_COLLECTOR__BODY_BATCH;
    message.batch = &builder.batch;
    return link_queue(&message);
}

static int send_ring(uint32_t ring, uint64_t head, int timeout_ms)
{
    int batches = 0;
    for (struct ring_cursor cursor = drain_cursor(ring); cursor.word < head; batches++) {
        /* Only a stray write by the job can spoil our own ring. */
        if (batch_from_ring(&builder, &shared, ring, &cursor, head) != 0)
            return -EBADMSG;
        queue_batch();
        unsent.exists = true;
        unsent.ring = ring;
        unsent.records = builder.batch.count;
        unsent.end = cursor;
        int error = flush(timeout_ms);
        if (error)
            return error;
    }
    return batches;
}

static uint64_t heads[LIMIT_THREADS];
static bool goes_last[LIMIT_THREADS];

/* Whatever a record refers to was written before it. So the heads are read in the reverse of the order of sending:
 * rings that refer to others, then the other rings, then the names. Returns the number of rings. */
static uint32_t read_heads(void)
{
    uint32_t early_count = shared.header->ring_count;
    for (uint32_t ring = 0; ring < early_count; ring++)
        heads[ring] = shared.rings[ring].head;
    uint32_t count = shared.header->ring_count;
    for (uint32_t ring = 0; ring < count; ring++) {
        uint64_t head = shared.rings[ring].head;
        goes_last[ring] = threads_writer(ring)->refers_to_others;
        heads[ring] = !goes_last[ring] ? head : ring < early_count ? heads[ring] : 0;
    }
    return count;
}

/* A hand-over in the middle of reading could show one thread after it, and the other before. */
static uint32_t read_heads_between_handovers(void)
{
    for (int tries = 1;; tries++) {
        uint32_t handovers = shared.header->handover_count, count = read_heads();
        if (handovers == shared.header->handover_count || tries == HEAD_READING_TRIES)
            return count;
    }
}

static bool several_have_news(uint32_t count)
{
    uint32_t with_news = 0;
    for (uint32_t ring = 0; ring < count; ring++)
        with_news += shared.rings[ring].tail < heads[ring];
    return with_news > 1;
}

static int send_rings_until(uint32_t count, uint64_t tick, int timeout_ms)
{
    int result = 0;
    for (int last = 0; last <= 1; last++) {
        for (uint32_t ring = 0; ring < count && result >= 0; ring++) {
            if (goes_last[ring] != last || shared.rings[ring].tail >= heads[ring])
                continue;
            int batches =
                send_ring(ring, ring_position_after(&shared, ring, drain_cursor(ring), heads[ring], tick), timeout_ms);
            result = batches < 0 ? batches : result + batches;
        }
    }
    return result;
}

/* A thread that takes its work back may wake in frames above the one that marks the hand-over. What the others did
 * while it slept has to come before its return from those, or it would seem to have spent that time itself. */
static int send_rings_until_handover(uint32_t count, uint64_t tick, int timeout_ms)
{
    uint64_t latest = 0;
    for (uint32_t ring = 0; ring < count && tick != UINT64_MAX; ring++) {
        uint64_t waking = ring_last_waking(&shared, ring, drain_cursor(ring), heads[ring], tick);
        latest = waking > latest && !goes_last[ring] ? waking : latest;
    }
    int earlier = latest ? send_rings_until(count, latest - 1, timeout_ms) : 0;
    int later = earlier < 0 ? earlier : send_rings_until(count, tick, timeout_ms);
    return later < 0 ? later : earlier + later;
}

int drain_rings(int timeout_ms)
{
    static uint64_t handovers[HANDOVERS + 1];
    uint64_t began_tick = clock_tick(identity.uses_tsc);
    uint32_t count = read_heads_between_handovers();
    int result = flush(timeout_ms);
    if (result == 0)
        result = drain_names(timeout_ms);

    shared_memory_list_handovers(&shared, several_have_news(count) ? sent_until_tick : UINT64_MAX, handovers);
    for (const uint64_t *tick = handovers; result >= 0; tick++) {
        int batches = send_rings_until_handover(count, *tick, timeout_ms);
        result = batches < 0 ? batches : result + batches;
        if (*tick == UINT64_MAX)
            break;
    }
    if (result >= 0)
        sent_until_tick = began_tick;
    return result;
}

void drain_queue_observation(uint32_t ring, uint64_t tick, enum note_type type, const uint64_t *args, unsigned count)
{
    batch_begin(&builder, ring);
    PB_SET(&builder.batch, start_tick, tick);
    batch_add_note(&builder, 0, type, args, count, NULL, 0);
    link_count_records(queue_batch());
}

void drain_restart(void)
{
    name_bytes_sent = 0;
    unsent.exists = false;
    threads_restate();
}

void drain_forget(void)
{
    name_bytes_sent = 0;
    unsent.exists = false;
}

void drain_discard(void)
{
    for (unsent.ring = 0; unsent.ring < shared.header->ring_count; unsent.ring++) {
        unsent.end = (struct ring_cursor){.word = shared.rings[unsent.ring].head};
        unsent.records = 0;
        release_sent_words();
    }
}
