/* Fused steps are not the library's to run. It leaves F32 sums in the workspace, and a chain takes
 * those to the output, so that the result is rounded once and treats NaN as every other does. Sums
 * of bytes are likewise left to the integer kernel's own epilogue. */
#include "backends/cpu/lending.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "backends/cpu/chain.h"
#include "base/log.h"
#include "device/loader.h"
#include "device/product_library.h"
#include "ops/conv.h"
#include "ops/matmul.h"

#define MODULE "onednn"

/* A smaller product takes about as long to hand over as to do. */
#define FEWEST_FLOPS 2e7

/* With fewer terms to a sum, or fewer columns, the units are mostly given padding. */
enum { FEWEST_CHANNELS = 16 };

struct lent_product {
    library_product *product;
    int64_t sum_floats; /* in the workspace; 0 without steps */
    chain steps;
    int64_t first_float; /* of the workspace, before which the integer kernel has its own */
};

static const product_library *library;
static saved_error absence;

static trga_status open_library(void) {
    file_path path;
    void *symbol = NULL;
    TRY(module_open(&symbol, &path, MODULE, PRODUCT_LIBRARY_SYMBOL_NAME, "oneDNN 3"));
    const product_library *found = symbol;
    if (found == NULL || strcmp(found->version, TRGA_VERSION) != 0 ||
        found->layout != PRODUCT_LIBRARY_LAYOUT) {
        return module_refuse(&path);
    }
    library = found;
    return TRGA_OK;
}

static void load(void) {
    error_save(&absence, open_library());
}

/* Someone who has the module expects it to be used, and is told once why it is not. */
bool lending_is_possible(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_flag told = ATOMIC_FLAG_INIT;
    pthread_once(&once, load);
    if (library == NULL && !atomic_flag_test_and_set(&told) && module_exists(MODULE)) {
        log_line(TRGA_LOG_INFO, "going on without oneDNN: %s", absence.message);
    }
    return library != NULL;
}

static product_operand operand_of(const tensor_type *type) {
    product_operand x = {.dtype = type->dtype, .shape = type->shape};
    memcpy(x.strides, type_strides(type).of, sizeof x.strides);
    return x;
}

static product_operand matrices(const tensor_type *type, trga_shape shape, bool transposed) {
    const int64_t *dims = shape.dims;
    return (product_operand){
        type->dtype,
        shape,
        {dims[1] * dims[2], transposed ? 1 : dims[2], transposed ? dims[1] : 1}};
}

static product_request matmul_request(const node *n) {
    const matmul_attributes *m = n->attributes;
    matmul_sizes s = matmul_sizes_of(n);
    return (product_request){
        .kind = PRODUCT_MATMUL,
        .a = matrices(input_type(n, 0), TRGA_SHAPE(s.batch, s.m, s.k), m->transpose_a),
        .b = matrices(input_type(n, 1), TRGA_SHAPE(s.batch, s.k, s.n), m->transpose_b),
        .c = matrices(output_type(n, 0), TRGA_SHAPE(s.batch, s.m, s.n), false)};
}

static product_request convolution_request(const node *n) {
    const window *w = n->attributes;
    product_request r = {.kind = n->op == &op_conv2d                  ? PRODUCT_CONVOLUTION
                                 : n->op == &op_conv2d_backward_input ? PRODUCT_INPUT_GRADIENT
                                                                      : PRODUCT_WEIGHT_GRADIENT,
                         .a = operand_of(input_type(n, 0)),
                         .b = operand_of(input_type(n, 1)),
                         .c = operand_of(output_type(n, 0)),
                         .stride = {w->stride[0], w->stride[1]},
                         .padding = {w->padding[0], w->padding[1]},
                         .dilation = {w->dilation[0], w->dilation[1]}};
    product_operand *weight = r.kind == PRODUCT_WEIGHT_GRADIENT ? &r.c : &r.b;
    if (w->groups > 1) {
        weight->shape.dims[0] /= w->groups;
        weight->shape = shape_with(&weight->shape, 0, w->groups);
        memmove(weight->strides + 1, weight->strides, 4 * sizeof(int64_t));
        weight->strides[0] *= weight->shape.dims[1];
    }
    return r;
}

/* The VNNI kernels pack a matrix as the library does, if its depth is whole tiles. It is exact
 * wherever they can run, and saturates on other processors. */
static bool is_tiled_matrix(const node *n) {
    const packed_attributes *a = n->attributes;
    return window_is_pointwise(&a->window) && a->sizes.order.panel == BYTE_TILE_SIDE &&
           a->sizes.order.step == BYTE_TILE_STEP && a->sizes.run_length % BYTE_TILE_SIDE == 0;
}

static product_request integer_request(const node *n) {
    conv_sizes s = packed_product_sizes(n);
    int64_t rows = s.batch * s.out_height * s.out_width;
    return (product_request){
        .kind = PRODUCT_MATMUL,
        .a = matrices(input_type(n, INTEGER_X), TRGA_SHAPE(1, rows, s.in_channels), false),
        .b = {TRGA_I8, TRGA_SHAPE(1, s.in_channels, s.out_channels), {0}},
        .c = matrices(&(tensor_type){.dtype = TRGA_I32}, TRGA_SHAPE(1, rows, s.out_channels),
                      false)};
}

