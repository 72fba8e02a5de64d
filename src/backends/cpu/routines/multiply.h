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
            sums[i][v] = kind == FINISH_ADD ? sums[i][v] + x
                         : kind == FINISH_RELU_BACKWARD
                             ? vec_relu_backward(sums[i][v], x)
                             : vec_clamp_backward(sums[i][v], x, step->bounds.a, step->bounds.b);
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

INLINE void tile_clamp(tile_sums sums, tile t, scalar_pair bounds) {
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = vec_clamp(sums[i][v], bounds.a, bounds.b);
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
        } else if (step->kind == FINISH_CLAMP) {
            tile_clamp(sums, t, step->bounds);
        } else if (step->kind == FINISH_CLAMP_BACKWARD) {
            SPECIALIZED(tile_combine, step->operand.dtype, sums, t, last, FINISH_CLAMP_BACKWARD,
                        step);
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

INLINE bool is_streamed(const finish_step *step, const gemm_block *block) {
    return step->rows != NULL && step->operand.data != block->c.data;
}

/* One of the rows, which may start anywhere in a cache line. */
INLINE void prefetch_listed(const row_list *list, int64_t row) {
    const void *start = floats_at(list->array, list->offsets[row]).data;
    int64_t words = list->length * float_bytes(list->array.dtype) / (int64_t)sizeof(float);
    for (int64_t j = 0; j < words + LINE_FLOATS - 1; j += LINE_FLOATS) {
        prefetch_ahead(start, j);
    }
}

/* What the steps will read for one row of the tile. */
INLINE void prefetch_operands(tile t, int64_t i) {
    const finish_step *end = t.block->steps + t.block->step_count;
    for (const finish_step *step = t.block->steps; step < end; step++) {
        if (is_streamed(step, t.block)) {
            const char *row = floats_at(step->operand, t.column + step->rows[t.row + i]).data;
            int64_t bytes = t.vectors * LANES * float_bytes(step->operand.dtype);
            for (int64_t j = 0; j < bytes; j += MEMORY_ALIGNMENT) {
                __builtin_prefetch(row + j, 0, 2);
            }
        }
    }
}

/* Asking memory for many lines at once stalls the arithmetic, so a tile asks for a few ahead of
 * each of its runs: a row of what its steps will read, and some of the block's next rows. */
typedef struct pace {
    bool has_operands;
    int64_t next_row, rows_per_run;
} pace;

INLINE void keep_pace(pace *p, tile t, int64_t run) {
    int64_t end = run + 1 < t.block->run_count ? min_i64(run + 1, t.rows) : t.rows;
    for (int64_t row = run; p->has_operands && row < end; row++) {
        prefetch_operands(t, row);
    }
    end = min_i64(p->next_row + p->rows_per_run, t.block->next.count);
    for (; p->next_row < end; p->next_row++) {
        prefetch_listed(&t.block->next, p->next_row);
    }
}

INLINE void multiply_tile(tile t, pace *p) {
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
        if (p != NULL) {
            keep_pace(p, t, i);
        }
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
                                               int64_t column, pace *p) {                          \
        multiply_tile(                                                                             \
            (tile){rows, (vectors) < TILE_VECTORS ? (vectors) : TILE_VECTORS, block, row, column}, \
            p);                                                                                    \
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
    const depth_run *last = &block->runs[block->run_count - 1];
    int64_t end =
        min_i64(steps.first + steps.count, last->b_row + last->length - block->runs->b_row);
    for (int64_t k = steps.first; k < end; k += LINE_FLOATS) {
        UNROLL for (int i = 0; i < TILE_ROWS; i++) {
            prefetch_ahead(block->a, block->a_rows[row + i] + block->runs->a_offset + k);
        }
    }
}

INLINE void multiply_tiles(const gemm_block *block, int64_t share, pace *p) {
    for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
        int64_t rows = block->rows - row;
        for (int64_t column = 0; column < block->columns; column += PANEL_COLUMNS) {
            int64_t columns = block->columns - column;
            if (share > 0 && rows > TILE_ROWS) {
                prefetch_rows(block, row + TILE_ROWS,
                              (range){column / PANEL_COLUMNS * share, share});
            }
            if (columns > PANEL_COLUMNS - LANES) {
                (rows > 4 ? whole_tile : rows > 2 ? four_rows : two_rows)(block, row, column, p);
            } else if (columns > LANES) {
                (columns > 2 * LANES ? three_vectors : two_vectors)(block, row, column, p);
            } else {
                one_vector(block, row, column, p);
            }
        }
    }
}

enum { SHORTEST_PIECE = 8, MOST_PIECES = 8 };

/* A single run is cut into pieces, if there is a pace to keep. */
static void multiply(const gemm_block *block) {
    pace kept = {0};
    for (int i = 0; i < block->step_count; i++) {
        kept.has_operands = kept.has_operands || is_streamed(&block->steps[i], block);
    }
    bool is_paced = (kept.has_operands || block->next.count > 0) && block->run_count > 0;
    int64_t share = prefetch_share(block);
    gemm_block cut;
    depth_run pieces[MOST_PIECES];
    if (is_paced && block->run_count == 1 && block->runs->length >= 2 * SHORTEST_PIECE) {
        depth_run whole = *block->runs;
        cut = *block;
        cut.runs = pieces;
        cut.run_count = min_i64(whole.length / SHORTEST_PIECE, MOST_PIECES);
        for (int64_t i = 0; i < cut.run_count; i++) {
            range piece = range_part(whole.length, cut.run_count, i);
            pieces[i] = (depth_run){whole.a_offset + piece.first * cut.a_step,
                                    whole.b_row + piece.first, piece.count};
        }
        block = &cut;
    }
    if (is_paced && block->next.count > 0) {
        int64_t tiles = ceil_div(block->rows, TILE_ROWS) * ceil_div(block->columns, PANEL_COLUMNS);
        kept.rows_per_run = ceil_div(block->next.count, max_i64(tiles * block->run_count, 1));
    }
    multiply_tiles(block, share, is_paced ? &kept : NULL);
}

INLINE void finish_tile(tile t, int last) {
    tile_sums sums;
    UNROLL for (int i = 0; i < t.rows; i++) {
        UNROLL for (int v = 0; v < t.vectors; v++) {
            sums[i][v] = vec_load(t.block->a + t.block->a_rows[t.row + i] + t.column + v * LANES);
        }
    }
    tile_store(sums, t, last);
}

static void finish(const gemm_block *block) {
    for (int64_t row = 0; row < block->rows; row += 2) {
        int64_t column = 0;
        for (; column + PANEL_COLUMNS <= block->columns; column += PANEL_COLUMNS) {
            finish_tile((tile){2, TILE_VECTORS, block, row, column}, LANES);
        }
        for (; column < block->columns; column += LANES) {
            finish_tile((tile){2, 1, block, row, column},
                        (int)min_i64(block->columns - column, LANES));
        }
    }
}

static float spin(int64_t rounds) {
    vec sums[SPIN_VECTORS];
    UNROLL for (int i = 0; i < SPIN_VECTORS; i++) {
        sums[i] = vec_splat((float)i);
    }
    vec small = vec_splat(1 / (float)rounds);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < SPIN_VECTORS; i++) {
            sums[i] = vec_fma(small, small, sums[i]);
        }
    }
    UNROLL for (int i = 1; i < SPIN_VECTORS; i++) {
        sums[0] += sums[i];
    }
    return sums[0][0];
}
