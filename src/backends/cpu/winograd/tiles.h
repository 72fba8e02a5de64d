/* What Winograd's convolutions share. The output is cut into tiles of 4 x 4 pixels, each made from
 * a window of 6 x 6 under a kernel of 3 x 3, or of 8 x 8 under one of 5 x 5. Windows, kernels and
 * tiles are spread to as many points as a window has pixels, at each of which the convolution is an
 * ordinary product over the channels. */
#ifndef TRIGA_BACKENDS_CPU_WINOGRAD_TILES_H
#define TRIGA_BACKENDS_CPU_WINOGRAD_TILES_H

#include "backends/cpu/gemm/division.h"
#include "backends/cpu/gemm/epilogue.h"

/* The columns of a product at one point, on every instruction set. */
enum { POINT_COLUMNS = 64 };

typedef struct tiling {
    int kernel, line_points;
    int64_t down, across; /* tiles in an image */
    int64_t count;        /* in all the images */

    /* The first and last points of a line serve only its first and last pixels. A tile that
     * overhangs a side of its image does without the points on that side. These are the bits of the
     * sides where they do: top, bottom, left and right. */
    unsigned overhangs;
} tiling;

/* Dense channels-last images, and where in one the first tile's grid begins. */
typedef struct tiled_images {
    int64_t height, width, channels;
    int64_t top, left;
} tiled_images;

/* For a convolution or one of its gradients: the images that windows are read from, and those that
 * are cut into tiles. */
typedef struct winograd_shape {
    tiling tiles;
    tiled_images windows, results;
} winograd_shape;

/* False if the node is not to use the method, under the planning's policy. */
bool winograd_suits(winograd_shape *shape, const cpu_planning *p);

/* A matrix at each point. */
typedef struct point_matrices {
    float *data;
    int line_points;
    int64_t point_stride, row_stride;
} point_matrices;

/* Strides are odd numbers of cache lines where they could otherwise fall on few of its sets. */
point_matrices point_matrices_of(const tiling *t, int64_t rows, int64_t columns);

static inline int64_t point_floats(point_matrices m) {
    return m.point_stride * m.line_points * m.line_points;
}

static inline point_matrices points_at(point_matrices m, float *data) {
    return (point_matrices){data, m.line_points, m.point_stride, m.row_stride};
}

/* The grids of one size that belong to the tiles, in some images. */
typedef struct tile_grids {
    const tiling *tiles;
    const tiled_images *images;
    floats pixels;
    int side;
} tile_grids;

/* Each tile's grid becomes a row. What is outside the image counts as 0. */
void spread_tiles(point_matrices to, const tile_grids *from, range tiles, range channels,
                  const isa *routines);

/* At each point, C = A B, or C += A B if it `adds`. The tiles are the rows of A, or else if it
 * `sums_tiles` the rows of both A, which is transposed, and B. */
typedef struct point_product {
    point_matrices a, b, c;
    const tiling *tiling;
    range tiles;
    int64_t columns, others; /* the rest of the extent: the depth, or else the rows of C */
    bool sums_tiles, adds;
} point_product;

enum { MOST_POINT_ROWS = 16 * TILE_ROWS };

void multiply_points(const point_product *product, const isa *routines);

/* Where the cells of a grid go in the node's output. */
typedef struct grid_place {
    int side;
    range down, across; /* the cells that are kept */
    int64_t offset;     /* of the first of those */
    int64_t line_stride, cell_stride;
    range columns;
} grid_place;

/* Gathers one row of the sums into a grid, and stores that through the epilogue. */
void store_grid(point_matrices sums, int64_t row, const grid_place *place, const epilogue *e,
                const cpu_call *call);

#endif
