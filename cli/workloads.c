#include "workloads.h"

#include <string.h>

#include "precision.h"
#include "recipe.h"

#define CLASSES TRGA_TASK_CLASSIFICATION

static const workload workloads[] = {
    {"linear", "linear", TRGA_TASK_REGRESSION, TRGA_SGD, 0.01, 0, 64, 512,
     .input_shape = {1, {1024}}},
    {"lenet", "lenet", CLASSES, TRGA_SGD, 0.01, 0, 256, 10, .input_shape = {3, {1, 28, 28}}},
    {"resnet18-cifar", "resnet18", CLASSES, TRGA_ADAM, 1e-3, 0, 64, 10,
     .input_shape = {3, {3, 32, 32}}},
    {"resnet18", "resnet18", CLASSES, TRGA_SGD, 0.01, 0.9, 16, 1000,
     .input_shape = {3, {3, 224, 224}}},
    {"resnet50", "resnet50", CLASSES, TRGA_SGD, 0.01, 0.9, 16, 1000,
     .input_shape = {3, {3, 224, 224}}},
    {"bert", "bert", CLASSES, TRGA_ADAMW, 2e-5, 0, 8, 2, .seq_len = 128, .vocabulary = 30522},
    {"gpt2", "gpt2", TRGA_TASK_LM, TRGA_ADAMW, 2e-5, 0, 4, 0, .seq_len = 64, .vocabulary = 50257,
     .config = "{\"resid_pdrop\": 0, \"embd_pdrop\": 0, \"attn_pdrop\": 0}"},
};

const char *workload_names(void) {
    const char *names = "";
    for (int i = 0; i < COUNT_OF(workloads); i++) {
        names = text_list(names, workloads[i].name);
    }
    return names;
}

const workload *find_workload(const char *name) {
    guess best = {.word = name};
    for (int i = 0; i < COUNT_OF(workloads); i++) {
        if (strcmp(workloads[i].name, name) == 0) {
            return &workloads[i];
        }
        guess_consider(&best, workloads[i].name);
    }
    print_error("unknown workload '%s'; %s", name,
                best.nearest != NULL ? text_of("did you mean %s?", best.nearest)
                                     : text_of("there are %s", workload_names()));
    return NULL;
}

bool workload_open(trga_model **model, const workload *work) {
    trga_model_options options = TRGA_INIT(trga_model_options);
    options.input_shape = work->input_shape;
    options.outputs = work->outputs;
    options.task = work->task;
    options.config = work->config;
    return succeeded(trga_model_open(model, work->model, &options));
}

trga_recipe workload_recipe(const workload *work, const settings *flags) {
    trga_recipe recipe = recipe_of_optimizer(work->optimizer);
    recipe.batch_size = flags->batch_size.integer;
    recipe.lr = work->lr;
    recipe.momentum = work->momentum;
    recipe.seq_len = work->seq_len;
    recipe.clip_norm = flags->clip_norm.number;
    recipe.loss_scale = precision_loss_scale(flags);
    return recipe;
}
