/* The choices by which a model and data are enough, as they are for `triga train`:
 *
 *     trga_model_open(&plain, "hf:timm/resnet18.a1_in1k", NULL);
 *     trga_dataset_open_for(&data, NULL, "photos", plain,
 *                           TRGA_OPTIONS(trga_dataset_options, .replace_head = true));
 *     trga_model_options_for(&sizes, data);
 *     sizes.replace_head = true;
 *     trga_model_open(&model, "hf:timm/resnet18.a1_in1k", &sizes);
 *     trga_recipe_for(&recipe, model, data, NULL);
 *
 * docs/cli.md lists the recipes. */
#ifndef TRIGA_DEFAULTS_H
#define TRIGA_DEFAULTS_H

#include "triga/train.h"

/* trga_dataset_open, for this model. What the options leave 0 comes from it: the preprocessing and
 * the order of classes that it has learned, its tokenizer and task, and the size of its samples. */
TRGA_API trga_status trga_dataset_open_for(trga_dataset **training, trga_dataset **validation,
                                           const char *source, const trga_model *model,
                                           const trga_dataset_options *options);

/* Sets `input_shape`, `outputs` and `task` as a model of this data needs them. Labels in an array
 * are classes, from 0 to the largest. */
TRGA_API trga_status trga_model_options_for(trga_model_options *options, const trga_dataset *data);

/* What is settled already, and so is kept. */
typedef struct trga_recipe_options {
    size_t size;
    int64_t batch_size;
    int64_t epochs, steps;       /* one or the other */
    int64_t seq_len;             /* without data; refused if the model has too few positions */
    const trga_weights *weights; /* that the model is going to load */
} trga_recipe_options;

/* Fills in the whole of the recipe that suits the model on this data, whose length is in `steps`.
 * Without data, what the model has learned stands in for it, and `steps` is only what was given. */
TRGA_API trga_status trga_recipe_for(trga_recipe *recipe, const trga_model *model,
                                     const trga_dataset *data, const trga_recipe_options *options);

#endif
