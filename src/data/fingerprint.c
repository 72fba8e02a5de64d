/* A hash of a dataset, which tells a resumed run whether its data has changed. Checkpoints store
 * it, so a change here makes them refuse their own data. */
#include "base/hash.h"
#include "data/dataset.h"

static uint64_t mix_field(uint64_t hash, const trga_field *field, int64_t size) {
    hash = mix(mix(mix_text(hash, field->name), field->is_target), field->dtype);
    hash = mix_bytes(hash, field->shape.dims, (size_t)field->shape.rank * sizeof(int64_t));
    return field->data != NULL ? mix_bytes(hash, field->data, (size_t)size * field_bytes(field))
                               : hash;
}

/* Without `as_read`, it leaves out how the samples become inputs. */
static uint64_t fingerprint(const trga_dataset *data, bool as_read) {
    uint64_t hash = mix(data->identity, (uint64_t)data->size);
    if (as_read) {
        hash = mix_text(mix(hash, (uint64_t)data->class_count), data->preprocessing);
        hash = data->augment != TRGA_AUGMENT_NONE ? mix(hash, data->augment) : hash;
        hash = mix_text(hash, data->tokenizer);
    }
    for (const trga_field *f = data->fields; f < data->fields + data->field_count; f++) {
        hash = as_read || f->is_target ? mix_field(hash, f, data->size) : hash;
    }
    for (int p = 0; p < 2 && data->parts[p] != NULL; p++) {
        hash = mix(hash, fingerprint(data->parts[p], as_read));
    }
    if (data->indices != NULL) {
        return mix_bytes(hash, data->indices, (size_t)data->size * sizeof *data->indices);
    }
    return data->first > 0 ? mix(hash, (uint64_t)data->first) : hash;
}

uint64_t dataset_fingerprint(const trga_dataset *data) {
    return fingerprint(data, true);
}

uint64_t trga_dataset_fingerprint(const trga_dataset *dataset) {
    return dataset != NULL ? fingerprint(dataset, false) : 0;
}
