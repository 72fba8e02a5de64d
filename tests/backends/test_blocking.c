/* The cpu kernels on shapes large enough to cross the boundaries of their blocks and tasks.
 *
 * The operands are small integers, whose sums are exact in any order. So a kernel must give the
 * very numbers that the reference gives, and one term too many or too few shows. Ops that
 * round are held to a tolerance instead. With half operands, a kernel must give what it gives in
 * F32, rounded once. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/isa.h"
#include "ops/attention.h"
#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/layer_norm.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/optimizer.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "support/random.h"
#include "support/testing.h"

enum { MAX_VALUES = 32, MAX_INPUTS = 12, MAX_OUTPUTS = 3 };

/* The graph of the current case, and the reference's result for each of its values. */
static graph *g;
static void *memory_of[MAX_VALUES];
static rng random_numbers;

static void *allocate_for(const value *v) {
    assert_ok(graph_status(g));
    assert_in_range(v->id, 0, MAX_VALUES - 1);
    return memory_of[v->id] = memory_allocate(1, type_bytes(&v->type));
}

static value *source_of(tensor_type type) {
    if (g == NULL) {
        assert_ok(graph_create(&g));
    }
    home own = {SLOT_FIRST_PORT + g->value_count, 0};
    value *v = graph_source(g, "operand", type, REPLICATED, own);
    void *data = allocate_for(v);
    for (int64_t i = 0, count = shape_elements(&type.shape); i < count; i++) {
        if (type.dtype == TRGA_F32) {
            ((float *)data)[i] = (float)rng_int(&random_numbers, -3, 3);
        } else {
            ((int64_t *)data)[i] = rng_int(&random_numbers, 0, 1000);
        }
    }
    return v;
}

static value *source(trga_shape shape) {
    return source_of((tensor_type){TRGA_F32, parameter_layout(&shape), shape});
}

static value *row_major(trga_shape shape) {
    return source_of((tensor_type){TRGA_F32, LAYOUT_ROW_MAJOR, shape});
}

static void find_inputs(void **inputs, const node *n) {
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = memory_of[n->inputs[i]->id];
    }
}

/* Runs every node on the reference. Returns the last that is not elementwise, or else the first,
 * with those after it as its fused steps. */
static node run_unfused(value **operands) {
    node fused = *g->first;
    for (node *n = g->first; n != NULL; n = n->next) {
        void *inputs[MAX_INPUTS];
        void *outputs[MAX_OUTPUTS];
        find_inputs(inputs, n);
        for (int i = 0; i < n->output_count; i++) {
            outputs[i] = allocate_for(n->outputs[i]);
        }
        n->op->reference(&(kernel_call){n, inputs, outputs});
        if (n == g->first || n->op->scalar == NULL) {
            fused = *n;
            fused.inputs = memcpy(operands, n->inputs, (size_t)n->input_count * sizeof(value *));
        } else {
            int operand = n->input_count > 1 ? fused.input_count++ : -1;
            fused.steps[fused.step_count++] = (fused_step){n->op, n->attributes, operand, false};
            if (operand >= 0) {
                operands[operand] = n->inputs[1];
            }
            fused.outputs = n->outputs;
        }
    }
    return fused;
}

/* NOLINTBEGIN(clang-analyzer-core.*): it forgets the node's counts at every call */
static bool shares_output(const node *n, int input) {
    const value *x = n->inputs[input];
    if (value_has_home(n->outputs[0])) {
        return home_equal(x->home, n->outputs[0]->home);
    }
    return input == 0 && n->op->in_place && x->type.dtype == output_type(n, 0)->dtype;
}

