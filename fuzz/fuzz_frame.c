/* Reads the control plane's frames from a socket, as they may come from a stranger or a rank. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "comm/world/channel.h"
#include "comm/world/sockets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What is read must come out the same when it is sent on. */
static void check_echo(const frame *f) {
    channel there = NO_CHANNEL;
    channel back = NO_CHANNEL;
    back.trusted = true;
    frame again;
    if (f->size < 4096 && socket_pair(&there.socket, &back.socket) == TRGA_OK) {
        channel_send(&there, f);
        if (!channel_await(&again, &back, 5) || again.kind != f->kind ||
            again.number != f->number || strcmp(again.text, f->text) != 0 ||
            again.size != f->size || memcmp(again.data, f->data, f->size) != 0) {
            abort();
        }
    }
    channel_close(&there);
    channel_close(&back);
}

/* The first byte chooses the trust, and the size of the pieces in which the rest arrives. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    channel c = NO_CHANNEL;
    int sender = -1;
    if (size == 0 || socket_pair(&c.socket, &sender) != TRGA_OK) {
        return 0;
    }
    c.trusted = data[0] & 1;
    size_t piece = 1 + (size_t)data[0] / 2;
    for (size_t at = 1; at < size && !c.ended; at += piece) {
        (void)send(sender, data + at, size - at < piece ? size - at : piece, MSG_NOSIGNAL);
        channel_serve(&c);
        for (frame f; channel_take(&f, &c);) {
            check_echo(&f);
        }
    }
    channel_close(&c);
    socket_close(&sender);
    return 0;
}
