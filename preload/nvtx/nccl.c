#include "preload/nvtx/nccl.h"

#include <string.h>

#define FIRST_SCHEMA UINT64_C(0x1000000)

/* From NCCL 2.25 a payload starts with the communicator's hash, then the bytes. Before that it starts with the bytes,
 * under the same schema id, and only its size tells which it is. */
static const struct schema {
    const char *operation;
    size_t size_with_hash;
} schemas[] = {
    [4] = {"all_gather", 16}, [5] = {"all_reduce", 24}, [6] = {"broadcast", 24}, [7] = {"reduce_scatter", 24},
    [8] = {"reduce", 24},     [9] = {"send", 24},       [10] = {"recv", 24},     [16] = {"all_to_all", 16},
};

static void record_entry(struct writer *writer, const struct nvtx_payload_entry *entry)
{
    uint64_t index = entry->schema - FIRST_SCHEMA;
    if (index >= sizeof schemas / sizeof *schemas || !schemas[index].operation)
        return;
    if (!entry->data || entry->size < sizeof(uint64_t) || entry->size == SIZE_MAX)
        return;

    const struct schema *schema = &schemas[index];
    uint64_t hash_and_bytes[2] = {0};
    if (entry->size >= schema->size_with_hash)
        memcpy(hash_and_bytes, entry->data, sizeof hash_and_bytes);
    else
        memcpy(&hash_and_bytes[1], entry->data, sizeof(uint64_t));
    writer_note(writer, NOTE_NCCL, hash_and_bytes, 2, schema->operation, strlen(schema->operation));
}

void nccl_record_payload(struct writer *writer, const struct nvtx_attributes *attributes)
{
    if (attributes->payload_type != PAYLOAD_TYPE_ENTRIES || !attributes->entries)
        return;
    for (int32_t i = 0; i < attributes->entry_count; i++)
        record_entry(writer, &attributes->entries[i]);
}
