/* Paths, and files of JSON. Returned text lasts until the process ends. */
#ifndef TRIGA_CLI_FILES_H
#define TRIGA_CLI_FILES_H

#include "output.h"

bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_is_file(const char *path); /* a regular one */

/* Whether two names are equal, or lead to one file. */
bool paths_match(const char *a, const char *b);

/* The same file from any working directory. A name that is no file's is returned as it is. */
const char *path_absolute(const char *path);

/* The length of the longest start of the path that exists. */
size_t path_existing_length(const char *path);

/* Makes the folder and those above it. Returns whether it can be written in, or else sets errno. */
bool path_make_folders(const char *path);

/* Removes the empty folders that have been made along the path since it had that length. */
void path_remove_new_folders(const char *path, size_t existing_length);

/* Around a call of the library that writes --out: the first makes the folders above it, or prints
 * why not. The second removes them after a failure, which it prints, and returns the exit status.
 */
bool out_file_begin(size_t *existing_length, const char *out);
int out_file_end(trga_status status, const char *out, size_t existing_length);

/* The path as one word of a shell command. */
const char *path_quoted(const char *path);

/* The JSON object in a file, which the caller releases, or NULL after printing why not. */
json_t *file_read_object(const char *path);

/* NULL for NULL, and for what is not JSON. The caller releases it. */
json_t *parse_json(const char *text);

/* On one line. */
const char *text_json(const json_t *value);

#endif
