/* The binary batches of CIFAR-10 and CIFAR-100. A record is one label byte, or a coarse and a fine
 * one, and then the red, green and blue planes of a 32 by 32 image. */
#ifndef TRIGA_FORMATS_CIFAR_H
#define TRIGA_FORMATS_CIFAR_H

#include "base/file.h"
#include "formats/sample_array.h"

/* Reads the batches as one, with each record's last label. The caller frees both arrays' contents,
 * also on failure. */
trga_status cifar_read(sample_array *images, sample_array *labels, const file_path *paths,
                       int path_count, int label_bytes);

#endif
