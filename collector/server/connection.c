/* One socket: who may connect, and cutting the stream into messages. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "collector/server/run_clock.h"
#include "collector/server/server.h"
#include "proto/framing.h"
#include "proto/scratch.h"

enum {
    READ_BYTES = 256 << 10,
    MAX_PASSED_FDS = 8,
    UNPACKING_BYTES = 2 * LIMIT_MESSAGE_BYTES
};

struct server server;

struct connection *connection_open(int fd)
{
    struct ucred peer;
    bool is_admitted = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
                       (peer.uid == geteuid() || peer.uid == 0);
    if (!is_admitted || server.connection_count >= 2 * LIMIT_PROCESSES) {
        close(fd);
        return NULL;
    }
    struct connection *connection = allocate(1, sizeof *connection);
    *connection = (struct connection){.fd = fd, .passed_fd = -1, .peer = peer.pid, .opened_ns = run_clock_now()};
    DL_APPEND(server.connections, connection);
    server.connection_count++;
    return connection;
}

void connection_free(struct connection *connection)
{
    if (connection->client) {
        connection->client->connection = NULL;
        connection->client->disconnected_ns = run_clock_now();
    }
    if (connection->passed_fd >= 0)
        close(connection->passed_fd);
    close(connection->fd);
    ARRAY_FREE(&connection->inbox);
    DL_DELETE(server.connections, connection);
    server.connection_count--;
    free(connection);
}

/* Our messages are few and small. A client that does not read them goes without. */
void connection_send(struct connection *connection, const Pb__ToProcess *message)
{
    uint8_t bytes[2048];
    if (connection && framed_size(&message->base) <= sizeof bytes)
        send(connection->fd, bytes, framing_write(bytes, &message->base), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void connection_notify(struct connection *connection, const char *line)
{
    char notice[1000] = "";
    strncat(notice, line, sizeof notice - 1);
    Pb__ToProcess message = PB__TO_PROCESS__INIT;
    message.body_case = PB__TO_PROCESS__BODY_NOTICE;
    message.notice = notice;
    connection_send(connection, &message);
}

static ssize_t receive(struct connection *connection, uint8_t *bytes, size_t capacity)
{
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
    struct iovec space = {bytes, capacity};
    struct msghdr message = {
        .msg_iov = &space, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t received = recvmsg(connection->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0)
        return -errno;
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header)) {
        size_t count = header->cmsg_type == SCM_RIGHTS ? (header->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
        for (size_t i = 0; i < count; i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(header) + i * sizeof fd, sizeof fd);
            if (connection->passed_fd < 0 && !connection->client)
                connection->passed_fd = fd;
            else
                close(fd);
        }
    }
    return received;
}

/* Returns how many bytes were whole messages. */
static size_t take_messages(struct connection *connection, const uint8_t *bytes, size_t length)
{
    static uint8_t *unpacking;
    unpacking = unpacking ? unpacking : allocate(UNPACKING_BYTES, 1);
    size_t offset = 0;
    while (!connection->is_done) {
        ssize_t size = framing_peek(bytes + offset, length - offset);
        if (size >= 0 && (size_t)size > length - offset)
            break;
        struct scratch scratch = {unpacking, UNPACKING_BYTES};
        ProtobufCAllocator allocator = scratch_allocator(&scratch);
        Pb__ToCollector *message = size < 0 ? NULL
                                            : pb__to_collector__unpack(&allocator, (size_t)size - FRAMING_BYTES,
                                                                       bytes + offset + FRAMING_BYTES);
        connection->is_done = !client_take_message(connection, message);
        offset += size < 0 ? 0 : (size_t)size;
    }
    return offset;
}

bool connection_read(struct connection *connection)
{
    static uint8_t fresh[READ_BYTES];
    ssize_t received = connection->is_done ? 0 : receive(connection, fresh, sizeof fresh);
    if (received <= 0) {
        connection->is_done = received != -EAGAIN && received != -EINTR;
        return false;
    }

    /* Only the start of an unfinished message is kept from one read to the next. */
    const uint8_t *bytes = fresh;
    size_t length = (size_t)received, kept = connection->inbox.count;
    if (kept) {
        ARRAY_EXTEND(&connection->inbox, kept + length);
        memcpy(connection->inbox.items + kept, fresh, length);
        bytes = connection->inbox.items;
        length += kept;
    }
    size_t taken = take_messages(connection, bytes, length);
    ARRAY_EXTEND(&connection->inbox, length - taken);
    if (taken || !kept)
        memmove(connection->inbox.items, bytes + taken, length - taken);
    connection->inbox.count = length - taken;
    if (!connection->inbox.count && connection->inbox.capacity > 4 * READ_BYTES)
        ARRAY_FREE(&connection->inbox);
    return !connection->is_done;
}
