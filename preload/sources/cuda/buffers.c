#include "preload/sources/cuda/buffers.h"

#include <errno.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

#include "preload/sources/cuda/activity.h"
#include "proto/arch/clock.h"

/* A kernel that never ends holds back its whole buffer, so buffers are small. CUPTI zeroes each one itself, which takes
 * some nanoseconds a record; promising zeroed memory would change a setting that outlasts libprof's use of CUPTI. */
enum {
    BUFFER_BYTES = 256 << 10,
    BUDGET_BUFFERS = 256,
    MAX_SPARE_BUFFERS = 16,
    SMALL_BUFFER_BYTES = 16 << 10,
    RESERVE_BUFFERS = 16,
};

struct buffer {
    struct buffer *next;
    size_t size;
    uint64_t lent_ns;
    bool is_reserve;
    bool is_written_off;
    alignas(16) uint8_t records[];
};

/* Nothing else is locked while this is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *lent, *spares, *free_reserves;
static unsigned spare_count, reserves_made;
static _Atomic unsigned lent_count;

/* When the oldest buffer was lent that has come back on another thread since the flushing thread last asked. */
static uint64_t returned_elsewhere_lent_ns = UINT64_MAX;
static _Thread_local bool is_flushing_thread __attribute__((tls_model("initial-exec")));

/* Refusing a buffer can crash CUPTI, so these stand by for when the heap is full. */
static alignas(16) uint8_t reserve[RESERVE_BUFFERS][sizeof(struct buffer) + SMALL_BUFFER_BYTES];

static void push(struct buffer **list, struct buffer *buffer)
{
    buffer->next = *list;
    *list = buffer;
}

static struct buffer *pop(struct buffer **list)
{
    struct buffer *buffer = *list;
    if (buffer)
        *list = buffer->next;
    return buffer;
}

static struct buffer *take_spare(void)
{
    pthread_mutex_lock(&lock);
    struct buffer *buffer = pop(&spares);
    spare_count -= buffer != NULL;
    pthread_mutex_unlock(&lock);
    return buffer;
}

static struct buffer *allocate(size_t size)
{
    struct buffer *buffer = malloc(sizeof *buffer + size);
    if (buffer)
        *buffer = (struct buffer){.size = size};
    return buffer;
}

static struct buffer *take_reserve(void)
{
    pthread_mutex_lock(&lock);
    struct buffer *buffer = pop(&free_reserves);
    if (!buffer && reserves_made < RESERVE_BUFFERS) {
        buffer = (struct buffer *)reserve[reserves_made++];
        *buffer = (struct buffer){.size = SMALL_BUFFER_BYTES, .is_reserve = true};
    }
    pthread_mutex_unlock(&lock);
    return buffer;
}

void buffers_lend(uint8_t **buffer, size_t *size, size_t *max_records)
{
    int saved_errno = errno;
    struct buffer *taken = take_spare();
    if (!taken)
        taken = allocate(buffers_are_over_budget() ? SMALL_BUFFER_BYTES : BUFFER_BYTES);
    if (!taken)
        taken = take_reserve();
    *buffer = taken ? taken->records : NULL;
    *size = taken ? taken->size : 0;
    *max_records = 0; /* as many as fit */
    if (taken) {
        pthread_mutex_lock(&lock);
        taken->is_written_off = false;
        taken->lent_ns = monotonic_ns();
        push(&lent, taken);
        lent_count++;
        pthread_mutex_unlock(&lock);
    }
    errno = saved_errno;
}

static struct buffer **link_to_lent(const uint8_t *records)
{
    struct buffer **link = &lent;
    while (*link && (*link)->records != records)
        link = &(*link)->next;
    return link;
}

static struct buffer *find_lent(const uint8_t *records)
{
    pthread_mutex_lock(&lock);
    struct buffer *buffer = *link_to_lent(records);
    pthread_mutex_unlock(&lock);
    return buffer;
}

static void recycle(struct buffer *buffer)
{
    pthread_mutex_lock(&lock);
    pop(link_to_lent(buffer->records));
    lent_count -= !buffer->is_written_off;
    if (!is_flushing_thread && !buffer->is_written_off && buffer->lent_ns < returned_elsewhere_lent_ns)
        returned_elsewhere_lent_ns = buffer->lent_ns;
    bool is_kept = buffer->is_reserve || (buffer->size == BUFFER_BYTES && spare_count < MAX_SPARE_BUFFERS);
    if (is_kept) {
        spare_count += !buffer->is_reserve;
        push(buffer->is_reserve ? &free_reserves : &spares, buffer);
    }
    pthread_mutex_unlock(&lock);
    if (!is_kept)
        free(buffer);
}

void buffers_take_back(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    struct buffer *own = find_lent(buffer);
    if (!own) /* another tool's, from before libprof's callbacks replaced its own */
        return;
    int saved_errno = errno;
    activity_decode(buffer, used < own->size ? used : own->size);
    recycle(own);
    errno = saved_errno;
}

bool buffers_are_out(void)
{
    return lent_count > 0;
}

bool buffers_are_over_budget(void)
{
    return lent_count >= BUDGET_BUFFERS;
}

void buffers_expect_flush(void)
{
    is_flushing_thread = true;
}

uint64_t buffers_held_since(void)
{
    pthread_mutex_lock(&lock);
    uint64_t since_ns = returned_elsewhere_lent_ns;
    returned_elsewhere_lent_ns = UINT64_MAX;
    for (const struct buffer *buffer = lent; buffer; buffer = buffer->next)
        if (!buffer->is_written_off && buffer->lent_ns < since_ns)
            since_ns = buffer->lent_ns;
    pthread_mutex_unlock(&lock);
    return since_ns;
}

void buffers_forget_returned(void)
{
    pthread_mutex_lock(&lock);
    returned_elsewhere_lent_ns = UINT64_MAX;
    pthread_mutex_unlock(&lock);
}

void buffers_write_off(void)
{
    pthread_mutex_lock(&lock);
    for (struct buffer *buffer = lent; buffer; buffer = buffer->next) {
        lent_count -= !buffer->is_written_off;
        buffer->is_written_off = true;
    }
    pthread_mutex_unlock(&lock);
}
