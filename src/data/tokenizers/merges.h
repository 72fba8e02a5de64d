/* Byte-pair encoding of one word: join its neighbouring tokens, in the order of a list. */
#ifndef TRIGA_DATA_TOKENIZERS_MERGES_H
#define TRIGA_DATA_TOKENIZERS_MERGES_H

#include "data/tokenizers/parts.h"

typedef struct merge_table {
    struct merge *slots;
    size_t mask;
    size_t count;
} merge_table;

/* Each of the list is "LEFT RIGHT" or ["LEFT", "RIGHT"]. */
trga_status merges_load(merge_table *table, trga_tokenizer *t, const json_t *list);

/* Zeroed at first. */
typedef struct merge_scratch {
    struct {
        struct neighbours *of;
        size_t count, capacity;
    } links;
    struct merge_queue {
        uint64_t *heap; /* a merge's rank, above the position of its left token */
        size_t count, capacity;
    } queue;
} merge_scratch;

void merge_scratch_release(merge_scratch *scratch);

/* Merges the ids from `first` to the end of the list, in O(n log n). */
trga_status merges_apply(token_list *list, size_t first, const merge_table *table,
                         merge_scratch *scratch);

#endif
