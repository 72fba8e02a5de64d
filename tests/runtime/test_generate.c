#include <math.h>

#include "base/numbers.h"
#include "runtime/sampling.h"
#include "support/models.h"
#include "support/transformer.h"

enum { VOCABULARY = 23, POSITIONS = 80, MOST_TOKENS = 200 };

static const transformer causal = {VOCABULARY, POSITIONS, 16, 2, 0.1, true};

typedef struct text {
    int64_t ids[MOST_TOKENS];
    int64_t count, stop_at;
} text;

static bool keep(int64_t id, void *user) {
    text *t = user;
    t->ids[t->count++] = id;
    return t->count != t->stop_at;
}

static text prompt_of(int64_t count) {
    text t = {.count = count};
    for (int64_t i = 0; i < count; i++) {
        t.ids[i] = (i * i + 3) % VOCABULARY;
    }
    return t;
}

static text continued(trga_model *model, int64_t prompt, const trga_generate_options *options) {
    text t = prompt_of(prompt);
    assert_ok(trga_generate(model, t.ids, t.count, keep, &t, options));
    return t;
}

/* From a whole forward pass, with no cache. */
static int64_t likeliest_after(trga_model *model, const int64_t *ids, int64_t count) {
    static float logits[POSITIONS][VOCABULARY];
    trga_tensor *x = make_tensor("cpu", TRGA_I64, TRGA_SHAPE(1, count), ids);
    trga_tensor *y = NULL;
    assert_ok(trga_model_predict(&y, 1, model, &x, 1, NULL));
    assert_ok(trga_tensor_read(y, logits, trga_tensor_bytes(y)));
    trga_tensor_free(x);
    trga_tensor_free(y);
    int64_t best = 0;
    for (int64_t i = 0; i < VOCABULARY; i++) {
        best = logits[count - 1][i] > logits[count - 1][best] ? i : best;
    }
    return best;
}

TEST(greedy_tokens_are_those_of_whole_passes_also_past_the_last_position) {
    enum { PROMPT = 70, NEW = 30 };
    const char *const placements[] = {"cpu", "cpu:0-2"};
    for (int p = 0; p < COUNT_OF(placements); p++) {
        trga_model *model = make_transformer(&causal, placements[p], 1 + p);
        text t = continued(model, PROMPT, TRGA_OPTIONS(trga_generate_options, .max_tokens = NEW));
        assert_int_equal(t.count, PROMPT + NEW);
        for (int64_t i = PROMPT; i < t.count; i++) {
            int64_t first = i <= POSITIONS ? 0 : POSITIONS / 2;
            assert_int_equal(t.ids[i], likeliest_after(model, t.ids + first, i - first));
        }
        trga_model_free(model);
    }
}

TEST(a_context_keeps_the_end_of_the_prompt) {
    trga_model *model = make_transformer(&causal, "cpu", 1);
    text t =
        continued(model, 20, TRGA_OPTIONS(trga_generate_options, .max_tokens = 2, .context = 8));
    assert_int_equal(t.ids[20], likeliest_after(model, t.ids + 12, 8));
    assert_int_equal(t.ids[21], likeliest_after(model, t.ids + 16, 5));
    trga_model_free(model);
}

TEST(the_seed_decides_the_draws_and_the_callback_can_stop_them) {
    trga_model *model = make_transformer(&causal, "cpu", 1);
    trga_generate_options o = {sizeof o, .max_tokens = 20, .temperature = 2, .seed = 5};
    text first = continued(model, 3, &o);
    assert_memory_equal(first.ids, continued(model, 3, &o).ids, sizeof first.ids);
    o.seed++;
    assert_memory_not_equal(first.ids, continued(model, 3, &o).ids, sizeof first.ids);
    text t = prompt_of(3);
    t.stop_at = 5;
    assert_ok(trga_generate(model, t.ids, t.count, keep, &t, &o));
    assert_int_equal(t.count, 5);
    trga_model_free(model);
}

TEST(draws_follow_the_softmax_of_the_greatest_logits) {
    enum { DRAWS = 10000 };
    const float logits[] = {logf(4), -INFINITY, logf(1), logf(9), logf(0.5F), logf(16)};
    const double at_two_of_four[] = {0.2, 0, 0.1, 0.3, 0, 0.4};
    float scratch[COUNT_OF(logits)];
    int counts[COUNT_OF(logits)] = {0};
    for (int i = 0; i < DRAWS; i++) {
        counts[sample_logits(
            &(sampling){logits, COUNT_OF(logits), 2, 4, (i + 0.5) / DRAWS, scratch})]++;
    }
    for (int i = 0; i < COUNT_OF(logits); i++) {
        assert_int_equal(counts[i], lround(at_two_of_four[i] * DRAWS));
    }
    assert_int_equal(sample_logits(&(sampling){(const float[]){1, NAN}, 2, 0, 0, 0.5, scratch}),
                     -1);
}

static void build_running_sum(trga_graph *g) {
    trga_value *ids = trga_input(g, "ids", TRGA_I64, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE));
    trga_value *x = trga_embedding(ids, "words", VOCABULARY, VOCABULARY, NULL);
    trga_output(trga_add(x, trga_sum(x, 1, true)), "logits");
}

TEST(bad_requests_and_other_models_are_refused) {
    trga_model *model = make_transformer(&causal, "cpu", 1);
    text t = prompt_of(POSITIONS + 1);
    assert_fails(trga_generate(model, t.ids, t.count, keep, &t, NULL), TRGA_ERROR_INVALID,
                 "81 tokens, but the model has only 80 positions");
    assert_fails(trga_generate(model, t.ids, 0, keep, &t, NULL), TRGA_ERROR_INVALID, "no tokens");
    assert_fails(trga_generate(model, (const int64_t[]){VOCABULARY}, 1, keep, &t, NULL),
                 TRGA_ERROR_INVALID, "ids run from 0 to 22");
    assert_fails(trga_generate(model, t.ids, 1, keep, &t,
                               TRGA_OPTIONS(trga_generate_options, .temperature = NAN)),
                 TRGA_ERROR_INVALID, "temperature");
    trga_model_free(model);
    model = make_model(build_classifier, "cpu", 1);
    assert_fails(trga_generate(model, t.ids, 1, keep, &t, NULL), TRGA_ERROR_UNSUPPORTED,
                 "only a causal language model");
    trga_model_free(model);
    model = make_model(build_running_sum, "cpu", 1);
    assert_fails(trga_generate(model, t.ids, 1, keep, &t, NULL), TRGA_ERROR_UNSUPPORTED,
                 "its sum mixes positions");
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_tokens_are_those_of_whole_passes_also_past_the_last_position),
        cmocka_unit_test(a_context_keeps_the_end_of_the_prompt),
        cmocka_unit_test(the_seed_decides_the_draws_and_the_callback_can_stop_them),
        cmocka_unit_test(draws_follow_the_softmax_of_the_greatest_logits),
        cmocka_unit_test(bad_requests_and_other_models_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
