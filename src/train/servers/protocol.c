#include "train/servers/protocol.h"

#include "comm/threads.h"
#include "runtime/company.h"
#include "runtime/devices.h"

trga_status link_open(link_end *end) {
    const device *host = NULL;
    TRY(device_find(&host, "cpu"));
    return host->backend->stream_create(&end->stream, host, 1, true);
}

void link_close(link_end *end) {
    if (end->communicator != NULL && end->communicator->transport->disconnect != NULL) {
        end->communicator->transport->disconnect(end->communicator);
    }
    if (end->stream != NULL) {
        stream_backend(end->stream)->stream_destroy(end->stream);
    }
}

static trga_status start(link_end *end, collective what) {
    communicator *c = end->communicator;
    what.from = what.to;
    what.row_elements = 1;
    what.peer = 1 - c->rank;
    return c->transport->start(&end->last, c, end->stream, &what);
}

trga_status link_send(link_end *end, const void *data, size_t bytes) {
    return start(end, (collective){COLLECTIVE_SEND, .to = (void *)data, .dtype = TRGA_U8,
                                   .rows = (int64_t)bytes});
}

trga_status link_receive(link_end *end, void *data, size_t bytes) {
    return start(end, (collective){COLLECTIVE_RECEIVE, .to = data, .dtype = TRGA_U8,
                                   .rows = (int64_t)bytes});
}

trga_status link_pass_gradient(link_end *end, collective_kind kind, float *data, int64_t count,
                               bool as_bf16) {
    void *memory = data;
    return start(end, (collective){kind, .to = memory, .dtype = TRGA_F32, .rows = count,
                                   .as_bf16 = as_bf16});
}

void link_abandon(const link_end *end, trga_status status) {
    if (end->communicator != NULL && end->communicator->transport == &transport_threads) {
        thread_group_leave(end->communicator, end->stream, status);
    }
}

trga_status commons_confer(commons *c, trga_status own) {
    own = has_company(c->job->model) ? world_confer(own) : own;
    pthread_mutex_lock(&c->lock);
    error_save(&c->failure, own);
    own = error_restore(&c->failure);
    pthread_mutex_unlock(&c->lock);
    return own;
}
