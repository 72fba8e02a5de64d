/* IDX, the format of MNIST: two zero bytes, a type, a rank, the dimensions in 4 bytes each, and the
 * elements, all big-endian. The first dimension counts samples. */
#ifndef TRIGA_FORMATS_IDX_H
#define TRIGA_FORMATS_IDX_H

#include "formats/sample_array.h"

/* Reads a plain or gzipped file that is exactly as long as its header says. The contents are
 * the whole file, decompressed. */
trga_status idx_read(sample_array *array, const char *path);

#endif
