/* Feeds a model from a dataset: matches their fields, and checks what the loader delivers. */
#ifndef TRIGA_TRAIN_BATCHES_H
#define TRIGA_TRAIN_BATCHES_H

#include "data/loader.h"
#include "runtime/job.h"

typedef struct batch_source {
    const trga_model *model;
    trga_dataset *data;
    loader_column *columns; /* by the model's inputs and targets */
    byte_input bytes;       /* for the job that is fed */
    loader_options options;
    loader *loader;
    double waited; /* seconds, for batches that were not ready */
} batch_source;

/* Checks all that can be known before reading: fields, shapes, classes and stored labels. The batch
 * size is cut down to the dataset's. After a failure too, the source is to be closed. */
trga_status batches_open(batch_source *source, const trga_model *model, trga_dataset *data,
                         int64_t rows);
void batches_close(batch_source *source);

/* The largest that a batch can be. */
static inline batch_dims batches_largest(const batch_source *source) {
    return (batch_dims){source->options.batch_size, source->options.longest};
}

int64_t batches_per_epoch(const batch_source *source);

/* Starts reading these batches, counted from the start of an epoch, in place of any reading that is
 * under way. They are in order and not augmented, unless the source's `options` say so. Across
 * processes, only the rows that this one's rank has in the job are read. */
trga_status batches_start(batch_source *source, const job *fed, int64_t first_epoch, range batches);

/* Sets the `size`, `host` and `cut_for` of `batch`, which stay valid until the next call. */
trga_status batches_next(feed *batch, batch_source *source);

/* What the data says of itself travels with the weights, so that they can predict alone. */
trga_status model_learn_reading(trga_model *model, const trga_dataset *data);

/* Before training. A model of text that is trained from the start learns only the positions that
 * its samples have, so it records how many. */
trga_status model_learn_positions(trga_model *model, const trga_dataset *data);

/* Refuses data in which a label has another name than it has for the model. */
trga_status check_class_names(const trga_model *model, const trga_dataset *data);

#endif
