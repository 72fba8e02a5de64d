/* A corpus: documents in files, and all their tokens in one run, which is mapped from a cache. */
#ifndef TRIGA_DATA_READERS_CORPUS_H
#define TRIGA_DATA_READERS_CORPUS_H

#include "base/memory.h"
#include "data/tokenizers/tokenizer.h"

typedef struct corpus_file {
    const char *path;
    const char *column; /* whose cells are the documents; NULL if the whole file is one */
} corpus_file;

typedef struct corpus {
    const char *name;
    corpus_file *files;
    int file_count;
    const trga_tokenizer *tokenizer;
    bool skip_bad;
} corpus;

typedef trga_status (*token_sink)(const int32_t *ids, size_t count, void *user);

/* Gives `take` the tokens in order, a run at a time, on the calling thread. They are found on all
 * cores, in bounded memory. `skipped` counts the bad rows and lines that were left out. */
trga_status corpus_tokenize(uint64_t *skipped, const corpus *c, token_sink take, void *user);

typedef struct token_map {
    const int32_t *ids;
    int64_t count;
    uint64_t hash; /* of the ids */
} token_map;

/* Tokenizes the corpus, unless the cache has it. Unmapping accepts a zeroed map. */
trga_status corpus_map(token_map *map, const corpus *c);
void corpus_unmap(token_map *map);

#endif
