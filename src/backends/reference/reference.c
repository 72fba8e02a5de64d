/* Runs each node by its op's `reference`. */
#include "backends/reference/reference.h"

#include "backends/host.h"
#include "backends/widening.h"

static trga_status stream_create(stream **created, const device *d, int threads, bool crowded) {
    (void)threads;
    (void)crowded;
    TRY(ALLOCATE(*created, 1));
    (*created)->device = d;
    return TRGA_OK;
}

static void stream_destroy(stream *s) {
    memory_free(s);
}

/* Any would do. This one pads most weights. */
static packing packing_for(const stream *s, trga_dtype dtype) {
    (void)s;
    (void)dtype;
    return (packing){3, 2, 1, 0};
}

static trga_status prepare(kernel *k, const stream *s, arena *plans) {

    if (k->node->op->reference == NULL || k->node->step_count > 0) {
        return FAIL(TRGA_ERROR_INTERNAL, "%s has no kernel for %s%s", s->device->name,
                    k->node->step_count > 0 ? "a fused " : "", k->node->op->name);
    }
    widening *plan = NULL;
    TRY(widening_plan(&plan, k->node, plans));
    k->plan = plan;
    k->workspace_bytes = plan != NULL ? plan->bytes : 0;
    return TRGA_OK;
}

static trga_status launch(stream *s, const kernel *k, const kernel_operands *operands) {
    (void)s;
    kernel_call call = widening_begin(k->plan, k->node, operands);
    k->node->op->reference(&call);
    widening_end(k->plan, k->node, operands);
    return TRGA_OK;
}

const backend backend_reference = {
    .name = "reference",
    .shares_host = true,
    .single_threaded = true,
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
    .packing_for = packing_for,
    .prepare = prepare,
    .launch = launch,
};
