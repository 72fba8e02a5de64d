/* The cpu products in half precision, on shapes that cross their blocks, chunks and tasks. The
 * audit allows one rounding of each result, so a partial sum that was kept in half precision shows.
 */
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/isa.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "support/audit.h"
#include "support/random.h"
#include "support/testing.h"

enum { MAX_OPERANDS = 16 };

static graph *g; /* of the current case */
static rng random_numbers;

/* A product, with room for the operands of its steps. */
typedef struct product {
    node node;
    value *inputs[MAX_OPERANDS];
} product;

static value *source_of(trga_dtype dtype, layout order, trga_shape shape) {
    if (g == NULL) {
        assert_ok(graph_create(&g));
    }
    home own = {SLOT_FIRST_PORT + g->value_count, 0};
    return graph_source(g, "operand", (tensor_type){dtype, order, shape}, REPLICATED, own);
}

static value *source(trga_shape shape) {
    return source_of(TRGA_F32, parameter_layout(&shape), shape);
}

static trga_dtype any_half(void) {
    return rng_one_in(&random_numbers, 2) ? TRGA_F16 : TRGA_BF16;
}

static trga_dtype any_float(void) {
    return rng_one_in(&random_numbers, 3) ? TRGA_F32 : any_half();
}

/* The node that makes `y`, with these types for its first two inputs and its output. */
static void begin(product *p, value *y, trga_dtype inputs, trga_dtype output) {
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
        p->inputs[step.operand] = source_of(any_float(), parameter_layout(operand), *operand);
    }
    p->node.steps[p->node.step_count++] = step;
}

