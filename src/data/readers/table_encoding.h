/* How a table's columns become a model's features: its preprocessing, as docs/tables.md specifies.
 *
 * A row is first read to one code for each column: a standardized number or a category's number, or
 * NaN for neither. Codes are then expanded to features. */
#ifndef TRIGA_DATA_READERS_TABLE_ENCODING_H
#define TRIGA_DATA_READERS_TABLE_ENCODING_H

#include "data/readers/table_rows.h"

enum { MOST_CATEGORIES = 100 };

typedef struct table_column {
    const char *name;
    int width;          /* in features */
    json_t *categories; /* a category's number by its cell_word_key; NULL for a column of numbers */
    bool has_others;    /* training had categories that are not among them */
    double mean, std;

    int position; /* in the file being read */
    bool has_warned;
} table_column;

typedef struct table_encoding {
    json_t *json; /* holds the strings */
    table_column *columns;
    int column_count;
    int64_t feature_count;

    const char *target;
    bool is_regression;
    double target_mean, target_std;
} table_encoding;

/* It must be released even if this fails. */
trga_status table_encoding_parse(table_encoding *encoding, const char *preprocessing);
void table_encoding_release(table_encoding *encoding);

/* Finds each column in the file. */
trga_status table_encoding_bind(table_encoding *encoding, const csv_file *file);

/* Of the latest row, which this may reject. */
trga_status table_encoding_read(float *codes, table_encoding *encoding, table_rows *rows);

/* (value - mean) / std, which rejects the row if an F32 cannot hold it. */
trga_status table_read_standardized(float *code, table_rows *rows, int position, double mean,
                                    double std);

void table_encoding_expand(float *features, const table_encoding *encoding, const float *codes);

#endif