static product_request request_for(const node *n) {
    if (n->op == &op_integer_product) {
        return integer_request(n);
    }
    return n->op == &op_matmul ? matmul_request(n) : convolution_request(n);
}

static bool is_product(const node *n) {
    if (n->op == &op_integer_product) {
        return is_tiled_matrix(n);
    }
    return (n->op == &op_matmul || n->op == &op_conv2d || n->op == &op_conv2d_backward_input ||
            n->op == &op_conv2d_backward_weight) &&
           shape_elements(input_shape(n, 0)) > 0 && shape_elements(input_shape(n, 1)) > 0;
}

static bool fills_units(const product_request *r) {
    const trga_shape *weight = r->kind == PRODUCT_WEIGHT_GRADIENT ? &r->c.shape : &r->b.shape;
    const int64_t *channels = weight->dims + (r->kind == PRODUCT_MATMUL ? 1 : weight->rank - 4);
    return channels[0] >= FEWEST_CHANNELS && channels[1] >= FEWEST_CHANNELS;
}

/* Winograd's method saves more than dot products do, and bytes have those without the library. */
static bool pays(const product_request *r, const cpu_planning *p) {
    bool is_fast =
        r->a.dtype == TRGA_U8 || (p->method != NULL && strcmp(p->method, "winograd") == 0);
    return (r->a.dtype == TRGA_BF16 || r->a.dtype == TRGA_U8) && fills_units(r) &&
           p->node->op->flops(p->node, (batch_dims){0, 0}) >= FEWEST_FLOPS &&
           lending_is_possible() && library->units() >= (is_fast ? BF16_TILES : BF16_VECTORS);
}

trga_status lent_product_plan(lent_product **lent, cpu_planning *p, policy when) {
    *lent = NULL;
    const node *n = p->node;
    if (when == POLICY_OFF || !is_product(n)) {
        return TRGA_OK;
    }
    product_request request = request_for(n);
    if (when == POLICY_AUTO && !pays(&request, p)) {
        return TRGA_OK;
    }
    if (!lending_is_possible()) {
        return error_restore(&absence);
    }
    lent_product *made = arena_allocate(p->plans, 1, sizeof *made);
    if (made == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    request.threads = p->threads;
    if (n->op == &op_integer_product) {
        made->first_float = whole_lines(p->workspace_floats);
        made->sum_floats = whole_lines(shape_elements(output_shape(n, 0)));
    } else if (n->step_count > 0) {
        request.c.dtype = TRGA_F32;
        made->sum_floats = whole_lines(shape_elements(output_shape(n, 0)));
        chain_plan(&made->steps, p);
    }
    size_t bytes = 0;
    made->product = library->create(&bytes, &request);
    if (made->product != NULL) {
        *lent = made;
        p->workspace_floats =
            made->first_float + made->sum_floats + ceil_div((int64_t)bytes, sizeof(float));
        p->method = library->name;
    }
    return TRGA_OK;
}

typedef struct lent_loop {
    void (*task)(const void *context, int index);
    const void *context;
} lent_loop;

static void run_tasks(const void *context, range tasks, int worker) {
    (void)worker;
    const lent_loop *loop = context;
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        loop->task(loop->context, (int)i);
    }
}

static void run_loop(void *pool, int count, void (*task)(const void *context, int index),
                     const void *context) {
    workers_run(pool, count, 1, run_tasks, &(lent_loop){task, context});
}

static void run_steps(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const lent_product *lent = call->plan;
    range elements = line_elements(lines, shape_elements(output_shape(call->node, 0)));
    chain_finish(&lent->steps, call, elements, (const float *)call->workspace + elements.first);
}

trga_status lent_product_run(const lent_product *lent, const cpu_call *call) {
    void *sums = (float *)call->workspace + lent->first_float;
    const char *failure =
        library->run(lent->product, call->inputs[0], call->inputs[1],
                     lent->sum_floats > 0 ? sums : call->outputs[0],
                     (float *)sums + lent->sum_floats, &(product_threads){run_loop, call->workers});
    if (failure != NULL) {
        return FAIL(TRGA_ERROR_DEVICE, "oneDNN failed in %s: %s; TRIGA_ONEDNN=off runs without it",
                    call->node->op->name, failure);
    }
    if (call->node->op == &op_integer_product) {
        integer_product_finish(call, sums);
    } else if (lent->sum_floats > 0) {
        cpu_call steps = *call;
        steps.plan = lent;
        run_by_lines(&steps, shape_elements(output_shape(call->node, 0)), run_steps);
    }
    return TRGA_OK;
}

void lent_product_discard(const lent_product *lent) {
    if (lent != NULL) {
        library->destroy(lent->product);
    }
}
