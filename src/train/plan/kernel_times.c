/* Times the kernels that a model has compiled, one at a time, on stand-in operands. */
#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/versioned.h"
#include "graph/cost.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "runtime/job.h"
#include "train/plan/props.h"
#include "train/plan/proving_ground.h"

enum { FEWEST_RUNS = 3, MOST_RUNS = 100 };

/* As much as props ever go round, so that weights come from memory as they do in a large model. */
#define STATE_BYTES UINT64_MAX

static stream *first_stream(const trga_model *model) {
    return team_rank(model->team, 0)->stream;
}

trga_status trga_model_roofline(trga_roofline *limits, trga_model *model) {
    REQUIRE(model);
    REQUIRE(limits);
    stream *s = first_stream(model);
    if (stream_backend(s)->measure == NULL) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "only a cpu device can measure its roofline, not %s",
                    s->device->name);
    }
    trga_roofline found = {.size = sizeof found};
    TRY(stream_backend(s)->measure(&found, s));
    return RESULT_WRITE(limits, &found);
}

typedef struct distinct_kernel {
    const kernel *kernel;
    uint64_t signature;
    int64_t calls;
} distinct_kernel;

typedef struct census {
    distinct_kernel *kernels;
    int count;
    arena memory;
} census;

static trga_status count_kernels(census *c, const program *p) {
    for (const instruction *in = p->instructions; in < p->instructions + p->instruction_count;
         in++) {
        if (!is_kernel(in)) {
            continue;
        }
        uint64_t signature = kernel_signature(in->kernel.node);
        int found = 0;
        while (found < c->count && c->kernels[found].signature != signature) {
            found++;
        }
        if (found == c->count && ARENA_APPEND(&c->memory, c->kernels, c->count) == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        c->kernels[found] = (distinct_kernel){&in->kernel, signature, c->kernels[found].calls + 1};
    }
    return TRGA_OK;
}

static short_text describe_shapes(const node *n) {
    short_text text = {""};
    if (n->op == &op_matmul) {
        const matmul_attributes *m = n->attributes;
        matmul_sizes s = matmul_sizes_of(n);
        if (s.batch > 1) {
            text_append(text.chars, sizeof text.chars, "%lld of ", (long long)s.batch);
        }
        text_append(text.chars, sizeof text.chars, "m %lld n %lld k %lld %c%c", (long long)s.m,
                    (long long)s.n, (long long)s.k, m->transpose_a ? 'T' : 'N',
                    m->transpose_b ? 'T' : 'N');
    } else if (n->op == &op_conv2d || n->op == &op_conv2d_backward_input ||
               n->op == &op_conv2d_backward_weight) {
        const window *w = n->attributes;
        conv_sizes s = conv_sizes_of(n);
        text_append(text.chars, sizeof text.chars, "%lldx%lldx%lld %lld>%lld %lldx%lld/%lld",
                    (long long)s.batch, (long long)s.in_height, (long long)s.in_width,
                    (long long)s.in_channels, (long long)s.out_channels, (long long)w->kernel[0],
                    (long long)w->kernel[1], (long long)w->stride[0]);
    } else {
        const value *largest = n->outputs[0];
        for (int i = 0; i < n->input_count; i++) {
            bool larger = shape_elements(input_shape(n, i)) > shape_elements(&largest->type.shape);
            largest = larger ? n->inputs[i] : largest;
        }
        text = shape_text(&largest->type.shape);
    }
    for (int i = 0; i < n->step_count; i++) {
        text_append(text.chars, sizeof text.chars, " +%s", n->steps[i].op->name);
    }
    return text;
}

typedef struct stopwatch {
    stream *stream;
    props props;
    double seconds; /* to spend on each kernel */
} stopwatch;

static trga_status time_again(double *least, double *spent, stopwatch *w, const kernel *k) {
    double seconds = 0;
    TRY(props_reserve(&w->props, k, STATE_BYTES, w->stream));
    TRY(props_time(&seconds, &w->props, k, w->stream));
    *least = fmin(*least, seconds);
    *spent += seconds;
    return TRGA_OK;
}

/* They take turns, so that a disturbance meets both. */
static trga_status race(trga_kernel_time *found, stopwatch *w, const kernel *own,
                        const kernel *rival) {
    double spent = 0;
    found->seconds = INFINITY;
    found->library_seconds = rival->plan != NULL ? INFINITY : 0;
    for (int run = 0; run < FEWEST_RUNS || (spent < w->seconds && run < MOST_RUNS); run++) {
        TRY(time_again(&found->seconds, &spent, w, own));
        TRY(rival->plan != NULL ? time_again(&found->library_seconds, &spent, w, rival) : TRGA_OK);
    }
    return TRGA_OK;
}

static trga_status time_kernel(trga_kernel_time *found, stopwatch *w, const kernel *own) {
    const backend *owner = stream_backend(w->stream);
    node bare = *own->node;
    bare.input_count = bare.own_input_count;
    bare.step_count = 0;
    kernel rival = {.node = &bare};
    arena plans = {0};
    trga_status status =
        owner->prepare_rival != NULL ? owner->prepare_rival(&rival, w->stream, &plans) : TRGA_OK;
    status = status == TRGA_OK ? race(found, w, own, &rival) : status;
    if (rival.plan != NULL) {
        owner->discard(w->stream, &rival);
    }
    arena_release(&plans);
    return status;
}

static trga_status time_all(const census *c, stopwatch *w, trga_kernel_time_fn take, void *user) {
    bool wanted = true;
    for (const distinct_kernel *d = c->kernels; wanted && d < c->kernels + c->count; d++) {
        const node *n = d->kernel->node;
        short_text shapes = describe_shapes(n);
        cost asked = node_cost(n, (batch_dims){0, 0});
        trga_kernel_time found = {.name = n->op->name,
                                  .shapes = shapes.chars,
                                  .method = d->kernel->method != NULL ? d->kernel->method : "",
                                  .calls = d->calls,
                                  .flops = asked.flops,
                                  .bytes = asked.bytes};
        TRY(time_kernel(&found, w, d->kernel));
        wanted = take(&found, user);
    }
    return TRGA_OK;
}

trga_status trga_model_time_kernels(trga_model *model, double seconds, trga_kernel_time_fn take,
                                    void *user) {
    REQUIRE(model);
    REQUIRE(take);
    census all = {0};
    trga_status status = TRGA_OK;
    for (const job *j = model->jobs; j != NULL; j = j->next) {
        const program_cache *programs = &j->ranks[0].programs;
        for (int i = programs->count - 1; i >= 0 && status == TRGA_OK; i--) {
            status = count_kernels(&all, programs->entries[i].compiled);
        }
    }
    if (status == TRGA_OK && all.count == 0) {
        status = FAIL(TRGA_ERROR_INVALID, "the model has compiled no kernels; run a batch first");
    }
    stopwatch w = {.stream = first_stream(model), .seconds = seconds / (all.count + 1)};
    status = status == TRGA_OK ? time_all(&all, &w, take, user) : status;
    props_release(&w.props, w.stream);
    arena_release(&all.memory);
    return status;
}
