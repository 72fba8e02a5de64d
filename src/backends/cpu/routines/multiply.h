/* The micro-kernel of every matrix product and convolution. A tile of C is summed in registers from
 * elements of A, which is read where it lies, and rows of packed B, which stream from the
 * second-level cache. */

enum { PANEL_COLUMNS = TILE_VECTORS * LANES };

/* `rows` and `vectors` are constants wherever the functions below are inlined. */
typedef struct tile {
    int rows, vectors;
    const gemm_block *block;
    int64_t row, column;
} tile;

typedef vec tile_sums[TILE_ROWS][TILE_VECTORS];

INLINE void tile_accumulate(tile_sums sums, tile t, const float *panel, const depth_run *run) {
    const float *a[TILE_ROWS];
    UNROLL for (int i = 0; i < t.rows; i++) {
        a[i] = t.block->a + (t.block->a_rows[t.row + i] + run->a_offset);
    }
    int64_t a_step = t.block->a_step;
    int64_t b_step = t.block->b_row_stride;
    const float *b = panel + run->b_row * b_step;
    int64_t end = run->length * a_step;
    int64_t k = 0;
    do {
        vec row[TILE_VECTORS];
        UNROLL for (int v = 0; v < t.vectors; v++) {
            row[v] = vec_load(b + v * LANES);
        }
        UNROLL for (int i = 0; i < t.rows; i++) {
            vec element = vec_splat(a[i][k]);
            UNROLL for (int v = 0; v < t.vectors; v++) {
                sums[i][v] = vec_fma(element, row[v], sums[i][v]);
            }
        }
        b += b_step;
        k += a_step;
        __asm__("" : "+r"(k)); /* keeps one index for all the rows, which GCC would not */
    } while (k != end);
}

/* `last` is the number of columns in the last vector. */
INLINE void tile_combine(trga_dtype dtype, tile_sums sums, tile t, int last, finish_kind kind,
                         const finish_step *step) {
    UNROLL for (int i = 0; i < t.rows; i++) {
        int64_t at = t.column + (step->rows != NULL ? step->rows[t.row + i] : 0);
        UNROLL for (int v = 0; v < t.vectors; v++) {
            vec x = vec_read_upto(dtype, step->operand.data, at + v * LANES,
                                  v < t.vectors - 1 ? LANES : last);
            sums[i][v] = kind == FINISH_ADD ? sums[i][v] + x : vec_relu_backward(sums[i][v], x);
        }
    }
}

INLINE void tile_relu(tile_sums sums, tile t) {
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = vec_relu(sums[i][v]);
        }
    }
}

INLINE void tile_write(trga_dtype dtype, tile_sums sums, tile t, int last) {
    void *corner = floats_at((floats){t.block->c.data, dtype}, t.column).data;
    const int64_t *c_rows = t.block->c_rows + t.row;
    UNROLL for (int i = 0; i < t.rows; i++) {
        int64_t at = c_rows[i];
        UNROLL for (int v = 0; v < t.vectors; v++) {
            vec_write_upto(dtype, corner, at + v * LANES, sums[i][v],
                           v < t.vectors - 1 ? LANES : last);
        }
    }
}

/* Nothing is stored until all is loaded, so an operand may be C, and a row may be repeated. */
INLINE void tile_store(tile_sums sums, tile t, int last) {
    const finish_step *end = t.block->steps + t.block->step_count;
    for (const finish_step *step = t.block->steps; step < end; step++) {
        if (step->kind == FINISH_ADD) {
            SPECIALIZED(tile_combine, step->operand.dtype, sums, t, last, FINISH_ADD, step);
        } else if (step->kind == FINISH_RELU) {
            tile_relu(sums, t);
        } else {
            SPECIALIZED(tile_combine, step->operand.dtype, sums, t, last, FINISH_RELU_BACKWARD,
                        step);
        }
    }
    SPECIALIZED(tile_write, t.block->c.dtype, sums, t, last);
}

/* Of the type, only the size matters. */
INLINE void prefetch_tile(trga_dtype dtype, tile t) {
    floats corner = floats_at((floats){t.block->c.data, dtype}, t.column);
    UNROLL for (int i = 0; i < t.rows; i++) {
        const char *row = floats_at(corner, t.block->c_rows[t.row + i]).data;
        UNROLL for (int j = 0; j < t.vectors * LANES * float_bytes(dtype); j += MEMORY_ALIGNMENT) {
            __builtin_prefetch(row + j);
        }
    }
}

