/* The programs that one rank has compiled, of which it keeps the most recently used. */
#ifndef TRIGA_RUNTIME_PROGRAM_CACHE_H
#define TRIGA_RUNTIME_PROGRAM_CACHE_H

#include "runtime/program.h"

/* One batch size needs at most five programs, and usually two, so the lengths that
 * sequences are padded to can take turns without compiling. */
enum { PROGRAM_CACHE_SIZE = 64 };

/* A zeroed cache is empty. */
typedef struct program_cache {
    struct cached_program {
        const graph *source;
        program *compiled;
    } entries[PROGRAM_CACHE_SIZE]; /* the most recent first */
    int count;
} program_cache;

/* Finds or compiles a program, which is valid until the next call. */
trga_status program_cache_get(program **found, program_cache *cache, const graph *source,
                              const piece_shape *piece, stream *s);
void program_cache_clear(program_cache *cache);

#endif
