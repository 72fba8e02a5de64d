/* The micro-kernel of every matrix product and convolution: TILE_ROWS rows of C by up to
 * TILE_VECTORS vectors, summed in registers from elements of A, which is read where it lies, and
 * rows of packed B, which stream from the second-level cache.
 *
 * `vectors` is a constant wherever these functions are inlined. */

enum { PANEL_COLUMNS = TILE_VECTORS * LANES };

typedef vec tile[TILE_ROWS][TILE_VECTORS];

INLINE void tile_accumulate(tile sums, const gemm_block *block, const depth_run *run,
                            const int64_t *a_rows, const float *panel, int vectors) {
    const float *a[TILE_ROWS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        a[i] = block->a + (a_rows[i] + run->a_offset);
    }
    int64_t a_step = block->a_step;
    int64_t b_step = block->b_row_stride;
    const float *b = panel + run->b_row * b_step;
    int64_t end = run->length * a_step;
    int64_t k = 0;
    do {
        vec row[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            row[v] = vec_load(b + v * LANES);
        }

        UNROLL for (int i = 0; i < TILE_ROWS; i++) {
            vec element = vec_splat(a[i][k]);
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[i][v] = vec_fma(element, row[v], sums[i][v]);
            }
        }
        b += b_step;
        k += a_step;
    } while (k != end);
}

/* `last` is the number of columns in the last vector. */
INLINE void tile_finish(tile sums, finish_kind kind, const finish_step *step, const int64_t *c_rows,
                        int64_t column, int vectors, int last) {
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        int64_t at = column + (step->per_row ? c_rows[i] : 0);
        UNROLL for (int v = 0; v < vectors; v++) {
            if (kind == FINISH_RELU) {
                sums[i][v] = vec_relu(sums[i][v]);
                continue;
            }
            vec x = vec_load_upto(step->operand + at + v * LANES, v < vectors - 1 ? LANES : last);
            sums[i][v] = kind == FINISH_ADD ? sums[i][v] + x : vec_relu_backward(sums[i][v], x);
        }
    }
}

/* Nothing is stored until all is loaded, so an operand may be C, and a row may be repeated. */
INLINE void tile_store(tile sums, const gemm_block *block, const int64_t *c_rows, int64_t column,
                       int vectors, int last) {
    for (const finish_step *step = block->steps; step < block->steps + block->step_count; step++) {
        if (step->kind == FINISH_ADD) {
            tile_finish(sums, FINISH_ADD, step, c_rows, column, vectors, last);
        } else if (step->kind == FINISH_RELU) {
            tile_finish(sums, FINISH_RELU, step, c_rows, column, vectors, last);
        } else {
            tile_finish(sums, FINISH_RELU_BACKWARD, step, c_rows, column, vectors, last);
        }
    }
    float *c = block->c + column;
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vec_store_upto(c + c_rows[i] + v * LANES, sums[i][v], v < vectors - 1 ? LANES : last);
        }
    }
}

INLINE void multiply_tile(const gemm_block *block, int64_t row, int64_t column, int vectors) {
    const int64_t *c_rows = block->c_rows + row;
    tile sums;
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[i][v] = vec_splat(0);
        }
        UNROLL for (int j = 0; j < vectors * LANES; j += LINE_FLOATS) {
            __builtin_prefetch(block->c + c_rows[i] + column + j);
        }
    }
    const float *panel = block->b + column / PANEL_COLUMNS * block->b_panel_stride;
    for (int64_t i = 0; i < block->run_count; i++) {
        tile_accumulate(sums, block, &block->runs[i], block->a_rows + row, panel, vectors);
    }
    int64_t last = block->columns - column - (vectors - 1) * LANES;
    if (last >= LANES) {
        tile_store(sums, block, c_rows, column, vectors, LANES);
    } else {
        tile_store(sums, block, c_rows, column, vectors, (int)last);
    }
}

#define DEFINE_TILE(vectors)                                                                       \
    static void multiply_tile_##vectors(const gemm_block *block, int64_t row, int64_t column) {    \
        multiply_tile(block, row, column, (vectors) < TILE_VECTORS ? (vectors) : TILE_VECTORS);    \
    }

DEFINE_TILE(1)
DEFINE_TILE(2)
DEFINE_TILE(3)
DEFINE_TILE(4)

static void multiply(const gemm_block *block) {
    for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
        for (int64_t column = 0; column < block->columns; column += PANEL_COLUMNS) {
            int64_t left = min_i64(block->columns - column, PANEL_COLUMNS);
            if (left > 3 * LANES) {
                multiply_tile_4(block, row, column);
            } else if (left > 2 * LANES) {
                multiply_tile_3(block, row, column);
            } else if (left > LANES) {
                multiply_tile_2(block, row, column);
            } else {
                multiply_tile_1(block, row, column);
            }
        }
    }
}
