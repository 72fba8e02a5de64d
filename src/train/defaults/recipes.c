/* The recipe that suits each family of models. */
#include <inttypes.h>
#include <string.h>

#include "base/shape.h"
#include "base/versioned.h"
#include "data/readers/preprocessing.h"
#include "train/defaults/reading.h"
#include "train/fit.h"

/* Each has AdamW. */
typedef struct usual_recipe {
    int64_t batch_size, epochs;
    double lr, weight_decay;
    int64_t fewest_steps; /* that little data gets, by more epochs */
} usual_recipe;

enum { MOST_USUAL_EPOCHS = 500, LARGEST_TINY_TRANSFORMER = 20000000, LM_BATCH_TOKENS = 1024 };

/* A transformer warms up over a tenth of its run, within this. */
enum { LONGEST_USUAL_WARMUP = 2000 };

static bool is_named(const trga_model *model, const char *architecture) {
    return strcmp(model_architecture(model), architecture) == 0;
}

static bool is_deep(const trga_model *model) {
    return strncmp(model_architecture(model), "resnet", strlen("resnet")) == 0 ||
           is_named(model, "alexnet");
}

static bool is_trained(const trga_model *model, const trga_weights *weights) {
    return weights != NULL || !model_is_new(model);
}

trga_augment usual_augment(const trga_model *model, const trga_weights *weights,
                           const reading *own) {
    if (own->kind != SAMPLES_IMAGES || !is_deep(model)) {
        return TRGA_AUGMENT_NONE;
    }
    return own->image_size <= LARGEST_SMALL_IMAGE || is_trained(model, weights)
               ? TRGA_AUGMENT_CROP_FLIP
               : TRGA_AUGMENT_IMAGENET;
}

static bool is_tiny(const trga_model *model) {
    int64_t count = 0;
    const trga_tensor_info *tensor = NULL;
    for (int i = 0; (tensor = trga_model_parameter(model, i)) != NULL; i++) {
        count += shape_elements(&tensor->shape);
    }
    return count <= LARGEST_TINY_TRANSFORMER;
}

static usual_recipe usual_for_text(const trga_model *model, bool trained, const reading *own) {
    static const usual_recipe tuning = {16, 3, 3e-5, 0.01, 0};
    static const usual_recipe tiny_tuning = {16, 3, 3e-4, 0.01, 0};
    static const usual_recipe large = {16, 3, 1e-4, 0.1, 0};
    static const usual_recipe tiny_encoder = {16, 3, 5e-4, 0.1, 1000};
    static const usual_recipe tiny_decoder = {16, 1, 2e-3, 0.1, 1500};

    usual_recipe usual = large;
    if (trained) {
        usual = is_tiny(model) ? tiny_tuning : tuning;
    } else if (is_tiny(model)) {
        usual = own->task == TRGA_TASK_LM ? tiny_decoder : tiny_encoder;
    }
    if (own->task == TRGA_TASK_LM) {
        usual.batch_size = ceil_div(LM_BATCH_TOKENS, own->seq_len);
    }
    return usual;
}

static usual_recipe usual_for_arrays(const trga_model *model, bool trained, const reading *own) {
    static const usual_recipe lenet = {64, 4, 8e-3, 0.01, 0};
    static const usual_recipe mlp = {128, 10, 2e-3, 0.01, 0};
    static const usual_recipe linear = {128, 10, 3e-3, 0.01, 0};
    static const usual_recipe mlp_on_table = {64, 10, 3e-3, 0.01, 1500};
    static const usual_recipe linear_on_table = {64, 10, 2e-2, 0.01, 1500};
    static const usual_recipe resnet = {64, 30, 1e-3, 0.05, 0};
    static const usual_recipe alexnet = {64, 30, 2e-4, 0.05, 0};
    static const usual_recipe deep_tuning = {32, 5, 3e-4, 0.01, 0};
    static const usual_recipe other = {64, 3, 1e-3, 0.01, 0};

    if (is_deep(model)) {
        return trained ? deep_tuning : is_named(model, "alexnet") ? alexnet : resnet;
    }
    if (model_is_new(model) && is_named(model, "linear")) {
        return own->kind == SAMPLES_TABLE ? linear_on_table : linear;
    }
    if (model_is_new(model) && is_named(model, "mlp")) {
        return own->kind == SAMPLES_TABLE ? mlp_on_table : mlp;
    }
    return model_is_new(model) && is_named(model, "lenet") ? lenet : other;
}

