/* Streams, and the choice of a kernel for each node. */
#include "backends/cpu/cpu.h"

#include "backends/cpu/kernel.h"
#include "backends/cpu/lending.h"
#include "backends/cpu/roofline.h"
#include "backends/host.h"
#include "backends/widening.h"
#include "ops/attention.h"
#include "ops/batch_norm.h"
#include "ops/class_terms.h"
#include "ops/conv.h"
#include "ops/embedding.h"
#include "ops/integer.h"
#include "ops/layer_norm.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/optimizer.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

typedef struct cpu_stream {
    stream base;
    const isa *isa;
    const integer_routines *integers;
    workers *workers;
    int threads;
    policy winograd, onednn;
} cpu_stream;

static const struct {
    const op *op;
    const cpu_kernel *kernel;
} kernels[] = {
    {&op_matmul, &cpu_matmul},
    {&op_conv2d, &cpu_conv2d},
    {&op_conv2d_backward_input, &cpu_conv2d},
    {&op_conv2d_backward_weight, &cpu_conv2d_backward_weight},
    {&op_max_pool2d, &cpu_pool},
    {&op_max_pool2d_backward, &cpu_max_pool_backward},
    {&op_avg_pool2d, &cpu_pool},
    {&op_avg_pool2d_backward, &cpu_pool},
    {&op_channel_moments, &cpu_channel_sums},
    {&op_normalize_sums, &cpu_channel_sums},
    {&op_normalize, &cpu_normalize},
    {&op_normalize_backward, &cpu_normalize_backward},
    {&op_layer_norm, &cpu_layer_norm},
    {&op_layer_norm_backward, &cpu_layer_norm_backward},
    {&op_attention, &cpu_attention},
    {&op_attention_backward, &cpu_attention},
    {&op_embedding, &cpu_embedding},
    {&op_embedding_backward, &cpu_embedding_backward},
    {&op_copy, &cpu_movement},
    {&op_detach, &cpu_movement},
    {&op_reshape, &cpu_movement},
    {&op_expand, &cpu_movement},
    {&op_permute, &cpu_movement},
    {&op_slice, &cpu_movement},
    {&op_slice_backward, &cpu_movement},
    {&op_concat, &cpu_movement},
    {&op_fill, &cpu_fill},
    {&op_sum, &cpu_reduce},
    {&op_amax, &cpu_reduce},
    {&op_argmax, &cpu_argmax},
    {&op_softmax, &cpu_softmax},
    {&op_log_softmax, &cpu_softmax},
    {&op_cross_entropy, &cpu_cross_entropy},
    {&op_cross_entropy_backward, &cpu_cross_entropy},
    {&op_class_terms, &cpu_class_terms},
    {&op_class_terms_backward, &cpu_class_terms},
    {&op_dropout, &cpu_dropout},
    {&op_sum_of_squares, &cpu_sum_of_squares},
    {&op_sgd, &cpu_optimizer},
    {&op_adam, &cpu_optimizer},
    {&op_pack, &cpu_pack},
    {&op_integer_product, &cpu_integer_product},
    {&op_integer_pool, &cpu_integer_pool},
    {&op_row_scales, &cpu_row_scales},
    {&op_quantize, &cpu_quantize},
    {&op_to_float, &cpu_to_float},
};

static void launch_reference(const cpu_call *call) {
    call->node->op->reference(&(kernel_call){call->node, call->inputs, call->outputs});
}

static const cpu_kernel *kernel_for(const node *n) {
    static const cpu_kernel fallback = {.launch = launch_reference};
    const op *operation = n->op;
    if (operation == &op_packed_product) {
        operation = input_shape(n, 0)->rank == 4 ? &op_conv2d : &op_matmul;
    }
    for (int i = 0; i < COUNT_OF(kernels); i++) {
        if (kernels[i].op == operation) {
            return kernels[i].kernel;
        }
    }
    return operation->scalar != NULL ? &cpu_elementwise : &fallback;
}

static bool can_fuse(const stream *s, const node *candidate) {
    (void)s;
    const cpu_kernel *chosen = kernel_for(candidate);
    return chosen->can_fuse != NULL && chosen->can_fuse(candidate);
}

typedef struct cpu_plan {
    const cpu_kernel *kernel;
    void *own;
    widening *widened;  /* for a reference, which knows only F32; or NULL */
    lent_product *lent; /* in place of the kernel; or NULL */
} cpu_plan;

/* For a device that is only described, whose plan should not depend on this processor. */
static bool stands_in(const stream *s) {
    return !stream_backend(s)->shares_host;
}

