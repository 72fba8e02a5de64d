/* A table of text: which columns hold the texts and the target, and the texts of each row. */
#ifndef TRIGA_DATA_READERS_TEXT_TABLE_H
#define TRIGA_DATA_READERS_TEXT_TABLE_H

#include "data/readers/table_rows.h"
#include "data/readers/text_settings.h"

typedef struct text_table {
    table_rows rows;
    int columns[2], target; /* positions, or -1 */
    const char *texts[2];   /* of the latest row; the second may be NULL */
} text_table;

/* Finds the columns that the settings name, and infers the others, with a notice. Borrows `path`.
 * Its rows must be closed even if this fails. */
trga_status text_table_open(text_table *t, const char *path, const text_settings *s,
                            bool needs_target, bool skip_bad);

/* Moves to the next good row. At the end, the row's line is 0. */
trga_status text_table_next(text_table *t);

/* NULL for a position of -1. */
const char *text_table_column(const text_table *t, int position);

#endif
