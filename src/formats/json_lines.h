/* JSON Lines as a table: each line is an object, whose keys name the columns. */
#ifndef TRIGA_FORMATS_JSON_LINES_H
#define TRIGA_FORMATS_JSON_LINES_H

#include "formats/csv_records.h"

#define JSON_LINES_ENDINGS ".jsonl .ndjson .json"

typedef struct json_lines json_lines;

/* The empty cell of a key that an object lacks, which its address tells from others. */
extern const char absent_cell[];

static inline bool json_lines_recognizes(const char *path) {
    return text_file_ends_in(path, JSON_LINES_ENDINGS);
}

/* Gives the keys in the order in which they first appear; of prose, which may be vast, only those
 * of its first objects. Borrows `path`. It must be closed even if this fails. */
trga_status json_lines_open(json_lines **opened, csv_record *keys, const char *path,
                            text_mode mode);
void json_lines_close(json_lines *lines);

trga_status json_lines_rewind(json_lines *lines);

/* The next line that is not blank, with a cell for each key: a string's text, nothing for null, and
 * JSON for other values. */
trga_status json_lines_next(csv_record *row, json_lines *j);

#endif
