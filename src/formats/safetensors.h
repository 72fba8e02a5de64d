/* The safetensors container: the header's length in 8 bytes, a JSON header, and then the tensors,
 * little-endian and row-major, with no gaps. */
#ifndef TRIGA_FORMATS_SAFETENSORS_H
#define TRIGA_FORMATS_SAFETENSORS_H

#include "base/file.h"
#include "formats/json.h"
#include "triga/model.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are read and written as is");

enum { SAFETENSORS_MAX_HEADER = 16 << 20 };

#define SAFETENSORS_METADATA "__metadata__"

typedef struct stored_tensor {
    trga_tensor_info info; /* with a `dtype` of 0 if triga has no such type */
    const char *dtype_name;
    uint64_t begin, end; /* bytes from the end of the header */
} stored_tensor;

/* A file whose header has passed every check. It stays open, so replacing it does no harm. */
struct trga_weights {
    file_path path;
    int descriptor;
    uint64_t data_offset;
    json_t *header;         /* owns all the strings */
    json_t *metadata;       /* NULL, or an object of strings */
    const char **keys;      /* of the metadata */
    stored_tensor *tensors; /* in the order of their bytes */
    int key_count;
    int tensor_count;
};

trga_status safetensors_open(trga_weights **opened, const char *path);

/* Reads a tensor of a known type, converted to `dtype`. */
trga_status safetensors_read(const trga_weights *file, const stored_tensor *tensor, void *data,
                             trga_dtype dtype);

/* Writes the elements of tensor `index` to `data`. */
typedef trga_status (*tensor_fetch_fn)(void *data, int index, void *user);

/* Writes a whole file or none, holding one tensor at a time. The bytes depend only on the tensors,
 * their order and the members of `metadata`, an object of strings. */
trga_status safetensors_write(const char *path, const trga_tensor_info *tensors, int count,
                              json_t *metadata, tensor_fetch_fn fetch, void *user);

#endif