static void launch_on_cpu(void **outputs, const node *n, void *const *given, int threads) {
    void *inputs[MAX_INPUTS];
    for (int i = 0; i < n->input_count; i++) {
        bool shared = outputs[0] != NULL && shares_output(n, i);
        inputs[i] = shared ? memcpy(outputs[0], given[i], type_bytes(input_type(n, i))) : given[i];
    }
    /* NOLINTEND(clang-analyzer-core.*) */
    device d = {&backend_cpu, 0, "cpu:0"};
    stream *s = NULL;
    assert_ok(backend_cpu.stream_create(&s, &d, threads, true));
    arena plans = {0};
    kernel k = {.node = n};
    assert_ok(backend_cpu.prepare(&k, s, &plans));
    void *workspace = memory_allocate_aligned(k.workspace_bytes);
    memset(workspace, 0xFF, k.workspace_bytes);
    kernel_operands operands = {(device_memory **)inputs, (device_memory **)outputs, workspace};
    assert_ok(backend_cpu.launch(s, &k, &operands));
    memory_free(workspace);
    arena_release(&plans);
    backend_cpu.stream_destroy(s);
}

static double element(const void *data, trga_dtype dtype, int64_t index) {
    if (dtype == TRGA_I64) {
        return (double)((const int64_t *)data)[index];
    }
    return dtype == TRGA_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

typedef struct tolerance {
    double relative, absolute;
} tolerance;

static void compare_output(const void *output, const node *n, int index, tolerance within) {
    const tensor_type *type = output_type(n, index);
    for (int64_t i = 0, count = shape_elements(&type->shape); i < count; i++) {
        double actual = element(output, type->dtype, i);
        double expected = element(memory_of[n->outputs[index]->id], type->dtype, i);
        bool close = fabs(actual - expected) <= within.relative * fabs(expected) + within.absolute;
        if (!close && !(isnan(actual) && isnan(expected))) {
            fail_msg("%s, output %d %s on %s: element %lld is %.9g, not %.9g", n->op->name, index,
                     shape_text(&type->shape).chars, getenv("TRIGA_ISA"), (long long)i, actual,
                     expected);
        }
    }
}

/* One thread must come close to the reference, and more must give the same numbers as one. */
static void compare(const node *n, tolerance within) {
    static const int thread_counts[] = {1, 3, 64};
    void *outputs[COUNT_OF(thread_counts)][MAX_OUTPUTS] = {{NULL}};
    void *inputs[MAX_INPUTS];
    find_inputs(inputs, n);
    for (int t = 0; t < COUNT_OF(thread_counts); t++) {
        for (int i = 0; i < n->output_count; i++) {
            size_t bytes = type_bytes(output_type(n, i));
            outputs[t][i] = memset(memory_allocate(1, bytes), 0xFF, bytes);
        }
        launch_on_cpu(outputs[t], n, inputs, thread_counts[t]);
    }
    for (int i = 0; i < n->output_count; i++) {
        const tensor_type *type = output_type(n, i);
        compare_output(outputs[0][i], n, i, within);
        for (int t = 1; t < COUNT_OF(thread_counts); t++) {
            for (int64_t j = 0, count = shape_elements(&type->shape); j < count; j++) {
                double alone = element(outputs[0][i], type->dtype, j);
                double shared = element(outputs[t][i], type->dtype, j);
                if (alone != shared && !(isnan(alone) && isnan(shared))) {
                    fail_msg("%s, output %d on %d %s threads: element %lld is %.9g, not %.9g",
                             n->op->name, i, thread_counts[t], getenv("TRIGA_ISA"), (long long)j,
                             shared, alone);
                }
            }
            memory_free(outputs[t][i]);
        }
        memory_free(outputs[0][i]);
    }
}

/* Of an op that is not a product. The others are what autocast leaves in F32. */
static bool may_be_half(const node *n, int operand) {
    const tensor_type *type = &node_operand(n, operand)->type;
    bool always_f32 =
        n->op == &op_sum_of_squares || (n->op == &op_embedding_backward && operand > 0);
    bool is_statistic = n->op->layout == NEEDS_CHANNELS_LAST && type->shape.rank != 4;
    bool is_chained = n->op->scalar != NULL;
    return type->dtype == TRGA_F32 && (type->shape.rank > 1 || is_chained) && !always_f32 &&
           !is_statistic;
}

/* Operands take their types from `mix` in turn. */
static trga_dtype storage_of(const node *n, int operand, const trga_dtype mix[3]) {
    if (!may_be_half(n, operand)) {
        return node_operand(n, operand)->type.dtype;
    }
    bool is_output =
        operand >= n->input_count || (value_has_home(n->outputs[0]) && shares_output(n, operand));
    return mix[is_output || n->op->precision == PRECISION_MOVE ? 0 : (1 + operand) % 3];
}

static void compare_rounded(const node *n, int output, const void *actual, const void *wide) {
    const tensor_type *type = output_type(n, output);
    size_t size = dtype_size(type->dtype);
    int64_t count = shape_elements(&type->shape);
    char *expected = memory_allocate(1, type_bytes(type));
    dtype_convert(expected, type->dtype, wide, dtype_widened(type->dtype), count);
    for (int64_t i = 0; i < count; i++) {
        size_t at = (size_t)i * size;
        if (memcmp(expected + at, (const char *)actual + at, size) != 0) {
            fail_msg("%s from %s, %s output %d on %s: element %lld is not F32's, rounded",
                     n->op->name, trga_dtype_name(input_type(n, 0)->dtype),
                     trga_dtype_name(type->dtype), output, getenv("TRIGA_ISA"), (long long)i);
        }
    }
    memory_free(expected);
}

static void compare_half(const node *n, const trga_dtype mix[3]) {
    enum { MOST = MAX_INPUTS + MAX_OUTPUTS };
    value values[MOST];
    value *operands[MOST];
    int inputs = n->input_count;
    int count = operand_count(n);
    assert_true(inputs >= 0 && count > inputs && count <= MOST);
    void *stored[MOST] = {NULL};
    void *wide[MOST] = {NULL};
    for (int i = 0; i < count; i++) {
        const value *v = node_operand(n, i);
        values[i] = *v;
        values[i].type.dtype = storage_of(n, i, mix);
        operands[i] = &values[i];
        stored[i] = memory_allocate(1, type_bytes(&values[i].type));
        wide[i] = memory_allocate(1, type_bytes(&v->type));
        if (i < n->input_count) {
            int64_t length = shape_elements(&v->type.shape);
            dtype_convert(stored[i], values[i].type.dtype, memory_of[v->id], v->type.dtype, length);
            dtype_convert(wide[i], v->type.dtype, stored[i], values[i].type.dtype, length);
        }
    }
    node half = *n;
    half.input_count = inputs;
    half.inputs = operands;
    half.outputs = operands + inputs;
    launch_on_cpu(wide + inputs, n, wide, 1);
    launch_on_cpu(stored + inputs, &half, stored, 3);
    for (int i = 0; i < count; i++) {
        if (i >= inputs) {
            compare_rounded(&half, i - inputs, stored[i], wide[i]);
        }
        memory_free(stored[i]);
        memory_free(wide[i]);
    }
}

static void compare_storages(const node *n) {
    static const trga_dtype mixes[][3] = {{TRGA_F16, TRGA_F16, TRGA_F16},
                                          {TRGA_BF16, TRGA_BF16, TRGA_BF16},
                                          {TRGA_F32, TRGA_BF16, TRGA_F16},
                                          {TRGA_F16, TRGA_F32, TRGA_BF16},
                                          {TRGA_BF16, TRGA_F16, TRGA_F32}};
    for (int i = 0; i < COUNT_OF(mixes) && n->op->precision != PRECISION_PRODUCT; i++) {
        compare_half(n, mixes[i]);
    }
}

/* Checks the graph that ends in `result` as one node, and discards it. */
static void check_within(const value *result, tolerance within) {
    static const char *const names[] = {"avx512", "avx2", "neon", "portable"};
    assert_ok(graph_status(g));
    assert_ptr_equal(result->producer, g->last);
    value *operands[MAX_INPUTS];
    node fused = run_unfused(operands);
    for (int i = 0; i < COUNT_OF(names); i++) {
        setenv("TRIGA_ISA", names[i], 1);
        if (is_worth_running(names[i]) && isa_choose(&(isa_choice){0}) == TRGA_OK) {
            compare(&fused, within);
            compare_storages(&fused);
        }
    }
    for (int i = 0; i < g->value_count; i++) {
        memory_free(memory_of[i]);
    }
    graph_free(g);
    g = NULL;
}

static void check(const value *result) {
    check_within(result, (tolerance){0, 0});
}

static value *laid_out(value *v, layout order) {
    assert_ok(graph_status(g));
    v->type.layout = order;
    return v;
}

static value *image(value *v) {
    return laid_out(v, LAYOUT_CHANNELS_LAST);
}

static value *step(const op *operation, value *x, value *operand) {
    value *y = operand != NULL ? emit_binary(operation, x, operand) : emit_unary(operation, x);
    return laid_out(y, x->type.layout);
}

static value *biased_relu(value *x, trga_shape bias) {
    return step(&op_relu, step(&op_add, x, source(bias)), NULL);
}

static value *masked(value *x) {
    return step(&op_relu_backward, x, source_of(x->type));
}

static value *accumulated(value *x) {
    value *total = source_of(x->type);
    return value_succeed(step(&op_add, x, total), total);
}

static value *product(matmul_sizes size, bool transpose_a, bool transpose_b) {
    value *a = source(transpose_a ? TRGA_SHAPE(size.batch, size.k, size.m)
                                  : TRGA_SHAPE(size.batch, size.m, size.k));
    value *b = source(transpose_b ? TRGA_SHAPE(size.batch, size.n, size.k)
                                  : TRGA_SHAPE(size.batch, size.k, size.n));
    matmul_attributes transposes = {transpose_a, transpose_b};
    return APPLY(&op_matmul, &transposes, NULL, a, b);
}

TEST(matmul_is_exact_across_blocks_with_each_epilogue) {
    static const matmul_sizes sizes[] = {{1, 7, 531, 601}, {2, 53, 35, 1301}, {1, 4201, 17, 9},
                                         {1, 5, 3, 20001}, {2, 1, 2101, 43},  {1, 4, 67, 301}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        for (int transposes = 0; transposes < 4; transposes++) {
            bool a = transposes & 1;
            bool b = transposes & 2;
            check(biased_relu(product(sizes[i], a, b), TRGA_SHAPE(sizes[i].n)));
            check(a ? accumulated(product(sizes[i], a, b)) : masked(product(sizes[i], a, b)));
        }
    }
}

typedef struct conv_case {
    int64_t batch, in, out, height, width;
    int64_t kernel, stride, padding, dilation, groups;
} conv_case;

static window square_window(int64_t side, int64_t stride, int64_t padding, int64_t dilation) {
    return (window){{side, side}, {stride, stride}, {padding, padding}, {dilation, dilation}, 1, 0};
}

static void check_convolution(conv_case c) {
    window w = square_window(c.kernel, c.stride, c.padding, c.dilation);
    w.groups = c.groups;
    trga_shape x = TRGA_SHAPE(c.batch, c.in, c.height, c.width);
    trga_shape weight = TRGA_SHAPE(c.out, c.in / c.groups, c.kernel, c.kernel);
    trga_shape y = TRGA_SHAPE(c.batch, c.out, c.height, c.width);
    assert_ok(window_slide(&y, &w));
    check(biased_relu(image(APPLY(&op_conv2d, &w, NULL, source(x), source(weight))),
                      TRGA_SHAPE(c.out, 1, 1)));
    check(masked(image(APPLY(&op_conv2d_backward_input, &w, &x, source(y), source(weight)))));
    check(image(APPLY(&op_conv2d_backward_input, &w, &x, source(y), source(weight))));
    check(accumulated(image(APPLY(&op_conv2d_backward_weight, &w, &weight, source(y), source(x)))));
}

TEST(convolutions_are_exact_across_blocks_and_regions) {
    static const conv_case cases[] = {
        {7, 1, 20, 28, 28, 3, 1, 0, 1, 1},  /* many rows, and few channels */
        {2, 20, 50, 13, 13, 5, 1, 0, 1, 1}, /* channels that fill no vector */
        {2, 3, 19, 37, 30, 7, 2, 3, 1, 1},  /* taps that run on into each other */
        {1, 2, 70, 5, 300, 3, 1, 4, 1, 1},  /* a line in several bands, and several panels */
        {2, 1, 1, 70, 3, 2, 1, 0, 1, 1},    /* many narrow lines */
        {2, 150, 147, 3, 4, 3, 1, 1, 1, 1}, /* several blocks of channels */
        {3, 128, 70, 2, 2, 3, 1, 1, 1, 1},  /* mostly padding */
        {7, 64, 65, 1, 1, 3, 1, 1, 1, 1},   /* taps that are never used */
        {2, 70, 275, 7, 6, 1, 2, 0, 1, 1},  /* inputs that are never used */
        {2, 66, 36, 17, 21, 3, 2, 5, 2, 2}, /* outputs that see only padding */
        {3, 5, 10, 19, 19, 4, 3, 2, 2, 5},  /* a channel to each group */
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_convolution(cases[i]);
    }
}

TEST(depthwise_convolutions_are_exact_across_bands_and_parts) {
    static const conv_case cases[] = {
        {2, 35, 35, 23, 51, 3, 1, 1, 1,
         35}, /* several bands and parts, and lines longer than a chunk */
        {9, 149, 149, 3, 2, 3, 1, 1, 1, 149}, /* bands of several images, and blocks of channels */
        {2, 48, 48, 30, 29, 3, 2, 1, 1, 48},  /* regions whose lines interleave */
        {2, 3, 3, 9, 11, 5, 3, 9, 2, 3},      /* outputs that see only padding */
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_convolution(cases[i]);
    }
}

TEST(products_clamp_in_their_epilogue) {
    scalar_pair bounds = {-1, 2};
    matmul_sizes size = {1, 9, 75, 3};
    value *y = product(size, false, false);
    check(laid_out(APPLY(&op_clamp, &bounds, NULL, y), y->type.layout));
    y = product(size, false, false);
    check(
        laid_out(APPLY(&op_clamp_backward, &bounds, NULL, y, source_of(y->type)), y->type.layout));
}

TEST(pooling_is_exact_across_bands) {
    trga_shape x = TRGA_SHAPE(3, 21, 37, 30);
    for (int64_t side = 2; side <= 4; side += 2) {
        window w = square_window(side, 2, side / 4, 1);
        trga_shape y = x;
        assert_ok(window_slide(&y, &w));
        check(image(APPLY(&op_max_pool2d, &w, NULL, source(x))));
        check(image(APPLY(&op_avg_pool2d, &w, NULL, source(x))));
        check(masked(image(APPLY(&op_max_pool2d_backward, &w, NULL, source(y), source(x)))));
        check(masked(image(APPLY(&op_avg_pool2d_backward, &w, &x, source(y)))));
    }
}

TEST(reductions_are_exact_across_stages) {
    const trga_shape shapes[] = {TRGA_SHAPE(300, 3, 2, 19), TRGA_SHAPE(2, 1100, 5, 7)};
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
        layout order = i % 2 == 0 ? LAYOUT_ROW_MAJOR : LAYOUT_CHANNELS_LAST;
        for (axis_set axes = 1; axes < 16; axes += 2) {
            value *x = source_of((tensor_type){TRGA_F32, order, shapes[i / 2]});
            check(laid_out(APPLY(axes == 3 ? &op_amax : &op_sum, &axes, NULL, x), order));
        }
    }
    check(APPLY(&op_sum, &(axis_set){1}, NULL, source(TRGA_SHAPE(70000, 2))));
    check(APPLY(&op_sum_of_squares, NULL, NULL, source(TRGA_SHAPE(40001)), source(TRGA_SHAPE(0)),
                source(TRGA_SHAPE(3)), source(TRGA_SHAPE(33000))));
}

