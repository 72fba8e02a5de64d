#include "support/products.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/isa.h"
#include "ops/elementwise.h"
#include "support/audit.h"
#include "support/random.h"

static graph *g; /* of the current case */
static rng random_numbers;

value *lone_source_of(trga_dtype dtype, layout order, trga_shape shape) {
    if (g == NULL) {
        assert_ok(graph_create(&g));
    }
    home own = {SLOT_FIRST_PORT + g->value_count, 0};
    return graph_source(g, "operand", (tensor_type){dtype, order, shape}, REPLICATED, own);
}

value *lone_source(trga_shape shape) {
    return lone_source_of(TRGA_F32, parameter_layout(&shape), shape);
}

static trga_dtype any_half(void) {
    return rng_one_in(&random_numbers, 2) ? TRGA_F16 : TRGA_BF16;
}

static trga_dtype any_float(void) {
    return rng_one_in(&random_numbers, 3) ? TRGA_F32 : any_half();
}

void product_begin(product *p, value *y, trga_dtype inputs, trga_dtype output) {
    assert_ok(graph_status(g));
    p->node = *y->producer;
    p->node.inputs =
        memcpy(p->inputs, p->node.inputs, (size_t)p->node.input_count * sizeof(value *));
    p->inputs[0]->type.dtype = p->inputs[1]->type.dtype = inputs;
    y->type.dtype = output;
    y->type.layout = parameter_layout(&y->type.shape);
}

static void add_step(product *p, const op *operation, const trga_shape *operand) {
    fused_step step = {operation, NULL, -1, false};
    if (operand != NULL) {
        step.operand = p->node.input_count++;
        p->inputs[step.operand] = lone_source_of(any_float(), parameter_layout(operand), *operand);
    }
    p->node.steps[p->node.step_count++] = step;
}

/* Additions come with the first block of the depth, and what follows them with the last. */
void add_any_steps(product *p, const trga_shape *bias) {
    const trga_shape *whole = output_shape(&p->node, 0);
    if (rng_one_in(&random_numbers, 2)) {
        add_step(p, &op_add, bias != NULL && rng_one_in(&random_numbers, 2) ? bias : whole);
    }
    if (rng_one_in(&random_numbers, 2)) {
        bool forward = rng_one_in(&random_numbers, 2);
        add_step(p, forward ? &op_relu : &op_relu_backward, forward ? NULL : whole);
        add_step(p, &op_add, whole);
    }
}

static void *random_array(const tensor_type *type) {
    char *data = memset(memory_allocate(1, type_bytes(type)), 0, type_bytes(type));
    int64_t count = dtype_is_float(type->dtype) ? shape_elements(&type->shape) : 0;
    for (int64_t i = 0; i < count; i++) {
        float x = rng_float(&random_numbers, -1, 1);
        dtype_convert(data + i * float_bytes(type->dtype), type->dtype, &x, TRGA_F32, 1);
    }
    return data;
}

/* Only plans it if there are no `inputs`. */
static product_plan launch_on_cpu(const node *n, void **inputs, void **outputs, int threads) {
    enum { GUARD = 256 };
    device d = {&backend_cpu, 0, "cpu:0"};
    stream *s = NULL;
    assert_ok(backend_cpu.stream_create(&s, &d, threads, true));
    arena plans = {0};
    kernel k = {.node = n};
    assert_ok(backend_cpu.prepare(&k, s, &plans));
    if (inputs != NULL) {
        unsigned char *workspace = memory_allocate_aligned(k.workspace_bytes + GUARD);
        memset(workspace, 0xFF, k.workspace_bytes + GUARD);
        kernel_operands operands = {(device_memory **)inputs, (device_memory **)outputs,
                                    (void *)workspace};
        assert_ok(backend_cpu.launch(s, &k, &operands));
        for (size_t i = 0; i < GUARD; i++) {
            assert_int_equal(workspace[k.workspace_bytes + i], 0xFF);
        }
        memory_free(workspace);
    }
    backend_cpu.discard(s, &k);
    arena_release(&plans);
    backend_cpu.stream_destroy(s);
    return (product_plan){k.method != NULL ? k.method : "", k.workspace_bytes};
}

static void audit_launch(const node *n, void **inputs, float *const *expected, int threads) {
    void *outputs[MAX_OPERANDS];
    float **copies = calloc(MAX_OPERANDS, sizeof(float *));
    assert_non_null(copies);
    for (int i = 0; i < n->output_count; i++) {
        size_t bytes = type_bytes(output_type(n, i));
        outputs[i] = memset(memory_allocate(1, bytes), 0xFF, bytes);
        bytes = (size_t)shape_elements(output_shape(n, i)) * sizeof(float);
        copies[i] = memcpy(malloc(bytes + 1), expected[i], bytes);
    }
    launch_on_cpu(n, inputs, outputs, threads);
    if (audit_finish(n, copies, outputs, false) != TRGA_OK) {
        fail_msg("on %d %s threads: %s", threads, getenv("TRIGA_ISA"), trga_error_message());
    }
    for (int i = 0; i < n->output_count; i++) {
        memory_free(outputs[i]);
    }
}

static void end_case(void) {
    graph_free(g);
    g = NULL;
}

