/* NumPy's .npy format: a magic string, a version, the length of a header, the header as the text of
 * a Python dict, and the elements. Messages leave out the path, but for those of npy_read_file. */
#ifndef TRIGA_FORMATS_NPY_H
#define TRIGA_FORMATS_NPY_H

#include "formats/sample_array.h"

enum { NPY_LARGEST_HEADER = 10000 };

/* A file or an archive's member. `read` gives exactly its next `size` bytes. */
typedef struct npy_input {
    trga_status (*read)(const void *from, uint64_t offset, void *data, size_t size);
    const void *from;
    uint64_t size;
} npy_input;

typedef struct npy_header {
    trga_dtype dtype;
    trga_shape shape;
    bool is_big_endian;
    bool is_column_major;
    uint64_t size; /* up to the first element */
} npy_header;

/* Borrows the descriptor. */
npy_input npy_input_of_file(const int *descriptor, uint64_t size);

/* Also checks that the input is as long as the header says. */
trga_status npy_read_header(npy_header *header, const npy_input *input);

/* On failure the array holds nothing. */
trga_status npy_read(sample_array *array, const npy_input *input);
trga_status npy_read_file(sample_array *array, const char *path);

#endif
