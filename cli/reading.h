/* How a model, a file of weights or a dataset reads samples, and to what end. */
#ifndef TRIGA_CLI_READING_H
#define TRIGA_CLI_READING_H

#include "output.h"

/* The choices of --task: the library's tasks in order, after TRGA_TASK_INFER. */
#define TASK_NAMES "classification|regression|lm|mlm"

#define TOKENIZER_KEY "triga.tokenizer"
#define PREPROCESSING_KEY "triga.preprocessing"

/* What is not known is zero. A language model's vocabulary does not count as classes. */
typedef struct reading {
    const char *preprocessing;
    const char *const *class_names;
    int64_t class_count;
    trga_task task;
} reading;

reading reading_of_model(const trga_model *model);
reading reading_of_weights(const trga_weights *weights);

/* Borrows from the data. */
reading reading_of_data(const trga_dataset *data);

trga_task model_task(const trga_model *model);
bool model_reads_text(const trga_model *model);

static inline bool is_language_task(trga_task task) {
    return task == TRGA_TASK_LM || task == TRGA_TASK_MLM;
}

/* Members of a preprocessing, which may be NULL. */
bool preprocessing_is(const char *preprocessing, const char *kind);
double preprocessing_number(const char *preprocessing, const char *key, double otherwise);

#endif
