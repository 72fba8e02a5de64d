#include "data/tokenizers/word_table.h"

#include <string.h>
#include <xxhash.h>

struct word_slot {
    const char *chars; /* NULL if it is free */
    uint32_t length;
    int32_t id;
};

uint64_t span_hash(span text) {
    return XXH3_64bits(text.chars, text.length);
}

size_t hash_slots_for(size_t count) {
    size_t slots = 2;
    while (slots <= 2 * count) {
        slots *= 2;
    }
    return slots;
}

trga_status word_table_create(word_table *table, arena *memory, size_t most_words) {
    size_t slots = hash_slots_for(most_words);
    *table = (word_table){arena_allocate(memory, slots, sizeof *table->slots), slots - 1, 0};
    return table->slots != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static struct word_slot *slot_of(const word_table *table, span word) {
    for (size_t i = span_hash(word);; i++) {
        struct word_slot *slot = &table->slots[i & table->mask];
        if (slot->chars == NULL ||
            (slot->length == word.length && memcmp(slot->chars, word.chars, word.length) == 0)) {
            return slot;
        }
    }
}

void word_table_put(word_table *table, span word, int32_t id) {
    *slot_of(table, word) = (struct word_slot){word.chars, (uint32_t)word.length, id};
    table->longest = word.length > table->longest ? word.length : table->longest;
}

int32_t word_table_find(const word_table *table, span word) {
    const struct word_slot *slot = slot_of(table, word);
    return slot->chars != NULL ? slot->id : NO_TOKEN;
}

int32_t word_table_find_start(size_t *length, const word_table *table, span text) {
    for (size_t end = text.length < table->longest ? text.length : table->longest; end > 0; end--) {
        if (end < text.length && continues_character(text.chars[end])) {
            continue;
        }
        int32_t id = word_table_find(table, span_part(text, 0, end));
        if (id != NO_TOKEN) {
            *length = end;
            return id;
        }
    }
    return NO_TOKEN;
}
