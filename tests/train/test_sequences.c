/* Training on sequences: padding, placement, memory and limits. */
#include "base/numbers.h"
#include "data/loader.h"
#include "support/models.h"
#include "support/random.h"
#include "support/transformer.h"

enum { ROWS = 7, VOCABULARY = 19, POSITIONS = 40, LONGEST = 11, TENSORS = 3 };

typedef struct batch {
    trga_tensor *tensors[TENSORS];
    int count;
} batch;

/* The same samples, of unequal lengths, whatever they are padded to. */
static batch make_batch(const transformer *t, int64_t length, uint64_t seed) {
    static int64_t ids[ROWS * POSITIONS];
    static int64_t mask[ROWS * POSITIONS];
    static int64_t labels[ROWS * POSITIONS];
    rng r = {seed, 0};
    for (int64_t row = 0; row < ROWS; row++) {
        int64_t own = rng_int(&r, 1, LONGEST);
        for (int64_t i = 0, at = row * length; i < length; i++, at++) {
            mask[at] = i < own;
            ids[at] = i < own ? rng_int(&r, 0, VOCABULARY - 1) : length % VOCABULARY;
            labels[at] = i < own ? rng_int(&r, 0, VOCABULARY - 1) : TRGA_IGNORE_LABEL;
        }
    }
    batch b = {0};
    const int64_t *const columns[] = {ids, t->causal ? NULL : mask, labels};
    for (int i = 0; i < TENSORS; i++) {
        if (columns[i] != NULL) {
            b.tensors[b.count++] =
                make_tensor("cpu", TRGA_I64, TRGA_SHAPE(ROWS, length), columns[i]);
        }
    }
    return b;
}

static void free_batch(batch *b) {
    for (int i = 0; i < b->count; i++) {
        trga_tensor_free(b->tensors[i]);
    }
}

static double train(trga_model *model, const transformer *t, int64_t length) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0.3;
    recipe.batch_size = ROWS;
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    trga_step_result result = TRGA_INIT(trga_step_result);
    for (uint64_t step = 0; step < 4; step++) {
        batch b = make_batch(t, length, step);
        assert_ok(trga_trainer_step(&result, trainer, b.tensors, b.count));
        free_batch(&b);
    }
    trga_trainer_free(trainer);
    return result.loss;
}

TEST(neither_padding_nor_placement_changes_training_with_dropout) {
    for (int causal = 0; causal < 2; causal++) {
        transformer t = {VOCABULARY, POSITIONS, 12, 2, 0.2, causal};
        trga_model *tight = make_transformer(&t, "cpu", 1);
        trga_model *padded = make_transformer(&t, "cpu", 1);
        trga_model *spread = make_transformer(&t, "cpu:0-2", 2);
        double loss = train(tight, &t, LONGEST);
        assert_close(train(padded, &t, POSITIONS), loss, 1e-5);
        assert_close(train(spread, &t, 16), loss, 1e-5);
        assert_true(weight_distance(tight, padded) < 1e-5);
        assert_true(weight_distance(tight, spread) < 1e-5);
        trga_model_free(tight);
        trga_model_free(padded);
        trga_model_free(spread);
    }
}

static uint64_t activation_bytes(const transformer *t, int64_t length) {
    trga_model *model = make_transformer(t, "cpu", 1);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = 2;
    recipe.seq_len = length;
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
    assert_ok(trga_model_memory(&plan, model));
    trga_trainer_free(trainer);
    trga_model_free(model);
    return plan.activations + plan.workspace;
}

TEST(memory_is_linear_in_the_length) {
    transformer t = {VOCABULARY, 1 << 14, 16, 1, 0.1, true};
    assert_true((double)activation_bytes(&t, 1 << 14) <
                4.1 * (double)activation_bytes(&t, 1 << 12));
}

/* The table is as large as the logits, so a second copy of either would show. */
TEST(logits_are_held_once_and_a_tied_gradient_only_at_its_home) {
    transformer t = {1 << 16, 64, 128, 1, 0, true};
    double logits = 2.0 * 64 * (1 << 16) * sizeof(float);
    assert_true((double)activation_bytes(&t, 64) < 1.25 * logits);
}

TEST(vectors_can_be_spared_weight_decay) {
    transformer t = {VOCABULARY, POSITIONS, 12, 1, 0, true};
    trga_model *models[3];
    for (int i = 0; i < COUNT_OF(models); i++) {
        trga_recipe recipe = TRGA_RECIPE_ADAMW;
        recipe.weight_decay = i == 0 ? 0 : 100;
        recipe.decay_matrices_only = i == 2;
        models[i] = make_transformer(&t, "cpu", 1);
        trga_trainer *trainer = NULL;
        batch b = make_batch(&t, LONGEST, 0);
        assert_ok(trga_trainer_create(&trainer, models[i], &recipe));
        assert_ok(trga_trainer_step(NULL, trainer, b.tensors, b.count));
        trga_trainer_free(trainer);
        free_batch(&b);
    }
    float undecayed = parameter_at(models[0], "0.norm.weight", 1);
    assert_close(parameter_at(models[1], "0.norm.weight", 1), undecayed - 0.1, 1e-5);
    assert_true(parameter_at(models[2], "0.norm.weight", 1) == undecayed);
    assert_true(parameter_at(models[2], "0.up.weight", 1) ==
                parameter_at(models[1], "0.up.weight", 1));
    for (int i = 0; i < COUNT_OF(models); i++) {
        trga_model_free(models[i]);
    }
}

TEST(lengths_and_ids_that_the_model_cannot_take_are_refused) {
    transformer t = {VOCABULARY, LONGEST, 12, 1, 0, false};
    trga_model *model = make_transformer(&t, "cpu", 1);
    assert_int_equal(trga_model_longest_sequence(model), LONGEST);
    batch fitting = make_batch(&t, LONGEST, 0);
    batch longer = make_batch(&t, LONGEST + 1, 0);
    trga_tensor *y = NULL;
    assert_fails(trga_model_predict(&y, 1, model, longer.tensors, 2, NULL), TRGA_ERROR_INVALID,
                 "12 tokens, but the model has only 11 positions");
    assert_fails(trga_model_predict(&y, 1, model,
                                    (trga_tensor *[]){fitting.tensors[0], longer.tensors[1]}, 2,
                                    NULL),
                 TRGA_ERROR_INVALID, "'ids' has sequences of 11 but 'mask' of 12");
    assert_fails(trga_model_predict(&y, 1, model,
                                    (trga_tensor *[]){fitting.tensors[2], fitting.tensors[1]}, 2,
                                    NULL),
                 TRGA_ERROR_INVALID, "is -100, but the model's ids run from 0 to 18");
    free_batch(&fitting);
    free_batch(&longer);
    trga_model_free(model);
}

TEST(padded_lengths_are_few_and_close) {
    int distinct = 0;
    for (int64_t length = 1; length <= 1024; length++) {
        int64_t padded = loader_padded_length(length);
        assert_in_range(padded, length, length + max_i64(7, length / 8));
        assert_int_equal(padded % 8, 0);
        distinct += padded == length;
    }
    assert_int_equal(distinct, 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neither_padding_nor_placement_changes_training_with_dropout),
        cmocka_unit_test(memory_is_linear_in_the_length),
        cmocka_unit_test(logits_are_held_once_and_a_tied_gradient_only_at_its_home),
        cmocka_unit_test(vectors_can_be_spared_weight_decay),
        cmocka_unit_test(lengths_and_ids_that_the_model_cannot_take_are_refused),
        cmocka_unit_test(padded_lengths_are_few_and_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
