/* Streams, and the choice of a kernel for each node. */
#include "backends/cpu/cpu.h"

#include "backends/cpu/workers.h"
#include "backends/host.h"

typedef struct cpu_stream {
    stream base;
    workers *workers;
} cpu_stream;

static void stream_destroy(stream *s) {
    if (s != NULL) {
        workers_free(((cpu_stream *)s)->workers);
        memory_free(s);
    }
}

static trga_status stream_create(stream **created, const device *d, int threads, bool crowded) {
    *created = NULL;
    cpu_stream *s = NULL;
    TRY(ALLOCATE(s, 1));
    s->base.device = d;
    trga_status status = workers_create(&s->workers, threads, crowded);
    if (status != TRGA_OK) {
        stream_destroy(&s->base);
        return status;
    }
    *created = &s->base;
    return TRGA_OK;
}

static trga_status prepare(kernel *k, const stream *s, arena *plans) {
    (void)s;
    (void)plans;
    k->plan = NULL;
    k->workspace_bytes = 0;
    return TRGA_OK;
}

static trga_status launch(stream *s, const kernel *k, const kernel_operands *operands) {
    (void)s;
    k->node->op->reference(&(kernel_call){.node = k->node,
                                          .inputs = (void *const *)operands->inputs,
                                          .outputs = (void *const *)operands->outputs});
    return TRGA_OK;
}

const backend backend_cpu = {
    .name = "cpu",
    .shares_host = true,
    .describe = host_describe,
    .allocate = host_allocate,
    .release = host_release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = host_synchronize,
    .event_create = host_event_create,
    .event_destroy = host_event_destroy,
    .event_record = host_event_record,
    .event_await = host_event_await,
    .upload = host_upload,
    .download = host_download,
    .copy = host_copy,
    .zero = host_zero,
    .combine = host_combine,
    .prepare = prepare,
    .launch = launch,
};
