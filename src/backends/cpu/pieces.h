/* Many arrays as one loop, whose items are pieces of them. So a model's small tensors neither stay
 * on one thread nor have all the threads wait after each. */
#ifndef TRIGA_BACKENDS_CPU_PIECES_H
#define TRIGA_BACKENDS_CPU_PIECES_H

#include "backends/cpu/kernel.h"

typedef struct array_piece {
    int array;
    range elements;
} array_piece;

typedef struct array_pieces {
    int64_t count;
    int array_count;
    struct pieced_array {
        int64_t first_piece, elements;
    } * arrays;
} array_pieces;

trga_status array_pieces_plan(array_pieces *pieces, cpu_planning *p, int array_count,
                              int64_t (*elements_of)(const node *n, int array));

/* It has up to GRAIN_ELEMENTS. */
array_piece array_piece_at(const array_pieces *pieces, int64_t index);

#endif
