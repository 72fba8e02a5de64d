/* Text files as people save them. */
#ifndef TRIGA_FORMATS_TEXT_FILE_H
#define TRIGA_FORMATS_TEXT_FILE_H

#include "base/error.h"

/* Reads a file of at most `limit` bytes in UTF-8, UTF-16 or Windows-1252, as new UTF-8 without a
 * byte order mark, in which "\n" alone ends a line. What is not text is refused. */
trga_status text_file_read(char **text, const char *path, size_t limit);

#endif
