/* Sizes a model by its data. */
#include <string.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "base/versioned.h"
#include "data/dataset.h"
#include "train/defaults/reading.h"

/* Of labels that no reader has numbered. */
static int64_t count_classes(const trga_dataset *data, int field) {
    int64_t largest = 1;
    for (int64_t i = 0; i < data->size; i++) {
        largest = max_i64(largest, dataset_label(data, field, i));
    }
    return min_i64(largest, INT64_MAX - 1) + 1;
}

/* A model of text takes sequences of any length, and a language model's outputs are its
 * vocabulary. */
trga_status trga_model_options_for(trga_model_options *options, const trga_dataset *data) {
    REQUIRE(options);
    REQUIRE(data);
    trga_model_options o;
    reading own;
    TRY(OPTIONS_READ(&o, options));
    TRY(reading_of_data(&own, data));
    bool is_text = data->tokenizer != NULL;
    for (const trga_field *f = data->fields; f < data->fields + data->field_count; f++) {
        is_text = is_text || strcmp(f->name, "input_ids") == 0;
    }
    o.task = is_text && data->preprocessing != NULL ? own.task : TRGA_TASK_INFER;
    o.outputs = own.class_count;
    for (int i = 0; i < data->field_count; i++) {
        const trga_field *field = &data->fields[i];
        if (!field->is_target) {
            o.input_shape = is_text ? o.input_shape : field->shape;
        } else if (own.task == TRGA_TASK_REGRESSION &&
                   (data->preprocessing != NULL || dtype_is_float(field->dtype))) {
            o.task = TRGA_TASK_REGRESSION;
            o.outputs = shape_elements(&field->shape);
        } else if (own.task == TRGA_TASK_REGRESSION && i == dataset_class_field(data)) {
            o.outputs = count_classes(data, i);
        }
    }
    return RESULT_WRITE(options, &o);
}
