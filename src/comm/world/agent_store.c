/* The store's protocol, since PyTorch 2.2: a byte for the request, then strings after their 64-bit
 * lengths, all in the host's byte order. */
#include "comm/world/agent_store.h"

#include <string.h>
#include <sys/socket.h>

#include "comm/world/sockets.h"

enum { STORE_VALIDATE = 0, STORE_SET = 1, STORE_ADD = 4 };

static const uint32_t store_magic = 0x3C85F7CE;
static const char key[] = "/triga/port";

typedef struct request {
    uint8_t bytes[128];
    size_t size;
} request;

static void add(request *r, const void *bytes, size_t size) {
    memcpy(r->bytes + r->size, bytes, size);
    r->size += size;
}

static void add_string(request *r, const char *text) {
    add(r, &(uint64_t){strlen(text)}, sizeof(uint64_t));
    add(r, text, strlen(text));
}

static bool receive(int socket, void *bytes, size_t size, double seconds) {
    stopwatch watch = {0};
    size_t done = 0;
    while (done < size && watch.seconds < seconds) {
        if (sockets_poll(&(struct pollfd){socket, POLLIN, 0}, 1, seconds - watch.seconds, &watch)) {
            ssize_t got = recv(socket, (char *)bytes + done, size - done, 0);
            if (got <= 0) {
                return false;
            }
            done += (size_t)got;
        }
    }
    return done == size;
}

/* Adding 0 reads a number, and unlike a plain read is answered when the key is missing. */
static trga_status consult(int *port, const invitation *i, const char *new_value, double seconds) {
    request r = {.size = 0};
    add(&r, &(uint8_t){STORE_VALIDATE}, 1);
    add(&r, &store_magic, sizeof store_magic);
    if (new_value != NULL) {
        add(&r, &(uint8_t){STORE_SET}, 1);
        add_string(&r, key);
        add_string(&r, new_value);
    }
    add(&r, &(uint8_t){STORE_ADD}, 1);
    add_string(&r, key);
    add(&r, &(int64_t){0}, sizeof(int64_t));

    int socket = -1;
    int64_t value = 0;
    TRY(socket_connect(&socket, i->host, i->port, seconds));
    bool answered = send(socket, r.bytes, r.size, MSG_NOSIGNAL) == (ssize_t)r.size &&
                    receive(socket, &value, sizeof value, seconds);
    socket_close(&socket);
    if (!answered || value < 0 || value > UINT16_MAX) {
        return FAIL(
            TRGA_ERROR_IO,
            "torchrun's store at port %d of %s does not answer; it takes PyTorch 2.2 or later",
            i->port, i->host);
    }
    *port = (int)value;
    return TRGA_OK;
}

trga_status agent_store_publish(const invitation *i, int port, double seconds) {
    short_text value = {""};
    text_append(value.chars, sizeof value.chars, "%d", port);
    return consult(&port, i, value.chars, seconds);
}

trga_status agent_store_look_up(int *port, const invitation *i, double seconds) {
    TRY(consult(port, i, NULL, seconds));
    return *port > 0 ? TRGA_OK : FAIL(TRGA_ERROR_IO, "torchrun's store does not have its port");
}
