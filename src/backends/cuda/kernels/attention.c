/* Attention runs on cuDNN where that has the op's meaning and finds a plan, and else on our own
 * kernels. cuDNN draws other random numbers for dropout, and takes padding only as lengths. */
#include "backends/cuda/kernels/attention.h"

#include <math.h>

#include "backends/cuda/cudnn/attention.h"
#include "backends/cuda/cudnn/handle.h"
#include "backends/cuda/kernel_list.h"
#include "base/dtype.h"
#include "ops/attention.h"

typedef struct attention_plan {
    attention_sizes sizes;
    bool backward;
    trga_dtype arithmetic;
    dnn_target target;
    const dnn_graph *fused; /* or NULL */
    size_t means_bytes;     /* which begin the workspace */
} attention_plan;

/* A graph without a plan is kept too, so that equal layers do not ask again. */
static trga_status make(void *object, const void *key, cuda_stream *s) {
    dnn_target target;
    TRY(dnn_target_of(&target, s));
    trga_status status = dnn_plan_attention(object, key, &target);
    return status == TRGA_ERROR_UNSUPPORTED ? TRGA_OK : status;
}

static void destroy(void *object) {
    dnn_clear(object);
}

static trga_dtype arithmetic_of(const attention_plan *plan, const node *n, const gpu *g) {
    trga_dtype dtype = input_type(n, ATTENTION_QUERY)->dtype;
    bool alike = input_type(n, ATTENTION_KEY)->dtype == dtype &&
                 input_type(n, ATTENTION_VALUE)->dtype == dtype &&
                 (!plan->backward || input_type(n, ATTENTION_DY)->dtype == dtype);
    return alike && plan->sizes.head_size % 8 == 0 && has_tensor_cores(g, dtype) ? dtype : TRGA_F32;
}

/* cuDNN's backend plans more than it gets right, and leaves it to NVIDIA's front end to refuse the
 * rest. So this keeps well within what that allows; a repeatable backward pass is Hopper's. */
static bool cudnn_is_trusted(const attention_plan *plan, const gpu *g) {
    const attention_sizes *s = &plan->sizes;
    return cudnnGetVersion() >= 91002 &&
           (plan->backward ? g->capability == 90 : g->capability >= 80) && s->batch > 0 &&
           s->queries > 1 && s->keys > 1 && s->head_size <= 128;
}

/* Only generation has an offset, and there the keys are in the cache. Keys that no causal query
 * sees must not be read. */
static bool suits_cudnn(const attention_plan *plan, const node *n, const gpu *g) {
    const attention_attributes *a = n->attributes;
    const attention_sizes *s = &plan->sizes;
    bool alike = !plan->backward || input_type(n, ATTENTION_Y)->dtype == plan->arithmetic;
    for (int i = 0; i < (plan->backward ? n->output_count : 1); i++) {
        alike = alike && output_type(n, i)->dtype == plan->arithmetic;
    }
    return alike && dtype_is_half(plan->arithmetic) && cudnn_is_trusted(plan, g) && !s->has_mask &&
           a->dropout.probability == 0 && a->scale > 0 && (!a->causal || s->keys == s->queries) &&
           n->inputs[ATTENTION_KEY]->home.slot != SLOT_CACHE;
}

static trga_status plan_on_cudnn(attention_plan *plan, cuda_planning *p) {
    static const shared_kind kind = {sizeof(fused_attention), sizeof(dnn_graph), make, destroy};
    const attention_sizes *s = &plan->sizes;
    const attention_attributes *a = p->node->attributes;
    fused_attention key = {s->batch,     s->heads,         s->queries, s->keys,
                           s->head_size, plan->arithmetic, a->causal,  plan->backward};
    void *shared = NULL;
    TRY(dnn_target_of(&plan->target, p->stream));
    TRY(cuda_share(&shared, p, &kind, &key));
    const dnn_graph *g = shared;
    if (g->plan != NULL) {
        plan->fused = g;
        p->workspace_bytes += g->workspace_bytes;
    }
    return TRGA_OK;
}

static trga_status prepare(cuda_planning *p) {
    attention_plan *plan = p->plan;
    plan->sizes = attention_sizes_of(p->node);
    plan->backward = op_is(p->node->op, "attention_backward");
    plan->arithmetic = arithmetic_of(plan, p->node, p->gpu);
    if (plan->backward) {
        plan->means_bytes = type_aligned_bytes(input_type(p->node, ATTENTION_SHIFTS));
    }
    p->workspace_bytes = plan->means_bytes;
    return suits_cudnn(plan, p->node, p->gpu) ? plan_on_cudnn(plan, p) : TRGA_OK;
}

static attention_job job_of(const cuda_call *call) {
    const attention_plan *plan = call->plan;
    const attention_attributes *a = call->node->attributes;
    attention_job job = {.query = cuda_input(call, ATTENTION_QUERY),
                         .key = cuda_input(call, ATTENTION_KEY),
                         .value = cuda_input(call, ATTENTION_VALUE),
                         .mask = plan->sizes.has_mask ? call->inputs[ATTENTION_MASK] : NULL,
                         .offset = a->causal ? call->inputs[ATTENTION_OFFSET] : NULL,
                         .random = call->inputs[ATTENTION_RANDOM],
                         .samples = call->inputs[ATTENTION_SAMPLES],
                         .batch = plan->sizes.batch,
                         .heads = (int)plan->sizes.heads,
                         .queries = (int)plan->sizes.queries,
                         .keys = (int)plan->sizes.keys,
                         .head_size = (int)plan->sizes.head_size,
                         .scale = a->scale,
                         .dropout = a->dropout,
                         .arithmetic = plan->arithmetic};
    job.y = plan->backward ? cuda_input(call, ATTENTION_Y) : cuda_output(call, 0);
    job.shifts = plan->backward ? call->inputs[ATTENTION_SHIFTS] : call->outputs[1];
    if (plan->backward) {
        job.dy = cuda_input(call, ATTENTION_DY);
        job.dquery = cuda_output(call, ATTENTION_QUERY);
        job.dkey = cuda_output(call, ATTENTION_KEY);
        job.dvalue = cuda_output(call, ATTENTION_VALUE);
        job.means = call->workspace;
    }
    return job;
}

static trga_status launch(const cuda_call *call) {
    const attention_plan *plan = call->plan;
    attention_job job = job_of(call);
    if (plan->fused == NULL) {
        return cuda_launched(call, launch_attention(&job, call->stream->queue));
    }
    void *addresses[FUSED_PORTS] = {
        [PORT_QUERY] = job.query.data,   [PORT_KEY] = job.key.data,
        [PORT_VALUE] = job.value.data,   [PORT_Y] = job.y.data,
        [PORT_SHIFTS] = job.shifts,      [PORT_DY] = job.dy.data,
        [PORT_DQUERY] = job.dquery.data, [PORT_DKEY] = job.dkey.data,
        [PORT_DVALUE] = job.dvalue.data, [PORT_MEANS] = job.means,
        [PORT_SCALE] = &job.scale,       [PORT_MINUS_INFINITY] = &(float){-INFINITY},
        [PORT_ONE] = &(float){1}};
    void *rest =
        plan->fused->workspace_bytes > 0 ? (char *)call->workspace + plan->means_bytes : NULL;
    return dnn_execute(plan->fused, plan->target.handle, addresses, rest);
}

const cuda_kernel cuda_attention = {.ops = "attention attention_backward",
                                    .plan_size = sizeof(attention_plan),
                                    .prepare = prepare,
                                    .launch = launch};
