/* Text files as people save them. */
#ifndef TRIGA_FORMATS_TEXT_FILE_H
#define TRIGA_FORMATS_TEXT_FILE_H

#include "base/error.h"

/* Reads a file of at most `limit` bytes in UTF-8, UTF-16 or Windows-1252, as new UTF-8 without a
 * byte order mark, in which "\n" alone ends a line. What is not text is refused. */
trga_status text_file_read(char **text, const char *path, size_t limit);

/* Whether a path ends, in any letter case and perhaps before ".gz", in one of some `endings`,
 * written ".csv .tsv". */
bool text_file_ends_in(const char *path, const char *endings);

/* The same text a line at a time, in constant memory, from a file that may also be gzipped. */
typedef struct text_stream text_stream;

typedef struct text_line {
    const char *chars; /* with its "\n", if it has one; valid until the next call */
    size_t length;     /* 0 at the end of the file */
    int64_t number;    /* from 1 */
    bool is_text;      /* if not, U+FFFD stands for each control character and damaged one */
} text_line;

#define NOT_TEXT "it holds bytes that are not text; remove them, and save the file as UTF-8"

typedef enum text_mode {
    TEXT_DATA,  /* the usual one, in which a control character means damage */
    TEXT_PROSE, /* only NUL does, and Windows-1252 gets a warning */
    TEXT_PIECES /* as prose, but a line that is too long comes in pieces, all with its number */
} text_mode;

/* Borrows `path`. */
trga_status text_stream_open(text_stream **opened, const char *path, size_t longest_line,
                             text_mode mode);
trga_status text_stream_next(text_line *line, text_stream *stream);
trga_status text_stream_rewind(text_stream *stream);
void text_stream_close(text_stream *stream);

#endif
