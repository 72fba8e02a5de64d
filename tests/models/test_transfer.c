/* Starting from other weights: Hugging Face folders, shards, other input sizes and new heads. */
#include <math.h>

#include "base/file.h"
#include "base/numbers.h"
#include "formats/safetensors_files.h"
#include "runtime/model.h"

#define OPTIONS(...) TRGA_OPTIONS(trga_model_options, __VA_ARGS__)
#define F32(name, shape, offsets)                                                                  \
    "'" name "':{'dtype':'F32','shape':[" shape "],'data_offsets':[" offsets "]}"

/* ' stands for ". */
static void write_json(const char *path, const char *text) {
    file_path json = path_format("%s", text);
    for (char *c = strchr(json.chars, '\''); c != NULL; c = strchr(c, '\'')) {
        *c = '"';
    }
    scratch_write_text(path, json.chars);
}

static void assert_refused(const char *name, const trga_model_options *options, trga_status status,
                           const char *words) {
    trga_model *model = NULL;
    assert_fails(trga_model_open(&model, name, options), status, words);
}

static void assert_parameter(trga_model *model, int index, const float *expected, size_t count) {
    float actual[8];
    assert_ok(model_read_parameter(model, index, actual));
    assert_memory_equal(actual, expected, count * sizeof(float));
}

/* ---- Folders, of a linear model from a 1 x 2 x 2 image to 2 classes ------------------------- */

static const float numbers[] = {1, 2, 3, 4, 5, 6, 7, 8};

#define INDEX "net/model.safetensors.index.json"
#define TIMM(more, data)                                                                           \
    "{'architecture':'linear','num_classes':2," more "'pretrained_cfg':{" data "}}"
#define GRAY "'input_size':[1,2,2],'mean':[0.5],'std':[0.25]"

static void write_folder(const char *config) {
    write_safetensors("net/one", "{" F32("weight", "2,4", "0,32") "}", numbers, 32);
    write_safetensors(
        "net/two",
        "{" F32("bias", "2", "0,8") ",'bn.num_batches_tracked':"
                                    "{'dtype':'I64','shape':[],'data_offsets':[8,16]}}",
        numbers + 4, 16);
    write_json(INDEX,
               "{'weight_map':{'bias':'two','weight':'one','bn.num_batches_tracked':'two'}}");
    write_json("net/config.json", config);
}

TEST(a_timm_folder_gives_the_model_its_classes_and_its_preprocessing) {
    trga_model *model = NULL;
    write_folder(TIMM("'label_names':{'1':'dog','0':'cat'},", GRAY ",'crop_pct':0.35"));
    assert_ok(trga_model_open(&model, "net", NULL));
    assert_parameter(model, 0, numbers, 8);
    assert_parameter(model, 1, numbers + 4, 2);
    assert_string_equal(trga_model_class_name(model, 1), "dog");
    assert_string_equal(trga_model_metadata(model, "triga.preprocessing"),
                        "{\"kind\":\"image\",\"size\":2,\"resize\":5,\"interpolation\":\"bicubic\","
                        "\"mean\":[0.5],\"std\":[0.25]}");
    assert_ok(trga_model_save(model, "net/model.safetensors"));
    trga_model_free(model);

    write_json("net/config.json", "not read for a model that triga saved");
    assert_ok(trga_model_open(&model, "net", NULL));
    assert_string_equal(trga_model_class_name(model, 0), "cat");
    trga_model_free(model);
}

