/* The tiles of a depthwise convolution, in which each lane is a channel and meets no other. A run
 * is one tap: its offset from a row of A, and its row of B. */

enum { DEPTHWISE_VECTORS = 2, TAP_GROUP = 3 };

/* `last` is the number of channels in the last vector, here and below. */
INLINE void tile_weigh_taps(trga_dtype dtype, tile_sums sums, tile t, const void *a, int last) {
    const gemm_block *block = t.block;
    int64_t rows[TILE_ROWS];
    UNROLL for (int i = 0; i < t.rows; i++) {
        rows[i] = block->a_rows[t.row + i];
    }
    for (const depth_run *tap = block->runs; tap < block->runs + block->run_count; tap++) {
        const float *b = block->b + tap->b_row * block->b_row_stride + t.column;
        int64_t offset = tap->a_offset + t.column;
        UNROLL for (int v = 0; v < t.vectors; v++) {
            vec weights = vec_load(b + v * LANES);
            UNROLL for (int i = 0; i < t.rows; i++) {
                vec x = vec_read_upto(dtype, a, rows[i] + offset + v * LANES,
                                      v < t.vectors - 1 ? LANES : last);
                sums[i][v] = vec_fma(x, weights, sums[i][v]);
            }
        }
    }
}

INLINE void weigh_tile(tile t, floats a, int last) {
    tile_sums sums;
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = vec_splat(0);
        }
    }
    SPECIALIZED(tile_weigh_taps, a.dtype, sums, t, a.data, last);
    tile_store(sums, t, last);
}

INLINE void weigh_rows(const gemm_block *block, floats a, int64_t row, int rows) {
    int64_t column = 0;
    for (; column + DEPTHWISE_VECTORS * LANES <= block->columns;
         column += DEPTHWISE_VECTORS * LANES) {
        weigh_tile((tile){rows, DEPTHWISE_VECTORS, block, row, column}, a, LANES);
    }
    for (; column < block->columns; column += LANES) {
        weigh_tile((tile){rows, 1, block, row, column}, a,
                   (int)min_i64(block->columns - column, LANES));
    }
}

static void weigh_taps(const gemm_block *block, floats a) {
    int64_t row = 0;
    for (; block->rows - row > 4; row += TILE_ROWS) {
        weigh_rows(block, a, row, TILE_ROWS);
    }
    for (; row < block->rows; row += 2) {
        weigh_rows(block, a, row, 2);
    }
}

/* The rows of this tile are taps, from `t.row` on. The block's last stands in for any beyond it. */
INLINE void correlate_tile(trga_dtype dtype, tile t, const void *a, float *totals, int last) {
    const gemm_block *block = t.block;
    int64_t offsets[TAP_GROUP];
    tile_sums sums;
    UNROLL for (int i = 0; i < t.rows; i++) {
        offsets[i] = block->runs[min_i64(t.row + i, block->run_count - 1)].a_offset + t.column;
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = vec_splat(0);
        }
    }
    for (int64_t row = 0; row < block->rows; row++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            int count = v < t.vectors - 1 ? LANES : last;
            vec c = vec_read_upto(dtype, block->c.data, block->c_rows[row] + t.column + v * LANES,
                                  count);
            UNROLL for (int i = 0; i < t.rows; i++) {
                vec x = vec_read_upto(dtype, a, block->a_rows[row] + offsets[i] + v * LANES, count);
                sums[i][v] = vec_fma(x, c, sums[i][v]);
            }
        }
    }
    UNROLL for (int i = 0; i < t.rows; i++) {
        if (t.row + i < block->run_count) {
            float *to = totals + block->runs[t.row + i].b_row * block->b_row_stride + t.column;
            UNROLL for (int v = 0; v < t.vectors; v++) {
                vec_store(to + v * LANES, vec_load(to + v * LANES) + sums[i][v]);
            }
        }
    }
}

INLINE void correlate_columns(trga_dtype dtype, tile t, const void *a, float *totals, int last) {
    for (; t.row < t.block->run_count; t.row += t.rows) {
        correlate_tile(dtype, t, a, totals, last);
    }
}

INLINE void correlate_as(trga_dtype dtype, const gemm_block *block, const void *a, float *totals) {
    int64_t column = 0;
    for (; column + DEPTHWISE_VECTORS * LANES <= block->columns;
         column += DEPTHWISE_VECTORS * LANES) {
        correlate_columns(dtype, (tile){TAP_GROUP, DEPTHWISE_VECTORS, block, 0, column}, a, totals,
                          LANES);
    }
    for (; column < block->columns; column += LANES) {
        correlate_columns(dtype, (tile){TAP_GROUP, 1, block, 0, column}, a, totals,
                          (int)min_i64(block->columns - column, LANES));
    }
}

static void correlate_taps(const gemm_block *block, floats a, float *totals) {
    SPECIALIZED(correlate_as, a.dtype, block, a.data, totals);
}
