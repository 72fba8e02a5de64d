/* Opens tables that the tests write. */
#ifndef TRIGA_TESTS_READERS_TABLE_FILES_H
#define TRIGA_TESTS_READERS_TABLE_FILES_H

#include "data/readers/table_source.h"
#include "support/scratch.h"

static inline trga_status open_table(trga_dataset **data, trga_dataset_options options) {
    const class_list classes = {.count = options.class_count, .names = options.class_names};
    return table_source_open(data, "t.csv", &options, &classes);
}

static inline void read_features(float *features, const trga_dataset *data, int64_t row) {
    void *fields[] = {features, NULL};
    assert_ok(data->read(data, fields, row, 0));
}

static inline int64_t label_of(const trga_dataset *data, int64_t row) {
    return ((const int64_t *)data->fields[1].data)[row];
}

#endif
