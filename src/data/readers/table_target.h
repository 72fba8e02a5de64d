/* The column of a table that is to be predicted: classes, or numbers to regress. */
#ifndef TRIGA_DATA_READERS_TABLE_TARGET_H
#define TRIGA_DATA_READERS_TABLE_TARGET_H

#include "data/readers/classes.h"
#include "data/readers/table_rows.h"

typedef struct table_target {
    /* Set by the reader. */
    int position;
    bool is_regression;
    double mean, std;
    class_list classes;

    json_t *labels; /* a class's number by its table_label_key */
    bool are_names_numbers;
    tally unlabelled;

    arena memory;
    float *values; /* of the rows that are kept: a class is exact in a float up to MOST_CLASSES */
    int count;
} table_target;

/* Call it once, when the classes are known. */
trga_status table_target_index(table_target *t, const table_rows *rows);

/* Of the latest row, which this may reject. NaN if it has none. */
trga_status table_target_read(float *value, table_target *t, table_rows *rows);
trga_status table_target_keep(table_target *t, const table_rows *rows, float value);

/* Warns of the rows that were left out, or fails if all were. */
trga_status table_target_report(const table_target *t, const table_rows *rows);

/* The last field of a dataset, to which the second gives the kept values and the classes. */
trga_field table_target_field(const table_target *t);
trga_status table_target_assign(trga_dataset *data, const table_target *t);

void table_target_release(table_target *t);

#endif