TEST(copies_and_chains_are_exact_across_blocks) {
    trga_shape shape = TRGA_SHAPE(3, 70, 15, 19);
    check(laid_out(APPLY(&op_copy, NULL, NULL, source(shape)), LAYOUT_ROW_MAJOR));
    check(image(APPLY(&op_copy, NULL, NULL, row_major(shape))));
    permutation order = {{2, 3, 0, 1}};
    check(laid_out(APPLY(&op_permute, &order, NULL, row_major(shape)), LAYOUT_ROW_MAJOR));
    check(image(APPLY(&op_concat, &(int){1}, NULL, source(shape), source(shape))));

    value *x = step(&op_sub, source(shape), source(TRGA_SHAPE(70, 1, 1)));
    x = step(&op_mul, x, source((trga_shape){0}));
    check(accumulated(step(&op_maximum, x, source(TRGA_SHAPE(15, 1)))));
    check(step(&op_cast, source(shape), NULL));
    check(masked(step(&op_cast, source(shape), NULL)));
}

static value *integers(trga_shape shape) {
    return source_of((tensor_type){.dtype = TRGA_I64, .shape = shape});
}

TEST(dropout_has_the_same_mask_across_blocks) {
    dropout_attributes d = {0.3F, 7, 0};
    trga_shape shape = TRGA_SHAPE(4, 19, 15, 21);
    for (layout order = LAYOUT_ROW_MAJOR; order <= LAYOUT_CHANNELS_LAST; order++) {
        value *x = source_of((tensor_type){TRGA_F32, order, shape});
        value *key = integers((trga_shape){0});
        check(laid_out(APPLY(&op_dropout, &d, NULL, x, key, integers(TRGA_SHAPE(2))), order));
    }
}

