/* A file that is written whole or not at all. Functions that return false have printed the error.
 */
#ifndef TRIGA_CLI_DRAFT_H
#define TRIGA_CLI_DRAFT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct draft {
    FILE *file; /* beside `destination` */
    const char *path, *destination, *aside;
} draft;

bool draft_begin(draft *out, const char *path);

/* Whether all that has been put in the file so far could be written. */
bool draft_is_sound(const draft *out);

/* Ends a draft that was begun: it takes its path if `keep`, and is otherwise removed. Returns
 * whether it took it. */
bool draft_end(draft *out, bool keep);

/* A whole draft in one call. */
bool write_json(const char *path, const json_t *value);

#endif
