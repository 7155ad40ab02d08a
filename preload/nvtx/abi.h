/* The part of NVTX's binary interface that libprof uses. A test holds it to NVIDIA's headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    EXPORT_TABLE_CALLBACKS = 1,
    MODULE_CORE = 1,
    MODULE_CORE2 = 5
};

enum core_slot {
    SLOT_MARK_EX = 1,
    SLOT_MARK_A,
    SLOT_MARK_W,
    SLOT_START_EX,
    SLOT_START_A,
    SLOT_START_W,
    SLOT_END,
    SLOT_PUSH_EX,
    SLOT_PUSH_A,
    SLOT_PUSH_W,
    SLOT_POP,
    CORE_SLOTS,
};

enum core2_slot {
    SLOT_DOMAIN_MARK = 1,
    SLOT_DOMAIN_START,
    SLOT_DOMAIN_END,
    SLOT_DOMAIN_PUSH,
    SLOT_DOMAIN_POP,
    SLOT_REGISTER_A = 10,
    SLOT_REGISTER_W,
    SLOT_CREATE_A,
    SLOT_CREATE_W,
    CORE2_SLOTS,
};

enum message_type {
    MESSAGE_NONE,
    MESSAGE_NARROW,
    MESSAGE_WIDE,
    MESSAGE_REGISTERED
};

enum {
    DEPTH_NO_OPEN_RANGE = -1,
    DEPTH_NOT_TRACKED = -2
};

#define PAYLOAD_TYPE_ENTRIES UINT32_C(0xDFBD0009)

typedef void (*nvtx_function)(void);

struct nvtx_callback_exports {
    size_t size;
    int (*get_function_table)(int module, nvtx_function ***table, unsigned *size);
};

struct nvtx_payload_entry {
    uint64_t schema;
    size_t size;
    const void *data;
};

struct nvtx_attributes {
    uint16_t version;
    uint16_t size;
    uint32_t category;
    uint32_t color_type;
    uint32_t color;
    uint32_t payload_type;
    int32_t entry_count; /* this and `entries` only with PAYLOAD_TYPE_ENTRIES */
    const struct nvtx_payload_entry *entries;
    uint32_t message_type;
    const void *message;
};