static trga_status prepare_under(kernel *k, const stream *s, arena *plans, policy onednn) {
    if (k->node->step_count > 0 && !can_fuse(s, k->node)) {
        return FAIL(TRGA_ERROR_INTERNAL, "%s has no kernel for this fused %s", s->device->name,
                    k->node->op->name);
    }
    const cpu_stream *own = (const cpu_stream *)s;
    const cpu_kernel *chosen = kernel_for(k->node);
    cpu_plan *plan = arena_allocate(plans, 1, sizeof *plan);
    cpu_planning planning = {.node = k->node,
                             .isa = own->isa,
                             .integers = own->integers,
                             .threads = own->threads,
                             .winograd = stands_in(s) ? POLICY_OFF : own->winograd,
                             .plans = plans,
                             .plan = arena_allocate(plans, 1, chosen->plan_size)};
    if (plan == NULL || planning.plan == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *plan = (cpu_plan){chosen, planning.plan, NULL, NULL};
    if (chosen->launch == launch_reference) {
        TRY(widening_plan(&plan->widened, k->node, plans));
    }

    if (chosen->prepare != NULL) {
        TRY(chosen->prepare(&planning));
    }
    TRY(lent_product_plan(&plan->lent, &planning, onednn));
    k->plan = plan;
    k->method = planning.method;
    k->workspace_bytes = (size_t)planning.workspace_floats * sizeof(float) +
                         (plan->widened != NULL ? plan->widened->bytes : 0);
    return TRGA_OK;
}

static trga_status prepare(kernel *k, const stream *s, arena *plans) {
    return prepare_under(k, s, plans, stands_in(s) ? POLICY_OFF : ((const cpu_stream *)s)->onednn);
}

static trga_status prepare_rival(kernel *k, const stream *s, arena *plans) {
    if (lending_is_possible()) {
        TRY(prepare_under(k, s, plans, POLICY_ALL));
        k->plan = ((const cpu_plan *)k->plan)->lent != NULL ? k->plan : NULL;
    }
    return TRGA_OK;
}

static packing packing_for(const stream *s, trga_dtype dtype) {
    const cpu_stream *own = (const cpu_stream *)s;
    if (dtype == TRGA_I8) {
        return own->integers->packing;
    }
    return (packing){own->onednn == POLICY_ALL ? 0 : own->isa->products->panel_columns, 1, 1, 0};
}

static void discard(stream *s, const kernel *k) {
    (void)s;
    lent_product_discard(((const cpu_plan *)k->plan)->lent);
}

static trga_status measure(trga_roofline *limits, stream *s) {
    const cpu_stream *own = (const cpu_stream *)s;
    return roofline_measure(limits, own->isa, own->workers, own->threads);
}

static trga_status launch(stream *s, const kernel *k, const kernel_operands *operands) {
    const cpu_stream *own = (const cpu_stream *)s;
    const cpu_plan *plan = k->plan;
    kernel_call given = widening_begin(plan->widened, k->node, operands);
    cpu_call call = {.node = given.node,
                     .isa = own->isa,
                     .integers = own->integers,
                     .workers = own->workers,
                     .plan = plan->own,
                     .inputs = given.inputs,
                     .outputs = given.outputs,
                     .workspace = device_offset(operands->workspace,
                                                plan->widened != NULL ? plan->widened->bytes : 0)};
    if (plan->lent != NULL) {
        return lent_product_run(plan->lent, &call);
    }
    plan->kernel->launch(&call);
    widening_end(plan->widened, k->node, operands);
    return TRGA_OK;
}

static trga_status describe(trga_device_info *info, const device *d) {
    isa_choice choice;
    TRY(isa_choose(&choice));
    TRY(host_describe(info, d));
    info->features = choice.usable;
    info->kernels = choice.name;
    return TRGA_OK;
}

static void stream_destroy(stream *s) {
    if (s != NULL) {
        workers_free(((cpu_stream *)s)->workers);
        memory_free(s);
    }
}

static trga_status stream_create(stream **created, const device *d, int threads, bool crowded) {
    *created = NULL;
    isa_choice choice;
    TRY(isa_choose(&choice));
    cpu_stream *s = NULL;
    TRY(ALLOCATE(s, 1));
    *s = (cpu_stream){.base.device = d, .isa = choice.routines, .threads = threads};
    trga_status status = policy_read(&s->winograd, "TRIGA_WINOGRAD");
    status = status == TRGA_OK ? policy_read(&s->onednn, "TRIGA_ONEDNN") : status;
    policy dot = POLICY_AUTO;
    status = status == TRGA_OK ? policy_read(&dot, "TRIGA_INT8_DOT") : status;
    s->integers = integer_routines_for(s->isa, dot != POLICY_OFF);
    status = status == TRGA_OK ? workers_create(&s->workers, threads, crowded) : status;
    if (status != TRGA_OK) {
        stream_destroy(&s->base);
        return status;
    }
    *created = &s->base;
    return TRGA_OK;
}

static trga_status download(stream *s, void *to, const device_memory *from, uint64_t bytes) {
    parallel_copy(((cpu_stream *)s)->workers, to, from, (int64_t)bytes);
    return TRGA_OK;
}

static trga_status upload(stream *s, device_memory *to, const void *from, uint64_t bytes) {
    return download(s, to, from, bytes);
}

static trga_status copy(stream *s, device_memory *to, const device_memory *from, uint64_t bytes) {
    return download(s, to, from, bytes);
}

static trga_status zero(stream *s, device_memory *to, uint64_t bytes) {
    return download(s, to, NULL, bytes);
}

typedef struct combine_job {
    stream *stream;
    const combination *what;
} combine_job;

static void combine_part(const void *context, range elements, int worker) {
    (void)worker;
    const combine_job *job = context;
    (void)host_combine_part(job->stream, job->what, elements);
}

static trga_status combine(stream *s, const combination *what) {
    /* Only the element type can be at fault, so an empty part finds any error on this thread. */
    TRY(host_combine_part(s, what, (range){0, 0}));
    workers_run(((cpu_stream *)s)->workers, what->count, GRAIN_ELEMENTS, combine_part,
                &(combine_job){s, what});
    return TRGA_OK;
}

const backend backend_cpu = {
    .name = "cpu",
    .shares_host = true,
    .describe = describe,
    .allocate = host_allocate,
    .release = host_release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = host_synchronize,
    .event_create = host_event_create,
    .event_destroy = host_event_destroy,
    .event_record = host_event_record,
    .event_await = host_event_await,
    .upload = upload,
    .download = download,
    .copy = copy,
    .zero = zero,
    .combine = combine,
    .can_fuse = can_fuse,
    .rounds_weights = true,
    .packing_for = packing_for,
    .prepare = prepare,
    .launch = launch,
    .discard = discard,
    .prepare_rival = prepare_rival,
    .measure = measure,
};
