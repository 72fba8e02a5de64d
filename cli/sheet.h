/* A CSV file that is written whole or not at all, and is safe to open in a spreadsheet. Functions
 * that return false have printed the error. */
#ifndef TRIGA_CLI_SHEET_H
#define TRIGA_CLI_SHEET_H

#include <stdbool.h>
#include <stdio.h>

typedef struct sheet {
    FILE *file; /* the draft, beside `destination` */
    const char *path, *destination, *draft_path;
    bool in_row;
} sheet;

bool sheet_begin(sheet *out, const char *path);

/* Text that a spreadsheet would take for a formula gets an apostrophe before it. */
void sheet_text(sheet *out, const char *text);
void sheet_number(sheet *out, double number);
bool sheet_end_row(sheet *out);

/* Ends a sheet that was begun: it takes its path if `keep`, and is otherwise removed. Returns
 * whether it took it. */
bool sheet_end(sheet *out, bool keep);

#endif
