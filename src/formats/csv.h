/* A CSV, TSV or JSON Lines file as people save it: named columns and rows, in constant memory.
 * See docs/tables.md. */
#ifndef TRIGA_FORMATS_CSV_H
#define TRIGA_FORMATS_CSV_H

#include "base/memory.h"
#include "formats/csv_records.h"
#include "formats/json.h"
#include "formats/json_lines.h"

typedef struct csv_file {
    const char *path;
    char delimiter;
    int64_t header_line;
    int64_t title_line; /* the first line above the header that holds anything, or 0 */
    int column_count;
    const char **columns; /* a name may be empty */

    csv_records *records;
    json_lines *objects;      /* in place of `records` */
    json_t *by_name, *by_key; /* a column's number, or -1 for a name that several have */
    arena memory;
    char fault[200];
} csv_file;

/* Finds the delimiter and the header. `known_column`, if not NULL, is a name that the header should
 * have. Borrows `path`. The file must be closed even if this fails. */
trga_status csv_open(csv_file *file, const char *path, const char *known_column, text_mode mode);
void csv_close(csv_file *file);

/* Whether a file that may be prose starts with a header of several columns, among them any
 * `known_column`, and rows of which four in five fit it. */
bool csv_begins_as_table(const char *path, const char *known_column);

/* The next row that is not blank. Unless it has a fault, it has a cell for each column. */
trga_status csv_next(csv_record *row, csv_file *file);

/* Goes back to the first row. */
trga_status csv_rewind(csv_file *file);

/* By its exact name or, failing that, its cell_name_key. The message offers the nearest name. */
trga_status csv_find_column(int *column, const csv_file *file, const char *name);

/* Appends the columns' names to a message. */
void csv_list_columns(char *list, size_t size, const csv_file *file);

#endif
