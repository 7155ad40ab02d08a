#include "preload/nvtx/strings.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "preload/recorder.h"

enum {
    TREE_NODE_BYTES = 48
};

#define OVERFLOW_TEXT "(too many names)"

static const struct nvtx_string overflow = {
    .text = OVERFLOW_TEXT, .length = sizeof OVERFLOW_TEXT - 1, .domain = DOMAIN_NVTX_NAMED};

/* Nothing else is locked while this is held, apart from the allocator. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *strings, *domains;
static size_t bytes_used;
static uint32_t last_domain = DOMAIN_NVTX_NAMED;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void guard_forks(void)
{
    pthread_atfork(take_lock, release_lock, release_lock);
}

static int compare(const void *left, const void *right)
{
    const struct nvtx_string *a = left, *b = right;
    return a->length != b->length ? (a->length < b->length ? -1 : 1) : memcmp(a->text, b->text, a->length);
}

static const struct nvtx_string *find_or_add(void **tree, const struct nvtx_string *key)
{
    struct nvtx_string **found = tfind(key, tree, compare);
    if (found)
        return *found;

    size_t size = sizeof *key + key->length;
    struct nvtx_string *string = bytes_used + size <= LIMIT_NAME_TABLE_BYTES ? malloc(size) : NULL;
    if (!string)
        return NULL;
    *string = (struct nvtx_string){.text = memcpy(string + 1, key->text, key->length), .length = key->length};
    if (!tsearch(string, tree, compare)) {
        free(string);
        return NULL;
    }
    bytes_used += size + TREE_NODE_BYTES;
    if (tree == &domains) {
        string->domain = ++last_domain;
        string->is_nccl = key->length == 4 && memcmp(key->text, "NCCL", 4) == 0;
    }
    return string;
}

static const struct nvtx_string *intern(void **tree, const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    pthread_once(&once, guard_forks);

    /* One byte over the limit is kept, so that the writer sees the cut and counts it. */
    struct nvtx_string key = {.text = text ? text : ""};
    key.length = strnlen(key.text, LIMIT_NAME_BYTES + 1);
    take_lock();
    const struct nvtx_string *string = find_or_add(tree, &key);
    release_lock();

    if (!string && recorder_writer())
        recorder_count_loss(LOSS_NAME_TABLE_FULL, 1);
    errno = saved_errno;
    return string ? string : &overflow;
}

const struct nvtx_string *nvtx_string_register(const char *text)
{
    return intern(&strings, text);
}

const struct nvtx_string *nvtx_domain_register(const char *name)
{
    return intern(&domains, name);
}

/* The C library's converters follow the job's locale, which is often plain ASCII. */
size_t nvtx_encode_wide(const wchar_t *wide, char *utf8, size_t capacity)
{
    static const uint8_t lead_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t length = 0;
    for (; wide && *wide; wide++) {
        uint32_t code = (uint32_t)*wide <= 0x10ffff ? (uint32_t)*wide : 0xfffd;
        unsigned following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        if (length + following >= capacity)
            break;
        utf8[length++] = (char)(lead_bits[following] | code >> 6 * following);
        while (following--)
            utf8[length++] = (char)(0x80 | (code >> 6 * following & 0x3f));
    }
    return length;
}