void check_launches(const node *n) {
    static const char *const names[] = {"avx512", "avx2", "neon", "portable"};
    void *inputs[MAX_OPERANDS];
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = random_array(input_type(n, i));
    }
    float **expected = audit_begin(n, inputs, NULL);
    for (int i = 0; i < COUNT_OF(names); i++) {
        setenv("TRIGA_ISA", names[i], 1);
        if (is_worth_running(names[i]) && isa_choose(&(isa_choice){0}) == TRGA_OK) {
            static const int several[] = {2, 3, 7, 64};
            audit_launch(n, inputs, expected, 1);
            audit_launch(n, inputs, expected, several[rng_int(&random_numbers, 0, 3)]);
        }
    }
    unsetenv("TRIGA_ISA");
    for (int i = 0; i < n->output_count; i++) {
        free(expected[i]);
    }
    free(expected);
    for (int i = 0; i < n->input_count; i++) {
        memory_free(inputs[i]);
    }
    end_case();
}

void check_typed(value *y, int round, const trga_shape *bias, bool with_steps) {
    trga_dtype half = any_half();
    bool widens = round > 0 && !rng_one_in(&random_numbers, 3);
    product p;
    product_begin(&p, y, round == 0 || widens ? half : TRGA_F32, widens ? TRGA_F32 : half);
    if (with_steps) {
        add_any_steps(&p, bias);
    }
    check_launches(&p.node);
}

value *matmul_of(matmul_sizes size, matmul_attributes m) {
    value *a = lone_source(m.transpose_a ? TRGA_SHAPE(size.batch, size.k, size.m)
                                         : TRGA_SHAPE(size.batch, size.m, size.k));
    value *b = lone_source(m.transpose_b ? TRGA_SHAPE(size.batch, size.n, size.k)
                                         : TRGA_SHAPE(size.batch, size.k, size.n));
    return APPLY(&op_matmul, &m, NULL, a, b);
}

window square_window(int64_t side, int64_t stride, int64_t padding, int64_t dilation,
                     int64_t groups) {
    return (window){{side, side},         {stride, stride}, {padding, padding},
                    {dilation, dilation}, groups,           0};
}

const op *const convolutions[3] = {&op_conv2d, &op_conv2d_backward_input,
                                   &op_conv2d_backward_weight};

value *convolution_of(const op *operation, conv_case c) {
    window *w = &c.window;
    trga_shape x = TRGA_SHAPE(c.batch, c.in, c.height, c.width);
    trga_shape weight = TRGA_SHAPE(c.out, c.in / w->groups, w->kernel[0], w->kernel[1]);
    trga_shape y = TRGA_SHAPE(c.batch, c.out, c.height, c.width);
    assert_ok(window_slide(&y, w));
    if (operation == &op_conv2d) {
        return APPLY(operation, w, NULL, lone_source(x), lone_source(weight));
    }
    return operation == &op_conv2d_backward_input
               ? APPLY(operation, w, &x, lone_source(y), lone_source(weight))
               : APPLY(operation, w, &weight, lone_source(y), lone_source(x));
}

/* Without steps, the input gradient of few channels adds up overlapping rows. */
void check_convolutions(conv_case c) {
    for (int round = 0; round < 2; round++) {
        check_typed(convolution_of(&op_conv2d, c), round, &TRGA_SHAPE(c.out, 1, 1), true);
        check_typed(convolution_of(&op_conv2d_backward_weight, c), round, NULL, true);
        check_typed(convolution_of(&op_conv2d_backward_input, c), round, NULL, true);
    }
    check_typed(convolution_of(&op_conv2d_backward_input, c), 0, NULL, false);
}

void check_with_master_weight(value *y, trga_dtype half) {
    product p;
    product_begin(&p, y, half, any_float());
    p.inputs[1]->type.dtype = TRGA_F32;
    check_launches(&p.node);
}

conv_case any_convolution(void) {
    rng *r = &random_numbers;
    conv_case c = {.batch = rng_int(r, 1, 3), .window.groups = rng_int(r, 1, 2)};
    c.in = c.window.groups * rng_int(r, 1, 9);
    c.out = c.window.groups * rng_int(r, 1, 9);
    for (int axis = 0; axis < 2; axis++) {
        c.window.kernel[axis] = rng_int(r, 1, 4);
        c.window.stride[axis] = rng_int(r, 1, 3);
        c.window.padding[axis] = rng_one_in(r, 2) ? 0 : rng_int(r, 1, 3);
        c.window.dilation[axis] = rng_one_in(r, 3) ? 2 : 1;
        *(axis == 0 ? &c.height : &c.width) =
            (c.window.kernel[axis] - 1) * c.window.dilation[axis] + rng_int(r, 1, 9);
    }
    return c;
}

product_plan plan_of(value *y, trga_dtype dtype, int threads) {
    product p;
    product_begin(&p, y, dtype, dtype);
    product_plan plan = launch_on_cpu(&p.node, NULL, NULL, threads);
    end_case();
    return plan;
}

double relative_error(value *y) {
    product p;
    product_begin(&p, y, TRGA_F32, TRGA_F32);
    void *inputs[] = {random_array(input_type(&p.node, 0)), random_array(input_type(&p.node, 1))};
    float **expected = audit_begin(&p.node, inputs, NULL);
    float *actual = memory_allocate(1, type_bytes(&y->type));
    launch_on_cpu(&p.node, inputs, &(void *){actual}, 1);
    double errors = 0;
    double squares = 0;
    for (int64_t i = 0; i < shape_elements(&y->type.shape); i++) {
        errors += pow((double)actual[i] - expected[0][i], 2);
        squares += pow(expected[0][i], 2);
    }
    free(expected[0]);
    free(expected);
    memory_free(actual);
    memory_free(inputs[0]);
    memory_free(inputs[1]);
    end_case();
    return sqrt(errors / squares);
}
