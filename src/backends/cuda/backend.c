/* The choice of a kernel for each node, and the back end's table. */
#include "backends/cuda/combine.h"
#include "backends/cuda/kernel_list.h"
#include "backends/cuda/kernels/integer_product.h"
#include "backends/cuda/nccl/transport.h"
#include "backends/cuda/recording.h"
#include "backends/cuda/staging.h"
#include "base/numbers.h"

#define KERNEL_ADDRESS(name) &cuda_##name,
static const cuda_kernel *const kernels[] = {CUDA_KERNELS(KERNEL_ADDRESS)};

enum { MOST_SHARED = 16 };

typedef struct cuda_plan {
    const cuda_kernel *kernel;
    void *own;
    void *shared[MOST_SHARED];
    int shared_count;
} cuda_plan;

static bool lists(const char *names, const char *name) {
    size_t length = strlen(name);
    for (const char *at = strstr(names, name); at != NULL; at = strstr(at + 1, name)) {
        if ((at == names || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) {
            return true;
        }
    }
    return false;
}

static const cuda_kernel *kernel_for(const op *operation) {
    for (int i = 0; i < COUNT_OF(kernels); i++) {
        if (lists(kernels[i]->ops, operation->name)) {
            return kernels[i];
        }
    }
    return NULL;
}

static bool can_fuse(const stream *s, const node *candidate) {
    const cuda_kernel *chosen = kernel_for(candidate->op);
    return chosen != NULL && chosen->can_fuse != NULL &&
           chosen->can_fuse(candidate, cuda_gpu(s->device));
}

trga_status cuda_share(void **object, cuda_planning *p, const shared_kind *kind, const void *key) {
    if (p->whole->shared_count == MOST_SHARED) {
        return FAIL(TRGA_ERROR_INTERNAL, "a kernel for %s shares too many objects",
                    p->node->op->name);
    }
    TRY(shared_take(object, p->stream, kind, key));
    p->whole->shared[p->whole->shared_count++] = *object;
    return TRGA_OK;
}

/* An op without a kernel is refused: none is ever run on the host. */
static trga_status prepare(kernel *k, const stream *s, arena *plans) {
    const cuda_kernel *chosen = kernel_for(k->node->op);
    if (chosen == NULL || (k->node->step_count > 0 && !can_fuse(s, k->node))) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "%s has no kernel for %s", s->device->name,
                    k->node->op->name);
    }
    cuda_plan *plan = arena_allocate(plans, 1, sizeof *plan);
    void *own = arena_allocate(plans, 1, chosen->plan_size);
    if (plan == NULL || own == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *plan = (cuda_plan){.kernel = chosen, .own = own};
    k->plan = plan;
    cuda_planning planning = {k->node, as_cuda(s), cuda_gpu(s->device), plans, own, 0, plan};
    TRY(cuda_enter(s->device));
    TRY(chosen->prepare != NULL ? chosen->prepare(&planning) : TRGA_OK);
    k->workspace_bytes = planning.workspace_bytes;
    return TRGA_OK;
}

static packing packing_for(const stream *s, trga_dtype dtype) {
    (void)s;
    return (packing){dtype == TRGA_I8, INTEGER_MULTIPLE, INTEGER_MULTIPLE, 0};
}

static trga_status launch(stream *s, const kernel *k, const kernel_operands *operands) {
    const cuda_plan *plan = k->plan;
    TRY(cuda_enter(s->device));
    return plan->kernel->launch(&(cuda_call){
        k->node, as_cuda(s), cuda_gpu(s->device), plan->own, (void *const *)operands->inputs,
        (void *const *)operands->outputs, operands->workspace});
}

static void discard(stream *s, const kernel *k) {
    const cuda_plan *plan = k->plan;
    (void)cudaSetDevice(s->device->index);
    for (int i = plan->shared_count - 1; i >= 0; i--) {
        shared_give_back(as_cuda(s), plan->shared[i]);
    }
}

const backend backend_cuda = {
    .name = "cuda",
    .single_threaded = true,
    .has_tf32 = true,
    .transport = &transport_nccl,
    .device_count = cuda_device_count,
    .describe = cuda_describe,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .allocate_pinned = cuda_allocate_pinned,
    .release_pinned = cuda_release_pinned,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .synchronize = cuda_synchronize,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .event_await = cuda_event_await,
    .event_synchronize = cuda_event_synchronize,
    .upload = cuda_upload,
    .download = cuda_download,
    .copy = cuda_copy,
    .zero = cuda_zero,
    .combine = cuda_combine,
    .can_fuse = can_fuse,
    .rounds_biases = true,
    .packing_for = packing_for,
    .prepare = prepare,
    .launch = launch,
    .discard = discard,
    .record_begin = cuda_record_begin,
    .record_end = cuda_record_end,
    .replay = cuda_replay,
    .recording_free = cuda_recording_free,
};