/* Additions come with the first block of the depth, and what follows them with the last. */
static void add_any_steps(product *p, const trga_shape *bias) {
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

/* Only plans it if there are no `inputs`. Returns the size of the workspace. */
static uint64_t launch_on_cpu(const node *n, void **inputs, void **outputs, int threads) {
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
    arena_release(&plans);
    backend_cpu.stream_destroy(s);
    return k.workspace_bytes;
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

/* On every instruction set that runs here. It ends the case. */
static void check(const node *n) {
    static const char *const names[] = {"avx512", "avx2", "neon", "portable"};
    void *inputs[MAX_OPERANDS];
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = random_array(input_type(n, i));
    }
    float **expected = audit_begin(n, inputs, NULL);
    for (int i = 0; i < COUNT_OF(names); i++) {
        setenv("TRIGA_ISA", names[i], 1);
        if (isa_choose(&(isa_choice){0}) == TRGA_OK) {
            audit_launch(n, inputs, expected, 1);
            audit_launch(n, inputs, expected, 3);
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

/* Half to half, and then a half on one side only. */
static void check_typed(value *y, int round, const trga_shape *bias, bool with_steps) {
    trga_dtype half = any_half();
    bool widens = round > 0 && !rng_one_in(&random_numbers, 3);
    product p;
    begin(&p, y, round == 0 || widens ? half : TRGA_F32, widens ? TRGA_F32 : half);
    if (with_steps) {
        add_any_steps(&p, bias);
    }
    check(&p.node);
}

static value *matmul_of(matmul_sizes size, matmul_attributes m) {
    value *a = source(m.transpose_a ? TRGA_SHAPE(size.batch, size.k, size.m)
                                    : TRGA_SHAPE(size.batch, size.m, size.k));
    value *b = source(m.transpose_b ? TRGA_SHAPE(size.batch, size.n, size.k)
                                    : TRGA_SHAPE(size.batch, size.k, size.n));
    return APPLY(&op_matmul, &m, NULL, a, b);
}

TEST(matmul_rounds_once_across_blocks) {
    static const matmul_sizes sizes[] = {
        {1, 7, 531, 601}, {2, 53, 35, 1301}, {1, 4201, 17, 9},   {1, 5, 3, 4001}, {2, 1, 2101, 43},
        {1, 4, 67, 301},  {1, 1100, 5, 290}, {1, 4300, 2, 1290}, /* more rows than a task carries */
        {1, 7, 9, 0}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        bool large = sizes[i].m * sizes[i].k > 1000000;
        for (int variant = 0; variant < (large ? 1 : 8); variant++) {
            matmul_attributes m = {variant & 1, variant & 2};
            check_typed(matmul_of(sizes[i], m), variant / 4, &TRGA_SHAPE(sizes[i].n), true);
        }
    }
}

typedef struct conv_case {
    int64_t batch, in, out, height, width;
    window window;
} conv_case;

static window square_window(int64_t side, int64_t stride, int64_t padding, int64_t dilation,
                            int64_t groups) {
    return (window){{side, side},         {stride, stride}, {padding, padding},
                    {dilation, dilation}, groups,           0};
}

static const op *const convolutions[] = {&op_conv2d, &op_conv2d_backward_input,
                                         &op_conv2d_backward_weight};

static value *convolution_of(const op *operation, conv_case c) {
    window *w = &c.window;
    trga_shape x = TRGA_SHAPE(c.batch, c.in, c.height, c.width);
    trga_shape weight = TRGA_SHAPE(c.out, c.in / w->groups, w->kernel[0], w->kernel[1]);
    trga_shape y = TRGA_SHAPE(c.batch, c.out, c.height, c.width);
    assert_ok(window_slide(&y, w));
    if (operation == &op_conv2d) {
        return APPLY(operation, w, NULL, source(x), source(weight));
    }
    return operation == &op_conv2d_backward_input
               ? APPLY(operation, w, &x, source(y), source(weight))
               : APPLY(operation, w, &weight, source(y), source(x));
}

/* Without steps, the input gradient of few channels adds up overlapping rows. */
static void check_convolutions(conv_case c) {
    for (int round = 0; round < 2; round++) {
        check_typed(convolution_of(&op_conv2d, c), round, &TRGA_SHAPE(c.out, 1, 1), true);
        check_typed(convolution_of(&op_conv2d_backward_weight, c), round, NULL, true);
        check_typed(convolution_of(&op_conv2d_backward_input, c), round, NULL, true);
    }
    check_typed(convolution_of(&op_conv2d_backward_input, c), 0, NULL, false);
}

TEST(convolutions_round_once_across_blocks_and_regions) {
    const conv_case cases[] = {
        {7, 1, 20, 28, 28, square_window(3, 1, 0, 1, 1)},  /* many rows, and few channels */
        {2, 20, 50, 9, 9, square_window(5, 1, 0, 1, 1)},   /* channels that fill no vector */
        {2, 3, 19, 23, 20, square_window(7, 2, 3, 1, 1)},  /* taps that run on into each other */
        {2, 150, 147, 3, 4, square_window(3, 1, 1, 1, 1)}, /* several blocks of channels */
        {2, 3, 450, 6, 8, square_window(3, 2, 0, 1, 1)},   /* likewise, and overlapping */
        {7, 64, 65, 1, 1, square_window(3, 1, 1, 1, 1)},   /* taps that are never used */
        {2, 70, 275, 7, 6, square_window(1, 2, 0, 1, 1)},  /* inputs that are never used */
        {2, 66, 36, 9, 11, square_window(3, 2, 5, 2, 2)},  /* outputs that see only padding */
        {3, 5, 10, 19, 19, square_window(4, 3, 2, 2, 5)},  /* depthwise */
        {2, 5, 7, 6, 3, {{3, 2}, {1, 1}, {0, 0}, {1, 2}, 1, 0}}, /* a line's last tap adjoins the
                                                                    next's first */
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_convolutions(cases[i]);
    }
}

TEST(convolutions_round_once_with_any_window) {
    rng *r = &random_numbers;
    for (int i = 0; i < 40; i++) {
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
        check_convolutions(c);
    }
}

static void check_with_master_weight(value *y, trga_dtype half) {
    product p;
    begin(&p, y, half, any_float());
    p.inputs[1]->type.dtype = TRGA_F32;
    check(&p.node);
}

TEST(a_master_weight_is_rounded_as_it_is_read) {
    conv_case c = {2, 19, 35, 5, 6, square_window(3, 1, 1, 1, 1)};
    for (int variant = 0; variant < 4; variant++) {
        trga_dtype half = variant & 1 ? TRGA_F16 : TRGA_BF16;
        matmul_attributes m = {false, variant & 2};
        check_with_master_weight(matmul_of((matmul_sizes){1, 2, 75, 39}, m), half);
        check_with_master_weight(matmul_of((matmul_sizes){1, 13, 75, 39}, m), half);
        check_with_master_weight(convolution_of(convolutions[variant / 2], c), half);
    }
}

TEST(attention_rounds_once_across_blocks) {
    for (int variant = 0; variant < 4; variant++) {
        value *inputs[ATTENTION_INPUTS];
        for (int i = 0; i < ATTENTION_INPUTS; i++) {
            inputs[i] = i <= ATTENTION_VALUE
                            ? source(TRGA_SHAPE(2, 141, 38))
                            : source_of(TRGA_I64, LAYOUT_ROW_MAJOR,
                                        i == ATTENTION_SAMPLES ? TRGA_SHAPE(2) : (trga_shape){0});
        }
        attention_attributes a = {2, 0.25F, variant & 1, {0.1F, 3, 0}};
        value *y = graph_add(g, &(node_spec){&op_attention, &a, NULL, inputs, ATTENTION_INPUTS, 2});
        bool backward = variant & 2;
        const node *n =
            (backward ? op_attention.joint_gradient(y->producer, source(y->type.shape)) : y)
                ->producer;
        trga_dtype half = variant & 1 ? TRGA_F16 : TRGA_BF16;
        for (int i = 0; i < operand_count(n); i++) {
            value *v = node_operand(n, i);
            if (v->type.dtype == TRGA_F32 && v != y->producer->outputs[1]) {
                v->type.dtype = half;
            }
        }
        check(n);
    }
}

static uint64_t workspace_of(value *y) {
    product p;
    begin(&p, y, TRGA_BF16, TRGA_BF16);
    uint64_t bytes = launch_on_cpu(&p.node, NULL, NULL, 1);
    end_case();
    return bytes;
}

TEST(a_threads_workspace_stays_small_at_any_batch) {
    enum { LIMIT = 2 << 20 };
    for (int64_t batch = 1; batch <= 4096; batch *= 8) {
        const conv_case cases[] = {{batch, 256, 256, 28, 28, square_window(3, 1, 1, 1, 1)},
                                   {batch, 3, 64, 224, 224, square_window(7, 2, 0, 1, 1)}};
        for (int i = 0; i < COUNT_OF(cases) * COUNT_OF(convolutions); i++) {
            assert_in_range(workspace_of(convolution_of(convolutions[i / 2], cases[i % 2])), 1,
                            LIMIT);
        }
        for (int variant = 0; variant < 4; variant++) {
            matmul_attributes m = {variant & 1, variant & 2};
            assert_in_range(workspace_of(matmul_of((matmul_sizes){1, 128 * batch, 768, 3072}, m)),
                            1, LIMIT);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_rounds_once_across_blocks),
        cmocka_unit_test(convolutions_round_once_across_blocks_and_regions),
        cmocka_unit_test(convolutions_round_once_with_any_window),
        cmocka_unit_test(a_master_weight_is_rounded_as_it_is_read),
        cmocka_unit_test(attention_rounds_once_across_blocks),
        cmocka_unit_test(a_threads_workspace_stays_small_at_any_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
