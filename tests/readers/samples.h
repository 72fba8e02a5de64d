/* Opens datasets and takes their samples, as training and prediction do. */
#ifndef TRIGA_TESTS_SAMPLES_H
#define TRIGA_TESTS_SAMPLES_H

#include <string.h>

#include "base/shape.h"
#include "data/dataset.h"
#include "data/loader.h"
#include "data/readers/input_stream.h"
#include "support/scratch.h"

#define OPTIONS(...) (&(trga_dataset_options){.size = sizeof(trga_dataset_options), __VA_ARGS__})

/* A preprocessing of three channels that leaves bytes divided by 255. */
#define PLAIN_RGB(size, resize)                                                                    \
    "{\"kind\":\"image\",\"size\":" #size ",\"resize\":" #resize                                   \
    ",\"interpolation\":\"bilinear\",\"mean\":[0,0,0],\"std\":[1,1,1]}"

static inline trga_dataset *open_data(const char *path, const trga_dataset_options *options) {
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_open(&data, NULL, path, options));
    return data;
}

static inline trga_status try_data(const char *path, const trga_dataset_options *options) {
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    trga_status status = trga_dataset_open(&training, &validation, path, options);
    trga_dataset_free(training);
    trga_dataset_free(validation);
    return status;
}

/* Writes an epoch's inputs, in order. */
static inline trga_status load_epoch(float *to, trga_dataset *data, loader_options options) {
    options.columns = (const loader_column[]){{0, TRGA_F32, false}};
    options.column_count = 1;
    options.batch_size = 7;
    options.batch_count = (data->size + 6) / 7;
    options.timeout = 60;
    loader *l = NULL;
    trga_status status = loader_create(&l, data, &options);
    for (int64_t b = 0; b < options.batch_count && status == TRGA_OK; b++) {
        const host_batch *batch = NULL;
        status = loader_next(&batch, l);
        if (status == TRGA_OK) {
            memcpy(to, batch->columns[0], (size_t)batch->rows * field_bytes(&data->fields[0]));
            to += batch->rows * shape_elements(&data->fields[0].shape);
        }
    }
    loader_free(l);
    return status;
}

/* Each sample's label is a digit of `labels`. */
static inline void assert_labels(const trga_dataset *data, const char *labels) {
    assert_int_equal(trga_dataset_size(data), strlen(labels));
    for (int64_t i = 0; labels[i] != '\0'; i++) {
        assert_int_equal(dataset_label(data, 1, i), labels[i] - '0');
    }
}

static inline void assert_shape(const trga_dataset *data, const char *shape) {
    assert_string_equal(shape_text(&data->fields[0].shape).chars, shape);
}

static inline void assert_next(input_stream *stream, float *sample, const char *name) {
    bool ended = false;
    assert_ok(stream->next(stream, sample, &ended));
    assert_int_equal(ended, name == NULL);
    if (name != NULL) {
        assert_string_equal(stream->name, name);
    }
}

#endif
