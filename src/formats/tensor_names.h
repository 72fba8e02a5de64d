/* The names under which other programs have saved a model's parameters. */
#ifndef TRIGA_FORMATS_TENSOR_NAMES_H
#define TRIGA_FORMATS_TENSOR_NAMES_H

#include "base/file.h"
#include "graph/definition.h"

/* The habits of one family of models. Lists end with NULL. */
typedef struct naming {
    const char *mark;  /* a parameter that only this family has */
    const char *trunk; /* the prefix of all but the heads, which a bare trunk is saved without */
    const char *buffers[4]; /* patterns of tensors that hold nothing learned */
    const char *heads[6];   /* prefixes of the layers that only some tasks have */
    struct tie {
        const char *copy, *original;
    } ties[3];
} naming;

/* Never NULL: a model of no known family has the habits of PyTorch alone. */
const naming *naming_of(const definition *d);

/* The name that the model has, or would have, for a file's tensor. */
file_path naming_translate(const naming *n, const definition *d, const char *stored);

/* These take translated names. The last two give NULL for "none". */
bool naming_is_buffer(const naming *n, const char *name);
const char *naming_head(const naming *n, const char *name);
const char *naming_original(const naming *n, const char *copy);

#endif
