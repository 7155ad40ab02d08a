/* What the text of an exception says has run out. */
#pragma once

#include <stddef.h>

enum shortage {
    SHORTAGE_NONE,
    SHORTAGE_HOST_MEMORY,
    SHORTAGE_DEVICE_MEMORY,
    SHORTAGE_DESCRIPTORS,
};

enum shortage shortage_in(const char *text, size_t length);
