/* The domains and registered strings that the job holds handles to. They are never freed, and stay good in a fork
 * child. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct nvtx_string {
    const char *text;
    size_t length;
    uint32_t domain; /* for a domain's name, its id */
    bool is_nccl;
};

/* Equal texts give the same handle. Past the limit on names, every new text gets one shared handle, and is counted. */
const struct nvtx_string *nvtx_string_register(const char *text);
const struct nvtx_string *nvtx_domain_register(const char *name);

/* Writes at most `capacity` bytes of UTF-8, whole characters only and with no terminator. Returns how many. */
size_t nvtx_encode_wide(const wchar_t *wide, char *utf8, size_t capacity);
