/* The contents of a file, in order, whether or not it is gzipped. Messages leave out the path. */
#ifndef TRIGA_FORMATS_BYTE_STREAM_H
#define TRIGA_FORMATS_BYTE_STREAM_H

#include "base/error.h"

typedef struct byte_stream byte_stream;

/* Borrows an open file of `size` bytes. */
trga_status byte_stream_create(byte_stream **created, int descriptor, uint64_t size);
void byte_stream_free(byte_stream *stream);

/* Reads `size` bytes, or fewer at the end, into `data`; with NULL, skips them. */
trga_status byte_stream_read(uint64_t *got, byte_stream *stream, void *data, uint64_t size);

/* The length of the contents, counted no further than one byte past what a header `claimed`. It is
 * found at once if the file agrees with the claim, and by decompressing if it does not, so a false
 * claim costs no memory. Only reading to the end proves a gzipped file whole. */
trga_status byte_stream_measure(uint64_t *length, const byte_stream *stream, uint64_t claimed);

#endif
