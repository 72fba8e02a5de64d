/* How a model, a file of weights or a dataset reads samples, and to what end. */
#ifndef TRIGA_CLI_READING_H
#define TRIGA_CLI_READING_H

#include "flags.h"

/* The choices of --task: the library's tasks in order, after TRGA_TASK_INFER. */
#define TASK_NAMES "classification|regression|lm|mlm"

#define TOKENIZER_KEY "triga.tokenizer"
#define PREPROCESSING_KEY "triga.preprocessing"

/* Each gives TRGA_TASK_INFER if it is not known. */
trga_task given_task(const settings *flags);
trga_task model_task(const trga_model *model);
trga_task weights_task(const trga_weights *weights);
trga_task data_task(const trga_dataset *data);

bool model_reads_text(const trga_model *model);

static inline bool is_language_task(trga_task task) {
    return task == TRGA_TASK_LM || task == TRGA_TASK_MLM;
}

/* Members of a preprocessing, which may be NULL. */
bool preprocessing_is(const char *preprocessing, const char *kind);
double preprocessing_number(const char *preprocessing, const char *key, double otherwise);

#endif
