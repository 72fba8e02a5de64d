/* The workloads that bench/workloads.py gives PyTorch. */
#ifndef TRIGA_CLI_WORKLOADS_H
#define TRIGA_CLI_WORKLOADS_H

#include "flags.h"

typedef struct workload {
    const char *name;
    const char *model;
    trga_task task;
    trga_optimizer optimizer;
    double lr, momentum;
    int64_t batch_size;
    int64_t outputs; /* 0 for a language model */
    trga_shape input_shape;
    int64_t seq_len, vocabulary; /* of text, in place of a shape */
    const char *config;
} workload;

/* Separated by commas. */
const char *workload_names(void);

/* NULL after printing the error. */
const workload *find_workload(const char *name);

bool workload_open(trga_model **model, const workload *work);

/* For flags whose batch and precision are resolved. */
trga_recipe workload_recipe(const workload *work, const settings *flags);

#endif
