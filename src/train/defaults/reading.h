/* How a model, a file of weights or a dataset reads samples, and to what end. */
#ifndef TRIGA_TRAIN_DEFAULTS_READING_H
#define TRIGA_TRAIN_DEFAULTS_READING_H

#include "runtime/model.h"
#include "triga/defaults.h"

typedef enum sample_kind { SAMPLES_OTHER, SAMPLES_IMAGES, SAMPLES_TABLE } sample_kind;

/* What is not known is zero. A language model's vocabulary does not count as classes. */
typedef struct reading {
    const char *preprocessing;
    sample_kind kind;
    int64_t image_size, seq_len;
    const char *const *class_names;
    int64_t class_count;
    trga_task task;
} reading;

/* Both borrow from their sources, and from `memory`. A new model has learned nothing, and weights
 * that it is going to load, which may be NULL, speak for it. */
trga_status reading_learned(reading *learned, const trga_model *model, const trga_weights *weights,
                            arena *memory);
trga_status reading_of_data(reading *own, const trga_dataset *data);

bool model_reads_text(const trga_model *model);

/* Empty for a program's own graph, which has TRGA_TASK_INFER. */
const char *model_architecture(const trga_model *model);
trga_status model_task(trga_task *task, const trga_model *model);

/* The length of a text model's samples: `given`, or if that is 0, what suits it. */
trga_status choose_seq_len(int64_t *seq_len, int64_t given, const trga_model *model,
                           const trga_weights *weights, const reading *learned);

/* The augmentation that suits the model, on samples that are read like this. */
trga_augment usual_augment(const trga_model *model, const trga_weights *weights,
                           const reading *own);

#endif