INLINE void multiply_tile(tile t) {
    const gemm_block *block = t.block;
    tile_sums sums;
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = vec_splat(0);
        }
    }
    if (block->c.dtype == TRGA_F32) {
        prefetch_tile(TRGA_F32, t);
    } else {
        prefetch_tile(TRGA_F16, t);
    }
    const float *panel = block->b + t.column / PANEL_COLUMNS * block->b_panel_stride;
    for (int64_t i = 0; i < block->run_count; i++) {
        tile_accumulate(sums, t, panel, &block->runs[i]);
    }
    int64_t last = block->columns - t.column - (t.vectors - 1) * LANES;
    if (last >= LANES) {
        tile_store(sums, t, LANES);
    } else {
        tile_store(sums, t, (int)last);
    }
}

/* Each is a function of its own, so that it has all the registers. */
#define DEFINE_TILE(name, rows, vectors)                                                           \
    __attribute__((noinline)) static void name(const gemm_block *block, int64_t row,               \
                                               int64_t column) {                                   \
        multiply_tile((tile){rows, (vectors) < TILE_VECTORS ? (vectors) : TILE_VECTORS, block,     \
                             row, column});                                                        \
    }

DEFINE_TILE(whole_tile, TILE_ROWS, TILE_VECTORS)
DEFINE_TILE(four_rows, 4, TILE_VECTORS)
DEFINE_TILE(two_rows, 2, TILE_VECTORS)
DEFINE_TILE(three_vectors, TILE_ROWS, 3)
DEFINE_TILE(two_vectors, TILE_ROWS, 2)
DEFINE_TILE(one_vector, TILE_ROWS, 1)

/* A row of tiles that takes no more steps than this is over before the processor has seen which way
 * its rows of A run. */
enum { BRIEF_STEPS = 1024 };

/* How much of each of the next rows of A a tile asks into the cache. */
INLINE int64_t prefetch_share(const gemm_block *block) {
    int64_t tiles = ceil_div(block->columns, PANEL_COLUMNS);
    bool brief = block->run_count == 1 && block->a_step == 1 && block->next.count == 0 &&
                 tiles > 0 && tiles * block->runs->length <= BRIEF_STEPS;
    return brief ? round_up(ceil_div(block->runs->length, tiles), LINE_FLOATS) : 0;
}

INLINE void prefetch_rows(const gemm_block *block, int64_t row, range steps) {
    int64_t end = min_i64(steps.first + steps.count, block->runs->length);
    for (int64_t k = steps.first; k < end; k += LINE_FLOATS) {
        UNROLL for (int i = 0; i < TILE_ROWS; i++) {
            prefetch_ahead(block->a, block->a_rows[row + i] + block->runs->a_offset + k);
        }
    }
}

/* One of the rows, which may start anywhere in a cache line. */
INLINE void prefetch_listed(const row_list *list, int64_t row) {
    const void *start = floats_at(list->array, list->offsets[row]).data;
    int64_t words = list->length * float_bytes(list->array.dtype) / (int64_t)sizeof(float);
    for (int64_t j = 0; j < words + LINE_FLOATS - 1; j += LINE_FLOATS) {
        prefetch_ahead(start, j);
    }
}

INLINE void prefetch_next(const gemm_block *block, range rows) {
    for (int64_t i = rows.first; i < min_i64(rows.first + rows.count, block->next.count); i++) {
        prefetch_listed(&block->next, i);
    }
}

static void multiply(const gemm_block *block) {
    int64_t share = prefetch_share(block);
    range next = {0, 0};
    if (block->next.count > 0) {
        int64_t tiles = ceil_div(block->rows, TILE_ROWS) * ceil_div(block->columns, PANEL_COLUMNS);
        next.count = ceil_div(block->next.count, tiles);
    }
    for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
        int64_t rows = block->rows - row;
        for (int64_t column = 0; column < block->columns; column += PANEL_COLUMNS) {
            int64_t columns = block->columns - column;
            prefetch_next(block, next);
            next.first += next.count;
            if (share > 0 && rows > TILE_ROWS) {
                prefetch_rows(block, row + TILE_ROWS,
                              (range){column / PANEL_COLUMNS * share, share});
            }
            if (columns > PANEL_COLUMNS - LANES) {
                (rows > 4 ? whole_tile : rows > 2 ? four_rows : two_rows)(block, row, column);
            } else if (columns > LANES) {
                (columns > 2 * LANES ? three_vectors : two_vectors)(block, row, column);
            } else {
                one_vector(block, row, column);
            }
        }
    }
}