TEST(a_config_that_triga_cannot_follow_is_refused_but_the_tensors_are_listed) {
    static const char *const cases[][2] = {
        {"{'architecture':'vit_base_patch16_224'}", "architecture is \"vit_base_patch16_224\""},
        {"{'architectures':['RobertaModel'],'model_type':'roberta'}",
         "architecture is \"RobertaModel\""},
        {TIMM("", GRAY ",'crop_mode':'squash'"), "\"crop_mode\""},
        {TIMM("", GRAY ",'crop_pct':0"), "\"crop_pct\""},
        {TIMM("", GRAY ",'interpolation':'lanczos'"), "\"interpolation\""},
        {TIMM("", "'input_size':[1,1,4]"), "\"input_size\""},
        {TIMM("", "'input_size':[1,2,2],'mean':[0,0,0]"), "\"mean\""},
        {TIMM("", "'input_size':[1,2,2],'mean':[0],'std':[0]"), "\"std\""},
        {TIMM("'label_names':['cat'],", GRAY), "\"label_names\""},
        {TIMM("'model_args':{'act_layer':'silu'},", GRAY), "\"model_args\""},
        {TIMM("'global_pool':'max',", GRAY), "\"global_pool\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        trga_weights *weights = NULL;
        write_folder(cases[i][0]);
        assert_refused("net", NULL, TRGA_ERROR_UNSUPPORTED, cases[i][1]);
        assert_ok(trga_weights_open(&weights, "net"));
        assert_non_null(trga_weights_tensor(weights, 2));
        trga_weights_free(weights);
    }
    write_folder("{");
    assert_refused("net", NULL, TRGA_ERROR_INVALID, "net/config.json is not valid JSON");
    write_folder("{}");
    assert_refused("net", NULL, TRGA_ERROR_INVALID, "--model NAME --weights " INDEX);
}

TEST(an_index_must_agree_with_the_shards_beside_it) {
    static const char *const cases[][2] = {
        {"{'weight_map':{'weight':'../net/one'}}", "must name a file beside the index"},
        {"{'weight_map':{'weight':'..'}}", "must name a file beside the index"},
        {"{'weight_map':{'weight':1}}", "must name a file beside the index"},
        {"{'weight_map':{'weight':'one','other':'one'}}", "puts 2 tensors in one, which has 1"},
        {"{'weight_map':{'weight':'two'}}", "does not put tensor \"bias\" in two"},
        {"{'weight_map':[]}", "no \"weight_map\""},
    };
    write_folder("{}");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_json(INDEX, cases[i][0]);
        assert_refused(INDEX, NULL, TRGA_ERROR_INVALID, cases[i][1]);
    }
    write_json(INDEX, "{'weight_map':{'weight':'three'}}");
    assert_refused(INDEX, NULL, TRGA_ERROR_IO, "net/three: cannot open");
}

/* ---- Heads and sizes ------------------------------------------------------------------------ */

static trga_model *open_mlp(int64_t hidden, int64_t outputs) {
    trga_model *model = NULL;
    file_path config = path_format("{\"hidden\": [%d]}", (int)hidden);
    assert_ok(trga_model_open(
        &model, "mlp",
        OPTIONS(.input_shape = {1, {2}}, .outputs = outputs, .config = config.chars)));
    return model;
}

/* Every parameter begins with `numbers`. */
static void save_mlp(void) {
    trga_model *model = open_mlp(2, 2);
    for (int i = 0; i < 4; i++) {
        assert_ok(model_write_parameter(model, i, numbers));
    }
    assert_ok(model_set_class_names(model, (const char *[]){"cat", "dog"}));
    assert_ok(trga_model_save(model, "saved"));
    trga_model_free(model);
}

static void assert_old_body_and_new_head(trga_model *model) {
    float head[6];
    trga_model *fresh = open_mlp(2, 3);
    assert_ok(model_read_parameter(fresh, 2, head));
    trga_model_free(fresh);
    assert_parameter(model, 0, numbers, 4);
    assert_parameter(model, 2, head, 6);
    assert_null(trga_model_class_name(model, 0));
    assert_contains(scratch_log(), "its head, fc2, has 2 outputs, and is replaced");
    trga_model_free(model);
}

TEST(opening_replaces_the_head_only_if_asked_and_of_another_size) {
    trga_model *model = NULL;
    save_mlp();
    assert_refused("saved", OPTIONS(.outputs = 3), TRGA_ERROR_INVALID, "has 2 outputs, not 3");
    assert_ok(trga_model_open(&model, "saved", OPTIONS(.outputs = 2, .replace_head = true)));
    assert_parameter(model, 2, numbers, 4);
    assert_string_equal(trga_model_class_name(model, 0), "cat");
    assert_string_equal(scratch_log(), "");
    trga_model_free(model);
    assert_ok(trga_model_open(&model, "saved", OPTIONS(.outputs = 3, .replace_head = true)));
    assert_int_equal(trga_model_class_count(model), 3);
    assert_old_body_and_new_head(model);
    assert_ok(
        trga_model_open(&model, "saved",
                        OPTIONS(.outputs = 3, .task = TRGA_TASK_REGRESSION, .replace_head = true)));
    assert_int_equal(trga_model_class_count(model), 0);
    assert_old_body_and_new_head(model);
}

