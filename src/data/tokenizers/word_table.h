/* A hash table from text to an id, of a size that is known beforehand. */
#ifndef TRIGA_DATA_TOKENIZERS_WORD_TABLE_H
#define TRIGA_DATA_TOKENIZERS_WORD_TABLE_H

#include "data/tokenizers/buffers.h"
#include "data/tokenizers/tokenizer.h"

typedef struct word_table {
    struct word_slot *slots;
    size_t mask;
    size_t longest; /* of its words, in bytes */
} word_table;

uint64_t span_hash(span text);

/* A power of two that keeps `count` entries apart. */
size_t hash_slots_for(size_t count);

trga_status word_table_create(word_table *table, arena *memory, size_t most_words);

/* Borrows the word. A later id replaces an earlier one. */
void word_table_put(word_table *table, span word, int32_t id);

/* Or NO_TOKEN. */
int32_t word_table_find(const word_table *table, span word);

/* The id of the longest word that `text` starts with, and its length; or NO_TOKEN. */
int32_t word_table_find_start(size_t *length, const word_table *table, span text);

#endif
