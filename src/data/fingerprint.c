/* A hash of a dataset, which tells a resumed run whether its data has changed. Checkpoints store
 * it, so a change here makes them refuse their own data. */
#include <string.h>

#include "data/dataset.h"

/* For either argument fixed it is a permutation of the other, so one changed word always shows. */
static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 29;
}

static uint64_t mix_bytes(uint64_t hash, const void *data, size_t size) {
    const char *bytes = data;
    uint64_t word = 0;
    size_t at = 0;
    for (; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    memcpy(&word, bytes + at, size - at);
    return mix(mix(hash, word), size);
}

static uint64_t mix_text(uint64_t hash, const char *text) {
    return text != NULL ? mix_bytes(hash, text, strlen(text)) : hash;
}

static uint64_t mix_field(uint64_t hash, const trga_field *field, int64_t size) {
    hash = mix(mix(mix_text(hash, field->name), field->is_target), field->dtype);
    hash = mix_bytes(hash, field->shape.dims, (size_t)field->shape.rank * sizeof(int64_t));
    return field->data != NULL ? mix_bytes(hash, field->data, (size_t)size * field_bytes(field))
                               : hash;
}

static uint64_t mix_indices(uint64_t hash, const trga_dataset *data) {
    return data->indices != NULL
               ? mix_bytes(hash, data->indices, (size_t)data->size * sizeof *data->indices)
               : hash;
}

uint64_t dataset_fingerprint(const trga_dataset *data) {
    uint64_t hash = mix(mix(data->identity, (uint64_t)data->size), (uint64_t)data->class_count);
    hash = mix_text(hash, data->preprocessing);
    hash = data->augment != TRGA_AUGMENT_NONE ? mix(hash, data->augment) : hash;
    for (int f = 0; f < data->field_count; f++) {
        hash = mix_field(hash, &data->fields[f], data->size);
    }
    for (int p = 0; p < 2 && data->parts[p] != NULL; p++) {
        hash = mix(hash, dataset_fingerprint(data->parts[p]));
    }
    return mix_indices(hash, data);
}

uint64_t trga_dataset_fingerprint(const trga_dataset *dataset) {
    if (dataset == NULL) {
        return 0;
    }
    uint64_t hash = mix(dataset->identity, (uint64_t)dataset->size);
    for (const trga_field *f = dataset->fields; f < dataset->fields + dataset->field_count; f++) {
        hash = f->is_target ? mix_field(hash, f, dataset->size) : hash;
    }
    for (int p = 0; p < 2 && dataset->parts[p] != NULL; p++) {
        hash = mix(hash, trga_dataset_fingerprint(dataset->parts[p]));
    }
    return mix_indices(hash, dataset);
}