TEST(softmax_stays_accurate_over_a_large_vocabulary) {
    trga_shape logits = TRGA_SHAPE(3, 50257);
    float smoothing = 0.1F;
    tolerance within = {2e-6, 0};
    check_within(APPLY(&op_softmax, NULL, NULL, source(logits)), within);
    check_within(APPLY(&op_log_softmax, NULL, NULL, source(logits)), within);
    check_within(
        APPLY(&op_cross_entropy, &smoothing, NULL, source(logits), integers(TRGA_SHAPE(3))),
        within);
    float sharp = 0;
    check_within(APPLY(&op_cross_entropy_backward, &sharp, NULL, source(logits),
                       integers(TRGA_SHAPE(3)), source(TRGA_SHAPE(3))),
                 within);
}

static float *floats_of(const value *v) {
    return memory_of[v->id];
}

static value *scattered(trga_shape shape, double low, double high) {
    value *v = row_major(shape);
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        floats_of(v)[i] = rng_float(&random_numbers, low, high);
    }
    return v;
}

TEST(argmax_finds_the_first_greatest_across_pieces) {
    value *ties = source(TRGA_SHAPE(40, 1001));
    floats_of(ties)[700] = floats_of(ties)[1000] = 9;
    floats_of(ties)[699] = NAN;
    check(APPLY(&op_argmax, NULL, NULL, ties));
    check(APPLY(&op_argmax, NULL, NULL, scattered(TRGA_SHAPE(40, 1001), -1, 1)));
}

