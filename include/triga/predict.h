/* Predictions for images, rows or texts, read as the model's training data was. For tensors, see
 * trga_model_predict. */
#ifndef TRIGA_PREDICT_H
#define TRIGA_PREDICT_H

#include "triga/model.h"

/* The library owns it, until the callback returns. */
typedef struct trga_prediction {
    const char *input; /* an image's path, a row's file and line, or a text itself */

    /* Of a classifier: the likeliest class's name, or its number if it has none. Of a masked
     * language model: the likeliest token at the text's mask. Otherwise NULL. */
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

/* Returns whether to go on. It is called on the caller's thread. */
typedef bool (*trga_prediction_fn)(const trga_prediction *prediction, void *user);

typedef struct trga_predict_options {
    size_t size;
    int64_t batch_size;       /* default 64 */
    const char *classes_path; /* class names, one per line, in place of the model's */
    bool skip_bad;            /* leave out samples that cannot be read, with a warning */

    /* For a model of text. By default these are as in its training. */
    const char *text, *text_pair; /* a table's columns */
    int64_t seq_len;              /* the most tokens in a sample; a warning counts the rest */

    const char *const *pairs; /* for trga_predict_texts: the second text of each sample */
} trga_predict_options;

/* Calls `take` for each sample of the files and folders, in order, with one batch in memory at a
 * time. Samples before one that cannot be read are still given. A `take` that stops it is no
 * failure. A model of text reads tables, and other files as one text per line. */
TRGA_API trga_status trga_predict_files(trga_model *model, const char *const *paths, int path_count,
                                        trga_prediction_fn take, void *user,
                                        const trga_predict_options *options);

/* The same for texts in UTF-8. */
TRGA_API trga_status trga_predict_texts(trga_model *model, const char *const *texts, int count,
                                        trga_prediction_fn take, void *user,
                                        const trga_predict_options *options);

#endif
