/* A table of named tensors that lie in one or more open files, whatever their format. */
#ifndef TRIGA_FORMATS_WEIGHTS_H
#define TRIGA_FORMATS_WEIGHTS_H

#include "base/file.h"
#include "base/memory.h"
#include "formats/json.h"
#include "triga/model.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are read and written as is");

/* The end of a message about a file that no correct writer makes. */
#define FILE_IS_DAMAGED "; the file is damaged, so save or fetch it again"

/* It stays open, so replacing it does no harm. */
typedef struct weights_part {
    const char *path;
    int descriptor;
    uint64_t size;
} weights_part;

typedef struct stored_tensor {
    trga_tensor_info info; /* with a `dtype` of 0 if triga has no such type */
    const char *dtype_name;
    int part;
    uint64_t begin, end;    /* the bytes of that part from its first element to its last */
    const int64_t *strides; /* in elements; NULL if it is row-major without gaps */
} stored_tensor;

/* Every tensor has been checked to lie inside its file. */
struct trga_weights {
    file_path path;           /* what messages call it */
    json_t *metadata;         /* an object of strings */
    saved_error config_error; /* why the model that its folder describes cannot be run */
    const char *foreign_head; /* the prefix of a head whose names mean something else in triga */
    arena memory;             /* holds what follows */
    const char **keys;        /* of the metadata */
    weights_part *parts;
    stored_tensor *tensors;
    int key_count;
    int part_count;
    int tensor_count;
};

/* Adds the tensors and metadata that it finds in `part`, the last of the table's. */
typedef trga_status (*weights_reader)(trga_weights *weights, const weights_part *part);

/* An empty table, for trga_weights_free. */
trga_status weights_create(trga_weights **weights, const char *path);

trga_status weights_add_file(trga_weights *weights, const char *path, weights_reader read);

/* Copies the tensor, with its name and strides, as one of the last part's. */
trga_status weights_add_tensor(trga_weights *weights, const stored_tensor *tensor);

trga_status weights_set_metadata(trga_weights *weights, const char *key, const char *text);

/* Sets a tensor's type from its name in safetensors, which must outlive the call only. Returns the
 * bytes of an element, or 0 for an unknown name. */
size_t stored_tensor_set_dtype(stored_tensor *tensor, const char *name);

/* Reads a tensor of a known type, row-major and converted to `dtype`. */
trga_status weights_read(const trga_weights *weights, const stored_tensor *tensor, void *data,
                         trga_dtype dtype);

#endif
