/* The rows of a table and the numbers in them, with one way to treat a row that is bad. */
#ifndef TRIGA_DATA_READERS_TABLE_ROWS_H
#define TRIGA_DATA_READERS_TABLE_ROWS_H

#include "formats/csv.h"
#include "formats/csv_cell.h"

/* Things to mention in one notice: how many, and the first few. */
typedef struct tally {
    int64_t count;
    char list[400];
} tally;

void tally_add(tally *t, const char *format, ...) PRINTF_LIKE(2);

/* Logs "PATH: WHAT (COUNT): LIST", unless the tally is empty. */
void tally_log(const tally *t, trga_log_level level, const char *path, const char *what);

typedef struct table_rows {
    csv_file file;
    bool skip_bad;

    csv_record row; /* the latest; its line is 0 at the end */
    bool is_bad;    /* it is to be left out */
    tally bad_lines;
    char first_fault[ERROR_MESSAGE_SIZE / 2];

    const char *known_column;
    text_mode mode;
    decimal_marks *marks; /* NULL until needed: those that each column's numbers prove */
    decimal_marks all_marks;
} table_rows;

/* As csv_open, and it too must be closed even if this fails. */
trga_status table_rows_open(table_rows *rows, const char *path, const char *known_column,
                            text_mode mode, bool skip_bad);
void table_rows_close(table_rows *rows);
trga_status table_rows_rewind(table_rows *rows);

/* Calls `visit` with each row that has a cell for every column, until it fails or the file ends. */
trga_status table_rows_each(table_rows *rows, trga_status (*visit)(void *user), void *user);

/* Moves to the next such row. */
trga_status table_rows_next(table_rows *rows);

/* Fails with the row's line and this fault or, with `skip_bad`, sets `is_bad`. */
trga_status table_rows_reject(table_rows *rows, const char *format, ...) PRINTF_LIKE(2);

/* Warns of the rows that were left out since the start. */
void table_rows_report(const table_rows *rows);

/* NaN for a missing one. Anything else but a number rejects the row. */
trga_status table_rows_number(double *value, table_rows *rows, int column);

#endif
