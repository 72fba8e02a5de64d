/* The models of text: their ports, settings and tokenizers, and changing their task. */
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "formats/model_file.h"
#include "runtime/model.h"
#include "support/scratch.h"
#include "train/run_folder.h"

#define OPTIONS(...) TRGA_OPTIONS(trga_model_options, __VA_ARGS__)
#define SMALL "{\"num_hidden_layers\": 1, \"hidden_size\": 8, \"num_attention_heads\": 2}"

static trga_model *opened(const char *name, const trga_model_options *options) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(&model, name, options));
    return model;
}

static void assert_refused(const char *name, const trga_model_options *options, trga_status status,
                           const char *words) {
    trga_model *model = NULL;
    assert_fails(trga_model_open(&model, name, options), status, words);
    assert_null(model);
}

static void assert_config_has(const char *name, const trga_model_options *options,
                              const char *part) {
    trga_model *model = opened(name, options);
    assert_contains(trga_model_metadata(model, MODEL_KEY_CONFIG), part);
    trga_model_free(model);
}

/* The counts are those of transformers' classes with their usual configs. */
TEST(each_task_has_its_ports_and_the_published_number_of_parameters) {
    static const struct {
        const char *name;
        trga_task task;
        int64_t parameters;
        const char *ports;
    } cases[] = {
        {"bert", TRGA_TASK_INFER, 109483778, "input_ids token_type_ids attention_mask label "},
        {"bert", TRGA_TASK_REGRESSION, 109483009,
         "input_ids token_type_ids attention_mask target "},
        {"bert", TRGA_TASK_MLM, 109514298, "input_ids token_type_ids attention_mask labels "},
        {"gpt2", TRGA_TASK_INFER, 124439808, "input_ids labels "},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        trga_model *model = opened(cases[i].name, OPTIONS(.task = cases[i].task));
        short_text ports = {""};
        int64_t parameters = 0;
        for (int k = 0; trga_model_input(model, k) != NULL; k++) {
            text_append(ports.chars, sizeof ports.chars, "%s ", trga_model_input(model, k)->name);
        }
        for (int k = 0; trga_model_parameter(model, k) != NULL; k++) {
            parameters += shape_elements(&trga_model_parameter(model, k)->shape);
        }
        assert_string_equal(ports.chars, cases[i].ports);
        assert_int_equal(parameters, cases[i].parameters);
        assert_null(trga_model_metadata(model, "triga.tokenizer"));
        trga_model_free(model);
    }
}

TEST(a_task_or_option_that_a_model_has_no_use_for_is_refused) {
    trga_tokenizer *bytes = NULL;
    assert_ok(trga_tokenizer_open(&bytes, "bytes"));
    const struct {
        const char *name;
        const trga_model_options *options;
        const char *words;
    } cases[] = {
        {"gpt2", OPTIONS(.task = TRGA_TASK_MLM), "no head for the task mlm; use it for lm,"},
        {"gpt2", OPTIONS(.task = TRGA_TASK_CLASSIFICATION), "no head for the task classification"},
        {"bert", OPTIONS(.task = TRGA_TASK_LM), "classification or regression or mlm"},
        {"mlp", OPTIONS(.task = TRGA_TASK_LM), "no head for the task lm"},
        {"mlp", OPTIONS(.tokenizer = bytes), "drop the tokenizer"},
        {"bert", OPTIONS(.input_shape = {1, {4}}), "it takes text"},
        {"gpt2", OPTIONS(.outputs = 3), "drop the number of outputs"},
        {"gpt2", OPTIONS(.class_weights = (const float[]){1}), "no classes to weigh"},
        {"gpt2", OPTIONS(.tokenizer = bytes, .config = "{\"vocab_size\": 200}"), "is only 200"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i].name, cases[i].options, TRGA_ERROR_INVALID, cases[i].words);
    }
    trga_tokenizer_free(bytes);
}

