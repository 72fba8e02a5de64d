/* Predictions for files of images or rows, read as the model's training data was. For tensors, see
 * trga_model_predict. */
#ifndef TRIGA_PREDICT_H
#define TRIGA_PREDICT_H

#include "triga/model.h"

/* The library owns it, until the callback returns. */
typedef struct trga_prediction {
    const char *input; /* an image's path, or a row's file and line */

    /* Of a classifier: the likeliest class's name, or its number if it has none. Otherwise NULL. */
    const char *label;
    int64_t class_index;
    double probability;

    /* A classifier's logits, or a regression's values in the target's own units. */
    int64_t value_count;
    const double *values;

    /* Of a row: its table's header and its own cells, in UTF-8. */
    int column_count;
    const char *const *columns;
    const char *const *cells;
} trga_prediction;

/* Returns whether to go on. It is called on the thread that called trga_predict_files. */
typedef bool (*trga_prediction_fn)(const trga_prediction *prediction, void *user);

typedef struct trga_predict_options {
    size_t size;
    int64_t batch_size;       /* default 64 */
    const char *classes_path; /* class names, one per line, in place of the model's */
    bool skip_bad;            /* leave out samples that cannot be read, with a warning */
} trga_predict_options;

/* Calls `take` for each sample of the files and folders, in order, with one batch in memory at a
 * time. Samples before one that cannot be read are still given. A `take` that stops it is no
 * failure. */
TRGA_API trga_status trga_predict_files(trga_model *model, const char *const *paths, int path_count,
                                        trga_prediction_fn take, void *user,
                                        const trga_predict_options *options);

#endif