/* Of the data, or else of the model. Only text has a `seq_len`. */
static trga_status read_samples(reading *own, const trga_model *model, const trga_dataset *data,
                                const trga_recipe_options *o, arena *memory) {
    TRY(data != NULL ? reading_of_data(own, data)
                     : reading_learned(own, model, o->weights, memory));
    if (!model_reads_text(model) || (data != NULL && own->seq_len > 0)) {
        return TRGA_OK;
    }
    TRY(model_task(&own->task, model));
    return choose_seq_len(&own->seq_len, o->seq_len, model, o->weights, own);
}

static trga_status count_steps(trga_recipe *recipe, const usual_recipe *usual,
                               const trga_dataset *data, const trga_recipe_options *o) {
    recipe->steps = o->steps;
    if (o->steps > 0 || data == NULL) {
        return TRGA_OK;
    }
    int64_t per_epoch = ceil_div(trga_dataset_size(data), recipe->batch_size);
    int64_t enough = min_i64(ceil_div(usual->fewest_steps, per_epoch), MOST_USUAL_EPOCHS);
    int64_t epochs = o->epochs > 0 ? o->epochs : max_i64(enough, usual->epochs);
    return __builtin_mul_overflow(epochs, per_epoch, &recipe->steps)
               ? FAIL(TRGA_ERROR_INVALID, "%" PRId64 " epochs are too many steps to count", epochs)
               : TRGA_OK;
}

static trga_status check_options(const trga_recipe_options *o, const trga_dataset *data) {
    if (o->batch_size < 0 || o->epochs < 0 || o->steps < 0 || o->seq_len < 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "`batch_size`, `epochs`, `steps` and `seq_len` must each be 0 or more");
    }
    if (o->epochs > 0 && o->steps > 0) {
        return FAIL(TRGA_ERROR_INVALID, LENGTH_GIVEN_TWICE);
    }
    if (data == NULL ? o->epochs > 0 : o->seq_len > 0) {
        return FAIL(TRGA_ERROR_INVALID, "`epochs` needs data, and data has its own `seq_len`");
    }
    return TRGA_OK;
}

trga_status trga_recipe_for(trga_recipe *recipe, const trga_model *model, const trga_dataset *data,
                            const trga_recipe_options *options) {
    REQUIRE(recipe);
    REQUIRE(model);
    trga_recipe_options o;
    TRY(OPTIONS_READ(&o, options));
    TRY(check_options(&o, data));
    reading own;
    arena memory = {0};
    trga_status status = read_samples(&own, model, data, &o, &memory);
    arena_release(&memory);
    TRY(status);

    bool is_text = model_reads_text(model);
    usual_recipe usual =
        (is_text ? usual_for_text : usual_for_arrays)(model, is_trained(model, o.weights), &own);
    trga_recipe chosen = TRGA_RECIPE_ADAMW;
    chosen.batch_size = o.batch_size > 0 ? o.batch_size : usual.batch_size;
    chosen.lr = usual.lr;
    chosen.weight_decay = usual.weight_decay;
    chosen.schedule = is_text ? TRGA_SCHEDULE_LINEAR : TRGA_SCHEDULE_COSINE;
    TRY(count_steps(&chosen, &usual, data, &o));
    if (is_text) {
        chosen.seq_len = own.seq_len;
        chosen.warmup_steps = min_i64(chosen.steps / 10, LONGEST_USUAL_WARMUP);
        chosen.decay_matrices_only = true;
        chosen.clip_norm = 1;
    }
    return RESULT_WRITE(recipe, &chosen);
}