/* Some ids are past the end of the table. */
TEST(embeddings_are_exact_across_threads_and_into_a_sum) {
    trga_shape table = TRGA_SHAPE(990, 67);
    int64_t padding_id = 5;
    check(APPLY(&op_embedding, &padding_id, NULL, integers(TRGA_SHAPE(3, 900)), source(table)));
    for (int adds = 0; adds < 2; adds++) {
        value *gradient = APPLY(&op_embedding_backward, &padding_id, &table,
                                source(TRGA_SHAPE(3, 900, 67)), integers(TRGA_SHAPE(3, 900)));
        check(adds ? accumulated(gradient) : gradient);
    }
}

TEST(layer_norm_stays_accurate_across_pieces_and_far_from_zero) {
    trga_shape x = TRGA_SHAPE(3, 47, 771);
    trga_shape row = TRGA_SHAPE(771);
    double epsilon = 1e-5;
    for (int centre = 0; centre <= 1000; centre += 1000) {
        check_within(APPLY(&op_layer_norm, &epsilon, NULL, scattered(x, centre - 1, centre + 1),
                           source(row), source(row)),
                     (tolerance){2e-6, 2e-6});
        value *inputs[] = {scattered(x, -1, 1), scattered(x, centre - 1, centre + 1), source(row)};
        check_within(
            graph_add(g, &(node_spec){&op_layer_norm_backward, &epsilon, NULL, inputs, 3, 3}),
            (tolerance){2e-6, 2e-5});
    }
}

