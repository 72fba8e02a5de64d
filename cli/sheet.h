/* A CSV file that is written whole or not at all, and is safe to open in a spreadsheet. Functions
 * that return false have printed the error. */
#ifndef TRIGA_CLI_SHEET_H
#define TRIGA_CLI_SHEET_H

#include "draft.h"

typedef struct sheet {
    draft draft; /* which draft_end ends */
    bool in_row;
} sheet;

bool sheet_begin(sheet *out, const char *path);

/* Text that a spreadsheet would take for a formula gets an apostrophe before it. */
void sheet_text(sheet *out, const char *text);
void sheet_number(sheet *out, double number);
bool sheet_end_row(sheet *out);

#endif
