#include "support/models.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/shape.h"
#include "support/random.h"

trga_model *make_model(void (*build)(trga_graph *graph), const char *devices, int micro_batches) {
    trga_graph *graph = NULL;
    trga_model *model = NULL;
    assert_ok(trga_graph_create(&graph));
    build(graph);
    assert_ok(trga_model_create(&model, graph, NULL));
    trga_graph_free(graph);
    assert_ok(trga_model_to(
        model, devices,
        TRGA_OPTIONS(trga_device_options, .micro_batches = micro_batches, .timeout = 60)));
    return model;
}

void build_classifier(trga_graph *graph) {
    trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    trga_value *label = trga_target(graph, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    x = trga_max_pool2d(trga_relu(trga_conv2d(x, "conv", 6, 3, NULL)), 2, NULL);
    x = trga_dropout(trga_relu(trga_linear(trga_flatten(x, 1), "fc1", 20, NULL)), 0.25);
    x = trga_linear(x, "fc2", PICTURE_CLASSES, NULL);
    trga_output(x, "logits");
    trga_loss(trga_cross_entropy(x, label, NULL));
}

pictures make_pictures(int64_t count, uint64_t seed) {
    rng r = {seed, 0};
    pictures p = {memory_allocate((size_t)count * PICTURE_SIZE, sizeof(float)),
                  memory_allocate((size_t)count, sizeof(int64_t)), NULL};
    if (p.pixels == NULL || p.labels == NULL) {
        abort();
    }
    for (int64_t sample = 0; sample < count; sample++) {
        p.labels[sample] = rng_int(&r, 0, PICTURE_CLASSES - 1);
        for (int i = 0; i < PICTURE_SIZE; i++) {
            bool bright = i * PICTURE_CLASSES / PICTURE_SIZE == p.labels[sample];
            p.pixels[sample * PICTURE_SIZE + i] = rng_float(&r, -1, 1) + (float)bright;
        }
    }
    const trga_field fields[] = {
        TRGA_FIELD(.name = "picture", .dtype = TRGA_F32, .shape = TRGA_SHAPE(1, 8, 8),
                   .data = p.pixels),
        TRGA_FIELD(.name = "class", .is_target = true, .dtype = TRGA_I64, .data = p.labels)};
    assert_ok(trga_dataset_from_arrays(&p.dataset, fields, 2, count));
    return p;
}

void free_pictures(pictures *p) {
    trga_dataset_free(p->dataset);
    memory_free(p->pixels);
    memory_free(p->labels);
}

trga_tensor *make_tensor(const char *device, trga_dtype dtype, trga_shape shape, const void *data) {
    trga_tensor *tensor = NULL;
    assert_ok(trga_tensor_create(&tensor, device, dtype, shape, data));
    return tensor;
}

static float *read_parameter(trga_model *model, const char *name) {
    trga_tensor *tensor = NULL;
    assert_ok(trga_model_get(&tensor, model, name));
    float *data = memory_allocate(trga_tensor_bytes(tensor), 1);
    assert_ok(trga_tensor_read(tensor, data, trga_tensor_bytes(tensor)));
    trga_tensor_free(tensor);
    return data;
}

float parameter_at(trga_model *model, const char *name, int64_t index) {
    float *data = read_parameter(model, name);
    float element = data[index];
    memory_free(data);
    return element;
}

double weight_distance(trga_model *a, trga_model *b) {
    double distance = 0;
    double largest = 0;
    const trga_tensor_info *info = NULL;
    for (int index = 0; (info = trga_model_parameter(a, index)) != NULL; index++) {
        float *ours = read_parameter(a, info->name);
        float *theirs = read_parameter(b, info->name);
        for (int64_t i = 0; i < shape_elements(&info->shape); i++) {
            double difference = fabs((double)ours[i] - theirs[i]);
            distance = difference > distance || isnan(difference) ? difference : distance;
            largest = fmax(largest, fabsf(ours[i]));
        }
        memory_free(ours);
        memory_free(theirs);
    }
    return distance / largest;
}
