/* How the threads of kernels that reduce are laid over a matrix.
 *
 * A block is `lanes` threads along a row, by `depth` rows. `lanes` is a power of two or a multiple
 * of a warp, and the block is whole warps. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_TILING_H
#define TRIGA_BACKENDS_CUDA_KERNELS_TILING_H

#include "backends/cuda/kernels/outlet.h"

enum {
    TILE_THREADS = 256,
    MOST_LANES = 512,
    RESIDENT_TILES = 3 /* blocks per multiprocessor, for which a tiled kernel leaves registers */
};

typedef struct tiling {
    int64_t rows, columns;
    int width; /* how many neighbouring columns a thread takes: 1, or PACK */
    int lanes, depth;
    int parts; /* blocks that take turns at the rows, and each leave a partial result */
} tiling;

/* The second stage of a reduction: folds [parts][count][columns] over the parts, in F64. */
typedef struct totals_job {
    cuda_operand partials; /* F32; or F64, and then so are the results */
    int parts, count;
    int64_t columns;
    bool greatest; /* rather than the sum */
    outlet first;
    cuda_operand second; /* if `count` is 2 */
} totals_job;

LAUNCHER launch_totals(const totals_job *job, cudaStream_t queue);

#ifndef __cplusplus
static inline int width_for(int64_t run) {
    return run % PACK == 0 ? PACK : 1;
}

/* A thread keeps its columns for many rows. The grid is at most what the GPU holds at once, unless
 * the columns alone need more. */
tiling tile_columns(int64_t rows, int64_t columns, int width, const gpu *g);

/* The lanes of a block stride over a whole row, which may begin anywhere. */
tiling tile_rows(int64_t rows, int64_t columns);

/* The same for the last axis of a shape. */
tiling tile_last_axis(const trga_shape *shape);

/* Up to MOST_LANES, a row has a thread for each `width` of its columns. `parts` is the grid. */
tiling tile_whole_rows(int64_t rows, int64_t columns, const gpu *g);
#endif

#endif
