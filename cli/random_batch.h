/* Random samples for a model, to time it with. Functions that return false have printed the error.
 */
#ifndef TRIGA_CLI_RANDOM_BATCH_H
#define TRIGA_CLI_RANDOM_BATCH_H

#include "output.h"

enum { MOST_INPUTS = 4 };

typedef struct batch_request {
    int64_t rows, seq_len;
    int64_t vocabulary, classes; /* that ids and labels are below */
    bool with_target;            /* which is the model's last input */
} batch_request;

/* A zeroed one is empty. */
typedef struct random_batch {
    trga_tensor *tensors[MOST_INPUTS];
    int count;
} random_batch;

/* On the model's first device. It is to be freed after a failure too. */
bool random_batch_make(random_batch *batch, const trga_model *model, const batch_request *request);
void random_batch_free(random_batch *batch);

/* The same as a dataset, with the target, over lasting memory. */
bool random_dataset_make(trga_dataset **data, const trga_model *model,
                         const batch_request *request);

#endif
