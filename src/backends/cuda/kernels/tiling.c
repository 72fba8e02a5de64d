#include "backends/cuda/kernels/tiling.h"

enum {
    WARP_LANES = 32,
    LEAST_TURNS = 4,        /* loads that a thread keeps in flight */
    MOST_LONE_TURNS = 16,   /* that one block takes in less time than a second launch would */
    RESIDENT_THREADS = 1024 /* per multiprocessor, at 64 registers each */
};

static int power_of_two(int64_t at_least, int at_most) {
    int power = 1;
    while (power < at_least && power < at_most) {
        power *= 2;
    }
    return power;
}

static int parts_for(const tiling *t, int64_t most) {
    int64_t turns = ceil_div(t->rows, t->depth);
    return turns <= MOST_LONE_TURNS ? 1 : (int)max_i64(min_i64(turns / LEAST_TURNS, most), 1);
}

/* Narrow blocks leave few partial results; only a matrix of few rows needs wide ones. */
tiling tile_columns(int64_t rows, int64_t columns, int width, const gpu *g) {
    int most_depth = power_of_two(ceil_div(rows, LEAST_TURNS), TILE_THREADS);
    int lanes = (int)max_i64(width == 1 ? WARP_LANES : WARP_LANES / 2, TILE_THREADS / most_depth);
    lanes = power_of_two(columns / width, lanes);
    tiling t = {rows, columns, width, lanes, TILE_THREADS / lanes, 1};
    t.parts = parts_for(&t, RESIDENT_TILES * g->multiprocessors / ceil_div(columns / width, lanes));
    return t;
}

tiling tile_rows(int64_t rows, int64_t columns) {
    int64_t per_lane = 2 * LEAST_TURNS * PACK;
    int lanes = columns <= WARP_LANES * per_lane ? power_of_two(columns / LEAST_TURNS, WARP_LANES)
                                                 : power_of_two(columns / per_lane, MOST_LANES);
    return (tiling){rows, columns, PACK, lanes, (int)ceil_div(TILE_THREADS, lanes), 1};
}

tiling tile_last_axis(const trga_shape *shape) {
    return tile_rows(shape_product(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]);
}

tiling tile_whole_rows(int64_t rows, int64_t columns, const gpu *g) {
    int width = width_for(columns);
    int64_t packs = columns / width;
    int lanes = packs <= WARP_LANES ? power_of_two(packs, WARP_LANES)
                                    : (int)min_i64(round_up(packs, WARP_LANES), MOST_LANES);
    tiling t = {rows, columns, width, lanes, (int)max_i64(TILE_THREADS / lanes, 1), 1};
    int64_t resident = RESIDENT_THREADS / (lanes * t.depth) * g->multiprocessors;
    t.parts = (int)max_i64(min_i64(ceil_div(rows, 2 * t.depth), resident), 1);
    return t;
}
