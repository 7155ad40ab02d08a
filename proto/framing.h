/* Messages on a stream: each follows its length, as 4 little-endian bytes. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <string.h>
#include <sys/types.h>

#include "proto/record.h"

enum {
    PROTOCOL_VERSION = 1,
    FRAMING_BYTES = 4
};

static inline size_t framed_size(const ProtobufCMessage *message)
{
    return FRAMING_BYTES + protobuf_c_message_get_packed_size(message);
}

/* `out` has room for framed_size(), which is returned. */
static inline size_t framing_write(uint8_t *out, const ProtobufCMessage *message)
{
    uint32_t length = (uint32_t)protobuf_c_message_pack(message, out + FRAMING_BYTES);
    memcpy(out, &length, FRAMING_BYTES);
    return FRAMING_BYTES + length;
}

/* The size, length included, of the message that `bytes` begins with: it may be more than is `available`. Returns -1
 * for a length past the limit. */
static inline ssize_t framing_peek(const uint8_t *bytes, size_t available)
{
    uint32_t length = 0;
    if (available >= FRAMING_BYTES)
        memcpy(&length, bytes, FRAMING_BYTES);
    return length > LIMIT_MESSAGE_BYTES ? -1 : (ssize_t)length + FRAMING_BYTES;
}