TEST(loading_keeps_the_head_only_if_nothing_else_differs) {
    save_mlp();
    trga_model *model = open_mlp(2, 3);
    assert_ok(trga_model_load(model, "saved"));
    assert_old_body_and_new_head(model);
    model = open_mlp(1, 3);
    assert_fails(trga_model_load(model, "saved"), TRGA_ERROR_INVALID, "fc2.weight [2, 2] where");
    trga_model_free(model);

    write_folder(TIMM("", GRAY));
    assert_refused("net", OPTIONS(.outputs = 3, .replace_head = true), TRGA_ERROR_INVALID,
                   "weight [2, 4] where the model has [3, 4]");
}

TEST(a_saved_model_takes_another_input_if_its_weights_fit) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(&model, "lenet", NULL));
    assert_ok(trga_model_set_metadata(model, "triga.preprocessing",
                                      "{\"kind\":\"image\",\"size\":28,\"resize\":56}"));
    assert_ok(trga_model_save(model, "saved"));
    trga_model_free(model);
    assert_ok(trga_model_open(&model, "saved", OPTIONS(.input_shape = {3, {1, 29, 29}})));
    assert_int_equal(trga_model_input(model, 0)->shape.dims[3], 29);
    assert_contains(trga_model_metadata(model, "triga.config"), "[1,29,29]");
    assert_contains(trga_model_metadata(model, "triga.preprocessing"), "\"size\":29,\"resize\":58");
    trga_model_free(model);
    assert_refused("saved", OPTIONS(.input_shape = {3, {1, 64, 64}}), TRGA_ERROR_INVALID,
                   "on inputs of shape [1, 64, 64] in place of [1, 28, 28]");
}

/* With inputs of 0 the logits are the biases, 5 and 6. */
TEST(class_weights_weigh_the_loss) {
    static const float weights[] = {3, 1};
    trga_model *model = NULL;
    trga_trainer *trainer = NULL;
    trga_tensor *batch[2] = {NULL};
    trga_step_result result = TRGA_INIT(trga_step_result);
    write_folder(TIMM("", GRAY));
    assert_ok(trga_model_open(&model, "net", OPTIONS(.class_weights = weights)));
    const char *place = trga_model_device(model, 0);
    assert_ok(trga_tensor_create(&batch[0], place, TRGA_F32, TRGA_SHAPE(2, 1, 2, 2),
                                 (const float[8]){0}));
    assert_ok(
        trga_tensor_create(&batch[1], place, TRGA_I64, TRGA_SHAPE(2), (const int64_t[]){0, 1}));
    assert_ok(trga_trainer_create(&trainer, model, TRGA_OPTIONS(trga_recipe, .batch_size = 2)));
    assert_ok(trga_trainer_step(&result, trainer, batch, 2));
    assert_close(result.loss, (3 * log1p(exp(1)) + log1p(exp(-1))) / 4, 1e-6);
    trga_trainer_free(trainer);
    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    trga_model_free(model);
    assert_refused("linear",
                   OPTIONS(.outputs = 2, .task = TRGA_TASK_REGRESSION, .class_weights = weights),
                   TRGA_ERROR_INVALID, "no classes to weigh");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_timm_folder_gives_the_model_its_classes_and_its_preprocessing),
        SCRATCH_TEST(a_config_that_triga_cannot_follow_is_refused_but_the_tensors_are_listed),
        SCRATCH_TEST(an_index_must_agree_with_the_shards_beside_it),
        SCRATCH_TEST(opening_replaces_the_head_only_if_asked_and_of_another_size),
        SCRATCH_TEST(loading_keeps_the_head_only_if_nothing_else_differs),
        SCRATCH_TEST(a_saved_model_takes_another_input_if_its_weights_fit),
        SCRATCH_TEST(class_weights_weigh_the_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