TEST(mistyped_and_absurd_settings_are_refused) {
    static const char *const cases[][3] = {
        {"bert", "{\"layers\": 2}", "no setting \"layers\""},
        {"bert", "{\"model_type\": \"bert\", \"n_layer\": 2}", "no setting \"n_layer\""},
        {"bert", "{\"architectures\": [], \"hidden_szie\": 24}", "no setting \"hidden_szie\""},
        {"gpt2", "{\"transformers_version\": \"5\", \"n_layers\": 2}", "no setting \"n_layers\""},
        {"bert", "{\"pda_token_id\": 1}", "no setting \"pda_token_id\""},
        {"bert", "{\"num_hidden_layers\": 1000000}", "from 1 to 256"},
        {"bert", "{\"num_attention_heads\": 7}", "768, must be a multiple of"},
        {"bert", "{\"pad_token_id\": 30522}", "padding_id"},
        {"bert", "{\"layer_norm_eps\": 0}", "must be a positive number"},
        {"gpt2", "{\"n_head\": 0}", "\"n_head\" must be a whole number"},
        {"gpt2", "{\"tie_word_embeddings\": 1}", "must be true or false"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], OPTIONS(.config = cases[i][1]), TRGA_ERROR_INVALID,
                       cases[i][2]);
    }
}

TEST(settings_that_would_compute_something_else_are_refused_by_name) {
    static const char *const cases[][3] = {
        {"bert", "{\"position_embedding_type\": \"relative_key\"}", "\"position_embedding_type\""},
        {"bert", "{\"architectures\": [], \"pruned_heads\": {\"0\": [1]}}", "\"pruned_heads\""},
        {"bert", "{\"hidden_act\": \"mish\"}", "\"hidden_act\" must be one of gelu,"},
        {"bert", "{\"model_type\": \"roberta\"}", "\"model_type\" is \"roberta\""},
        {"gpt2", "{\"add_cross_attention\": true}", "\"add_cross_attention\" must be false"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], OPTIONS(.config = cases[i][1]), TRGA_ERROR_UNSUPPORTED,
                       cases[i][2]);
    }
}

TEST(a_config_as_transformers_writes_it_is_taken_whole) {
    assert_config_has("gpt2",
                      OPTIONS(.config = "{\"architectures\": [\"GPT2LMHeadModel\"], \"n_ctx\": 9, "
                                        "\"num_hidden_layers\": 2, \"num_beams\": 1, \"mine\": {}, "
                                        "\"pruned_heads\": {}, \"eos_token_id\": [1, 2]}"),
                      "\"n_layer\":2,");
    assert_config_has("bert", OPTIONS(.config = "{\"num_labels\": 5}"), "\"outputs\":5,");
}

TEST(a_tokenizer_sizes_the_vocabulary_unless_the_config_does) {
    trga_tokenizer *bytes = NULL;
    assert_ok(trga_tokenizer_open(&bytes, "bytes-bert"));
    file_path size = path_format("\"vocab_size\":%d,", (int)trga_tokenizer_size(bytes));
    assert_config_has("bert-tiny", NULL, size.chars);
    assert_config_has("gpt2", OPTIONS(.tokenizer = bytes), size.chars);
    assert_config_has("gpt2", OPTIONS(.tokenizer = bytes), "\"eos_token_id\":null");
    assert_config_has("bert", OPTIONS(.tokenizer = bytes, .config = "{\"vocab_size\": 512}"),
                      "\"vocab_size\":512,");
    trga_tokenizer_free(bytes);
}