/* One has more channels than a block has elements. */
TEST(batch_norm_matches_across_pieces_and_blocks) {
    const trga_shape shapes[] = {TRGA_SHAPE(3, 37, 15, 19), TRGA_SHAPE(2, 2101, 1, 3)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        trga_shape x = shapes[i];
        trga_shape row = TRGA_SHAPE(x.dims[1]);
        trga_shape statistics = TRGA_SHAPE(STATISTIC_ROWS, x.dims[1]);
        trga_shape sums = TRGA_SHAPE(SUM_ROWS, x.dims[1]);
        check(APPLY(&op_channel_moments, NULL, NULL, source(x)));
        check(APPLY(&op_normalize_sums, NULL, NULL, source(x), source(x), source(statistics)));
        for (int steps = 0; steps < 2; steps++) {
            value *y = image(APPLY(&op_normalize, NULL, NULL, source(x), source(statistics),
                                   source(row), source(row)));
            check(steps ? biased_relu(y, x) : y);
        }
        check(image(APPLY(&op_normalize_backward, NULL, NULL, source(x), source(x),
                          source(statistics), source(row), source(sums))));
    }
}

typedef struct attention_case {
    attention_sizes size;
    bool causal;
    int64_t offset;
    float dropout;
} attention_case;

static void spoil_key(value **inputs, int64_t key) {
    int64_t features = inputs[ATTENTION_KEY]->type.shape.dims[2];
    floats_of(inputs[ATTENTION_KEY])[key * features] = NAN;
    floats_of(inputs[ATTENTION_VALUE])[key * features] = NAN;
}

