#include <math.h>

#include "base/numbers.h"
#include "readers/text_files.h"

#define PREDICT(...) TRGA_OPTIONS(trga_predict_options, __VA_ARGS__)

enum { MOST_RESULTS = 8, MOST_LOGITS = 512 };

typedef struct results {
    int count;
    short_text inputs[MOST_RESULTS];
    int64_t classes[MOST_RESULTS];
    double logits[MOST_RESULTS][MOST_LOGITS];
} results;

static bool keep(const trga_prediction *it, void *user) {
    results *r = user;
    assert_true(it->value_count <= MOST_LOGITS && it->label != NULL);
    text_append(r->inputs[r->count].chars, sizeof(short_text), "%s", it->input);
    r->classes[r->count] = it->class_index;
    memcpy(r->logits[r->count++], it->values, (size_t)it->value_count * sizeof(double));
    return true;
}

static trga_model *model_for(const char *name, trga_task task) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(&model, name, TRGA_OPTIONS(trga_model_options, .task = task)));
    return model;
}

/* A row of results is what the model gives for the text alone, unpadded, at `position`. */
static void assert_logits(const results *r, int row, trga_model *model, const char *text,
                          const char *pair, int64_t position) {
    const trga_tokens *tokens = NULL;
    assert_ok(trga_tokenizer_encode(&tokens, bert, text, strlen(text),
                                    TRGA_OPTIONS(trga_encode_options, .pair = pair,
                                                 .pair_length = pair != NULL ? strlen(pair) : 0)));
    int64_t ones[LONGEST_TEST_SAMPLE];
    for (int i = 0; i < COUNT_OF(ones); i++) {
        ones[i] = 1;
    }
    const int64_t *fields[] = {tokens->ids, tokens->type_ids, ones};
    trga_tensor *inputs[TEXT_INPUTS];
    trga_tensor *output = NULL;
    for (int i = 0; i < TEXT_INPUTS; i++) {
        assert_string_equal(trga_model_input(model, i)->name, text_input_names[i]);
        assert_ok(trga_tensor_create(&inputs[i], trga_model_device(model, 0), TRGA_I64,
                                     TRGA_SHAPE(1, tokens->count), fields[i]));
    }
    assert_ok(trga_model_predict(&output, 1, model, inputs, TEXT_INPUTS, NULL));
    const trga_shape *shape = &trga_model_output(model, 0)->shape;
    int64_t width = shape->dims[shape->rank - 1];
    static float logits[32 * MOST_LOGITS];
    assert_ok(trga_tensor_read(
        output, logits, (size_t)(width * (shape->rank == 3 ? tokens->count : 1)) * sizeof(float)));
    for (int64_t i = 0; i < width; i++) {
        assert_true(fabs(r->logits[row][i] - logits[position * width + i]) < 1e-5);
        assert_true(r->logits[row][i] <= r->logits[row][r->classes[row]]);
    }
    trga_tensor_free(output);
    for (int i = 0; i < TEXT_INPUTS; i++) {
        trga_tensor_free(inputs[i]);
    }
}

TEST(strings_lines_and_rows_are_classified_as_if_alone) {
    trga_model *model = model_for("bert-tiny", TRGA_TASK_CLASSIFICATION);
    const char *const texts[] = {"a longer, finer text", "", "short"};
    const char *const paths[] = {"t.txt", "t.csv"};
    scratch_write_text("t.txt", "a longer, finer text\r\n\r\nshort\r\n");
    scratch_write_text("t.csv", "id,text\n1,\"a longer, finer text\"\n2,\n3,short\n");
    results literal = {0};
    results files = {0};
    results pairs = {0};
    assert_ok(trga_predict_texts(model, texts, 3, keep, &literal, NULL));
    assert_ok(trga_predict_files(model, paths, 2, keep, &files, PREDICT(.batch_size = 2)));
    assert_ok(trga_predict_texts(model, texts, 2, keep, &pairs, PREDICT(.pairs = texts + 1)));
    assert_true(literal.count == 3 && files.count == 6 && pairs.count == 2);
    for (int i = 0; i < files.count; i++) {
        assert_logits(&literal, i % 3, model, texts[i % 3], NULL, 0);
        assert_logits(&files, i, model, texts[i % 3], NULL, 0);
        assert_logits(&pairs, i % 2, model, texts[i % 2], texts[i % 2 + 1], 0);
    }
    assert_string_equal(literal.inputs[2].chars, "short");
    assert_string_equal(files.inputs[2].chars, "t.txt:3");
    assert_string_equal(files.inputs[3].chars, "t.csv:2");

    results cut = {0};
    assert_ok(trga_predict_texts(model, texts, 3, keep, &cut, PREDICT(.seq_len = 10)));
    assert_logits(&cut, 0, model, "a longer", NULL, 0);
    assert_contains(scratch_log(), "1 of 3 samples are cut to 10 tokens, which drops 12 tokens");
    assert_fails(trga_predict_texts(model, texts, 1, keep, &cut, PREDICT(.seq_len = 100000)),
                 TRGA_ERROR_INVALID, "positions");
    assert_fails(trga_predict_texts(model, (const char *const[]){"a\xFF"}, 1, keep, &cut, NULL),
                 TRGA_ERROR_INVALID, "UTF-8");
    trga_model_free(model);
}

TEST(a_masked_model_fills_in_one_mask) {
    trga_model *model = model_for("bert-tiny", TRGA_TASK_MLM);
    const char *const texts[] = {"ab[MASK]d", "[MASK] and more", "none"};
    results r = {0};
    assert_fails(trga_predict_texts(model, texts, 3, keep, &r, PREDICT(.batch_size = 4)),
                 TRGA_ERROR_INVALID, "\"none\": it has 0 mask tokens");
    assert_int_equal(r.count, 2);
    assert_logits(&r, 0, model, texts[0], NULL, 3);
    assert_logits(&r, 1, model, texts[1], NULL, 1);
    trga_model_free(model);
}

TEST(other_models_refuse_texts) {
    const char *const text = "words";
    trga_model *model = model_for("gpt2-tiny", TRGA_TASK_INFER);
    assert_fails(trga_predict_texts(model, &text, 1, keep, NULL, NULL), TRGA_ERROR_UNSUPPORTED,
                 "generate");
    trga_model_free(model);
    model = model_for("lenet", TRGA_TASK_INFER);
    assert_fails(trga_predict_texts(model, &text, 1, keep, NULL, NULL), TRGA_ERROR_INVALID,
                 "no tokenizer");
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEXT_TEST(strings_lines_and_rows_are_classified_as_if_alone),
        TEXT_TEST(a_masked_model_fills_in_one_mask),
        TEXT_TEST(other_models_refuse_texts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