TEST(a_masked_model_becomes_a_classifier_with_its_trunk_and_tokenizer) {
    static const char *const trunk = "bert.embeddings.token_type_embeddings.weight";
    float expected[16] = {1, 2, 3};
    float actual[16];
    trga_model *masked = opened("bert-tiny", OPTIONS(.task = TRGA_TASK_MLM, .config = SMALL));
    assert_ok(model_write_parameter(masked, definition_find_parameter(masked->definition, trunk),
                                    expected));
    assert_ok(trga_model_set_metadata(masked, MODEL_KEY_PREPROCESSING, "{}"));
    assert_ok(trga_model_save(masked, "masked.safetensors"));

    assert_config_has("masked.safetensors", NULL, "\"task\":\"mlm\"");
    assert_refused("masked.safetensors", OPTIONS(.task = TRGA_TASK_CLASSIFICATION),
                   TRGA_ERROR_INVALID, "no trained head for the task classification");
    trga_model *model = opened("masked.safetensors", OPTIONS(.task = TRGA_TASK_CLASSIFICATION,
                                                             .outputs = 3, .replace_head = true));
    assert_int_equal(trga_model_class_count(model), 3);
    assert_ok(
        model_read_parameter(model, definition_find_parameter(model->definition, trunk), actual));
    assert_memory_equal(actual, expected, sizeof actual);
    assert_string_equal(trga_model_metadata(model, "triga.tokenizer"),
                        trga_model_metadata(masked, "triga.tokenizer"));
    assert_null(trga_model_metadata(model, MODEL_KEY_PREPROCESSING));
    trga_model_free(model);
    trga_model_free(masked);
}

TEST(loading_weights_brings_their_tokenizer) {
    trga_model *model = opened("gpt2-tiny", OPTIONS(.config = SMALL));
    file_path config = path_format(
        "{\"n_layer\": 1, \"n_embd\": 8, \"n_head\": 2, \"n_positions\": 256, \"vocab_size\": %d}",
        (int)trga_model_class_count(model));
    assert_ok(trga_model_save(model, "tiny.safetensors"));
    trga_model_free(model);
    model = opened("gpt2", OPTIONS(.config = config.chars));
    assert_ok(trga_model_load(model, "tiny.safetensors"));
    assert_non_null(trga_model_metadata(model, "triga.tokenizer"));
    trga_model_free(model);
}

static void run(const char *name, const trga_model_options *options) {
    run_folder *folder = NULL;
    trga_model *model = opened(name, options);
    assert_ok(run_folder_open(&folder, "run", "{\"lr\": 0.5}", true));
    assert_ok(run_folder_save_model(folder, model));
    run_folder_close(folder);
    trga_model_free(model);
}

TEST(a_run_folder_describes_its_model_until_another_replaces_it) {
    run("gpt2-tiny", OPTIONS(.config = SMALL));
    assert_true(path_exists("run/tokenizer.json") && path_exists("run/tokenizer_config.json"));
    assert_contains(scratch_read("run/config.json", NULL), "\"lr\": 0.5");

    run_folder *folder = NULL;
    assert_ok(run_folder_lock(&folder, "run"));
    assert_ok(run_folder_continue(folder, "{\"lr\": 0.25}", (int64_t[LOG_KINDS]){0}, false));
    run_folder_close(folder);
    const char *config = scratch_read("run/config.json", NULL);
    assert_contains(config, "\"GPT2LMHeadModel\"");
    assert_contains(config, "\"lr\": 0.25");
    assert_config_has("gpt2", OPTIONS(.config = config), "\"n_embd\":8,");

    run("lenet", NULL);
    assert_false(path_exists("run/tokenizer.json") || path_exists("run/tokenizer_config.json"));
    assert_null(strstr(scratch_read("run/config.json", NULL), "model_type"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_task_has_its_ports_and_the_published_number_of_parameters),
        SCRATCH_TEST(a_task_or_option_that_a_model_has_no_use_for_is_refused),
        SCRATCH_TEST(mistyped_and_absurd_settings_are_refused),
        SCRATCH_TEST(settings_that_would_compute_something_else_are_refused_by_name),
        SCRATCH_TEST(a_config_as_transformers_writes_it_is_taken_whole),
        SCRATCH_TEST(a_tokenizer_sizes_the_vocabulary_unless_the_config_does),
        SCRATCH_TEST(a_masked_model_becomes_a_classifier_with_its_trunk_and_tokenizer),
        SCRATCH_TEST(loading_weights_brings_their_tokenizer),
        SCRATCH_TEST(a_run_folder_describes_its_model_until_another_replaces_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
