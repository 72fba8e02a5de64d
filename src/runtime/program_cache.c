#include "runtime/program_cache.h"

#include <string.h>

static bool matches(const struct cached_program *entry, const graph *source,
                    const piece_shape *piece) {
    const piece_shape *has = &entry->compiled->piece;
    return entry->source == source && has->batch_rows == piece->batch_rows &&
           has->rows.first == piece->rows.first && has->rows.count == piece->rows.count &&
           has->length == piece->length;
}

trga_status program_cache_get(program **found, program_cache *cache, const graph *source,
                              const piece_shape *piece, stream *s) {
    int place = 0;
    while (place < cache->count && !matches(&cache->entries[place], source, piece)) {
        place++;
    }
    if (place < cache->count) {
        *found = cache->entries[place].compiled;
    } else {
        TRY(program_compile(found, source, piece, s));
        if (cache->count < PROGRAM_CACHE_SIZE) {
            cache->count++;
        } else {
            program_free(cache->entries[--place].compiled);
        }
    }
    memmove(cache->entries + 1, cache->entries, (size_t)place * sizeof cache->entries[0]);
    cache->entries[0] = (struct cached_program){source, *found};
    return TRGA_OK;
}

void program_cache_clear(program_cache *cache) {
    while (cache->count > 0) {
        program_free(cache->entries[--cache->count].compiled);
    }
}
