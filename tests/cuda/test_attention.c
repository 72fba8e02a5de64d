/* Attention at the sizes that reach Tensor Cores, cuDNN and several tiles. */
#include <math.h>

#include "base/numbers.h"
#include "ops/attention.h"
#include "support/gpus.h"
#include "support/probe.h"

typedef struct layer {
    int heads;
    int64_t head_size, queries, keys;
    bool causal, masked;
    double dropout;
} layer;

static const layer layers[] = {
    {2, 16, 37, 37, true, false, 0}, /* this and the next suit cuDNN */
    {3, 8, 9, 21, false, false, 0},    {1, 64, 131, 131, true, false, 0.1}, /* as in GPT-2 */
    {2, 32, 70, 70, false, true, 0.1},                                      /* as in BERT */
    {1, 136, 66, 20, false, false, 0}, /* a head in parts, too large for cuDNN */
    {2, 24, 20, 140, true, true, 0.3}, /* tiles of keys that no query sees */
    {1, 8, 80, 1, false, true, 0},     /* queries that see nothing */
    {1, 72, 67, 67, true, false, 0.2}, /* parts and tiles together */
};

static trga_value *attention(trial *t) {
    const layer *l = &layers[t->rng.seed % COUNT_OF(layers)];
    t->rows = l->keys == 1 ? 4 : 2;
    t->length = l->queries;
    trga_shape keys = TRGA_SHAPE(TRGA_BATCH, l->keys, l->heads * l->head_size);
    trga_value *query =
        trial_operand(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE, keys.dims[2]), -2, 2);
    trga_value *key = trial_operand(t, keys, -2, 2);
    trga_value *values = trial_operand(t, keys, -1, 1);
    trga_value *mask = l->masked ? trial_ids(t, TRGA_SHAPE(TRGA_BATCH, l->keys), 2) : NULL;
    return trga_attention(query, key, values, l->heads,
                          TRGA_OPTIONS(trga_attention_options, .causal = l->causal, .mask = mask,
                                       .dropout = l->dropout));
}

/* Its offsets pass the end of a tile. */
static trga_value *long_cache(trial *t) {
    t->rows = 2;
    t->length = 70;
    t->generates = true;
    trga_value *x = trial_operand(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE, 16), -1, 1);
    return trga_attention(x, trga_sin(x), x, 1,
                          TRGA_OPTIONS(trga_attention_options, .causal = true));
}

/* The second key is masked, and the last two are beyond every query. */
static void attend_beside_nans(trga_dtype dtype) {
    enum { QUERIES = 3, OFFSET = 2, KEYS = 7, FEATURES = 8 };
    probe p = probe_begin("cuda:0");
    value *inputs[ATTENTION_INPUTS];
    for (int i = 0; i <= ATTENTION_VALUE; i++) {
        int64_t length = i == ATTENTION_QUERY ? QUERIES : KEYS;
        inputs[i] = probe_input(&p, TRGA_F32, TRGA_SHAPE(1, length, FEATURES), -1, 1);
    }
    inputs[ATTENTION_MASK] = probe_input(&p, TRGA_I64, TRGA_SHAPE(1, KEYS), 1, 1);
    inputs[ATTENTION_OFFSET] = probe_input(&p, TRGA_I64, TRGA_SCALAR, OFFSET, OFFSET);
    inputs[ATTENTION_RANDOM] = inputs[ATTENTION_OFFSET];
    inputs[ATTENTION_SAMPLES] = probe_input(&p, TRGA_I64, TRGA_SHAPE(1), 0, 0);
    ((int64_t *)probe_data(&p, inputs[ATTENTION_MASK]))[1] = 0;
    for (int i = 0; i < KEYS * FEATURES; i++) {
        if (i / FEATURES == 1 || i / FEATURES >= QUERIES + OFFSET) {
            ((float *)probe_data(&p, inputs[ATTENTION_KEY]))[i] = NAN;
            ((float *)probe_data(&p, inputs[ATTENTION_VALUE]))[i] = NAN;
        }
    }
    attention_attributes a = {.heads = 1, .scale = 1, .causal = true};
    value *y =
        graph_add(p.graph, &(node_spec){&op_attention, &a, NULL, inputs, ATTENTION_INPUTS, 2});
    assert_non_null(y);
    y->type.dtype = dtype;
    for (int i = 0; i <= ATTENTION_VALUE; i++) {
        inputs[i]->type.dtype = dtype;
    }
    probe_check(&p, y, 0);
    probe_end(&p);
}

TEST(keys_that_no_query_sees_may_hold_anything) {
    attend_beside_nans(TRGA_F32);
    attend_beside_nans(TRGA_F16);
}

int main(int argc, char **argv) {
    static const op_case cases[] = {{"attention", attention, COUNT_OF(layers), false},
                                    {"long_cache", long_cache, 1, false},
                                    {0}};
    const struct CMUnitTest tests[] = {cmocka_unit_test(keys_that_no_query_sees_may_hold_anything)};
    int failures = gpu_harness_main(cases, argc, argv);
    return argc > 1 ? failures : failures + cmocka_run_group_tests(tests, NULL, NULL);
}
