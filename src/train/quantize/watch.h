/* Runs a model on a seeded draw of samples, and shows what comes out, in bounded memory. */
#ifndef TRIGA_TRAIN_QUANTIZE_WATCH_H
#define TRIGA_TRAIN_QUANTIZE_WATCH_H

#include "runtime/job.h"
#include "triga/data.h"

typedef struct watch {
    trga_dataset *data;
    int64_t samples; /* at most */
    int64_t batch_size;
    job_use use;       /* for predicting or observing */
    trga_model *asker; /* NULL, or the model whose interrupt stops it */

    /* Is given each F32 output of each batch. */
    trga_status (*see)(const float *values, int64_t count, int output, const job *j, void *user);
    void *user;
} watch;

/* The samples and their order depend only on the data and the model's seed. */
trga_status watch_model(trga_model *model, const watch *asked);

#endif
