/* Weights that are split over files, with a JSON index that says which file has each tensor. */
#ifndef TRIGA_FORMATS_SHARDS_H
#define TRIGA_FORMATS_SHARDS_H

#include "formats/weights.h"

enum { SHARD_INDEX_MAX_BYTES = 16 << 20, SHARDS_MAX = 512 };

typedef struct shard_index {
    json_t *owners; /* from each tensor's name to its file's */
    json_t *files;  /* from each file's name, which has no folder in it, to its number of tensors */
} shard_index;

bool is_shard_index(const char *path);

/* Release the index even after a failure. */
trga_status shard_index_read(shard_index *index, const char *path);
void shard_index_release(shard_index *index);

/* Adds the files of the index at `path`, which must hold just what it says. */
trga_status shards_add(trga_weights *weights, const char *path, weights_reader read);

#endif