/* The mask has holes, hides a whole first block of sample 0, and pads sample 1. A key that is
 * masked, or that no causal query reaches, is NaN. */
static void make_attention_inputs(value **inputs, attention_case c) {
    attention_sizes s = c.size;
    inputs[ATTENTION_QUERY] =
        scattered(TRGA_SHAPE(s.batch, s.queries, s.heads * s.head_size), -2, 2);
    for (int i = ATTENTION_KEY; i <= ATTENTION_VALUE; i++) {
        inputs[i] = scattered(TRGA_SHAPE(s.batch, s.keys, s.heads * s.head_size), -2, 2);
    }
    inputs[ATTENTION_MASK] = integers(s.has_mask ? TRGA_SHAPE(s.batch, s.keys) : (trga_shape){0});
    inputs[ATTENTION_OFFSET] = integers((trga_shape){0});
    inputs[ATTENTION_RANDOM] = integers((trga_shape){0});
    inputs[ATTENTION_SAMPLES] = integers(TRGA_SHAPE(s.batch));
    *(int64_t *)memory_of[inputs[ATTENTION_OFFSET]->id] = c.offset;
    for (int64_t i = 0; i < s.batch * s.keys; i++) {
        bool hidden = s.has_mask && (i < 130 || i > s.keys + 70 || rng_one_in(&random_numbers, 5));
        if (s.has_mask) {
            ((int64_t *)memory_of[inputs[ATTENTION_MASK]->id])[i] = !hidden;
        }
        if (hidden || (c.causal && i % s.keys >= s.queries + c.offset)) {
            spoil_key(inputs, i);
        }
    }
}

