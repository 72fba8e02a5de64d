/* The safetensors container: the header's length in 8 bytes, a JSON header, and then the tensors,
 * little-endian and row-major, with no gaps. */
#ifndef TRIGA_FORMATS_SAFETENSORS_H
#define TRIGA_FORMATS_SAFETENSORS_H

#include "formats/weights.h"

enum { SAFETENSORS_MAX_HEADER = 16 << 20 };

#define SAFETENSORS_METADATA "__metadata__"

/* A weights_reader, which lists tensors in the order of their bytes. */
trga_status safetensors_list(trga_weights *weights, const weights_part *part);

/* For files that triga wrote itself, which are of no other format. */
trga_status safetensors_open(trga_weights **opened, const char *path);

/* Writes the elements of tensor `index` to `data`. */
typedef trga_status (*tensor_fetch_fn)(void *data, int index, void *user);

/* Writes a whole file or none, holding one tensor at a time. The bytes depend only on the tensors,
 * their order and the members of `metadata`, an object of strings. */
trga_status safetensors_write(const char *path, const trga_tensor_info *tensors, int count,
                              json_t *metadata, tensor_fetch_fn fetch, void *user);

#endif
