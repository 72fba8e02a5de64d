/* Small models and data that several tests share. */
#ifndef TRIGA_TESTS_MODELS_H
#define TRIGA_TESTS_MODELS_H

#include "support/testing.h"

/* A graph that `build` writes, made into a model on `devices`. */
trga_model *make_model(void (*build)(trga_graph *graph), const char *devices, int micro_batches);

/* Input "x" [batch, 1, 8, 8], target "label" of 3 classes, output "logits": convolution, pooling,
 * dropout and two linear layers. */
void build_classifier(trga_graph *graph);

enum { PICTURE_SIZE = 64, PICTURE_CLASSES = 3 };

/* Noisy pictures in which the rows that are bright tell the class. */
typedef struct pictures {
    float *pixels;
    int64_t *labels;
    trga_dataset *dataset;
} pictures;

pictures make_pictures(int64_t count, uint64_t seed);
void free_pictures(pictures *p);

trga_tensor *make_tensor(const char *device, trga_dtype dtype, trga_shape shape, const void *data);

/* Element `index` of a parameter. */
float parameter_at(trga_model *model, const char *name, int64_t index);

/* The largest difference between the two models' weights, over the largest weight. */
double weight_distance(trga_model *a, trga_model *b);

#endif