static value *attend(value **inputs, const attention_case *c) {
    attention_attributes a = {
        c->size.heads, 1 / sqrtf((float)c->size.head_size), c->causal, {c->dropout, 3, 0}};
    return graph_add(g, &(node_spec){&op_attention, &a, NULL, inputs, ATTENTION_INPUTS, 2});
}

TEST(attention_matches_across_blocks_and_reads_no_hidden_key) {
    static const attention_case cases[] = {
        {{1, 2, 261, 261, 9, false}, true, 0, 0.2F}, {{2, 1, 150, 270, 19, true}, false, 0, 0.1F},
        {{2, 2, 140, 300, 8, true}, true, 101, 0}, /* some queries see nothing */
        {{1, 1, 40, 45, 83, false}, false, 0, 0},  /* a head wider than a panel */
        {{2, 3, 1, 400, 16, false}, true, 257, 0}, /* one step of generation */
    };
    tolerance within = {1e-5, 1e-5};
    value *inputs[ATTENTION_INPUTS];
    for (int i = 0; i < COUNT_OF(cases); i++) {
        make_attention_inputs(inputs, cases[i]);
        check_within(attend(inputs, &cases[i]), within);
        make_attention_inputs(inputs, cases[i]);
        value *y = attend(inputs, &cases[i]);
        check_within(op_attention.joint_gradient(y->producer, scattered(y->type.shape, -1, 1)),
                     within);
    }
}

TEST(a_nan_reaches_only_the_queries_that_see_it) {
    attention_case c = {{1, 1, 150, 150, 5, false}, true, 0, 0};
    value *inputs[ATTENTION_INPUTS];
    make_attention_inputs(inputs, c);
    floats_of(inputs[ATTENTION_VALUE])[50 * 5 + 2] = NAN;
    spoil_key(inputs, 140);
    check_within(attend(inputs, &c), (tolerance){1e-5, 1e-5});
}

int main(void) {
    (void)setenv("TRIGA_WINOGRAD", "off", 1); /* which is not exact, and has tests of its own */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_is_exact_across_blocks_with_each_epilogue),
        cmocka_unit_test(convolutions_are_exact_across_blocks_and_regions),
        cmocka_unit_test(depthwise_convolutions_are_exact_across_bands_and_parts),
        cmocka_unit_test(products_clamp_in_their_epilogue),
        cmocka_unit_test(pooling_is_exact_across_bands),
        cmocka_unit_test(reductions_are_exact_across_stages),
        cmocka_unit_test(copies_and_chains_are_exact_across_blocks),
        cmocka_unit_test(dropout_has_the_same_mask_across_blocks),
        cmocka_unit_test(softmax_stays_accurate_over_a_large_vocabulary),
        cmocka_unit_test(argmax_finds_the_first_greatest_across_pieces),
        cmocka_unit_test(embeddings_are_exact_across_threads_and_into_a_sum),
        cmocka_unit_test(layer_norm_stays_accurate_across_pieces_and_far_from_zero),
        cmocka_unit_test(batch_norm_matches_across_pieces_and_blocks),
        cmocka_unit_test(attention_matches_across_blocks_and_reads_no_hidden_key),
        cmocka_unit_test(a_nan_reaches_only_the_queries_that_see_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
