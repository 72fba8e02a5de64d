/* Copies that put an operand in the order in which the micro-kernel reads it. */

INLINE void pack_row(float *to, const float *from, int64_t count) {
    for (; count > LANES; count -= LANES, to += LANES, from += LANES) {
        vec_store(to, vec_load(from));
    }
    vec_store(to, vec_load_upto(from, count));
}

static void pack(const matrix_copy *copy) {
    matrix_copy c = *copy;
    for (int64_t i = 0; i < c.rows; i++) {
        pack_row(c.to + i * c.to_stride, c.from + i * c.from_stride, c.columns);
    }
}

/* Up to LANES rows and columns of `to`. It stores `stored` floats of each row. */
INLINE void transpose_square(const matrix_copy *c, int64_t row, int64_t column, int64_t rows,
                             int64_t columns, int64_t stored) {
    const float *from = c->from + column * c->from_stride + row;
    float *to = c->to + row * c->to_stride + column;
    vec square[LANES];
    UNROLL for (int j = 0; j < LANES; j++) {
        square[j] = j < columns ? vec_load_upto(from + j * c->from_stride, rows) : vec_splat(0);
    }
    vec_transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i < rows) {
            vec_store_upto(to + i * c->to_stride, square[i], stored);
        }
    }
}

static void transpose_matrix(const matrix_copy *copy, bool padded) {
    matrix_copy c = *copy;
    for (int64_t column = 0; column < c.columns; column += LANES) {
        int64_t columns = c.columns - column;
        for (int64_t row = 0; row < c.rows; row += LANES) {
            if (columns >= LANES && c.rows - row >= LANES) {
                transpose_square(&c, row, column, LANES, LANES, LANES);
            } else {
                transpose_square(&c, row, column, c.rows - row, columns, padded ? LANES : columns);
            }
        }
    }
}

static void pack_transposed(const matrix_copy *copy) {
    transpose_matrix(copy, true);
}

static void transpose(const matrix_copy *copy) {
    transpose_matrix(copy, false);
}

static void pack_clipped(const patch_copy *c, const patch *p, const patch_run *run, float *to) {
    int64_t y = p->y + run->y;
    int64_t first = max_i64(-(p->x + run->x), 0);
    int64_t end = min_i64(run->length, c->line_length - (p->x + run->x));
    bool some = y >= 0 && y < c->height && first < end;
    for (int64_t j = 0; j < run->length && (!some || end - first < run->length); j += LANES) {
        vec_store(to + j, vec_splat(0));
    }
    if (some) {
        pack_row(to + first, c->images + (p->offset + run->offset + first), end - first);
    }
}

static void pack_patches(const patch_copy *copy) {
    patch_copy c = *copy;
    const patch_run *end = c.runs + c.run_count;
    for (const patch *p = c.patches; p < c.patches + c.patch_count; p++, c.to += c.to_stride) {
        for (int64_t j = 0; j < c.next_length; j += LINE_FLOATS) {
            __builtin_prefetch(c.next + c.next_offsets[p - c.patches] + j, 0, 2);
        }
        float *to = c.to;
        if (p->inside) {
            const float *corner = c.images + p->offset;
            for (const patch_run *run = c.runs; run < end; to += run++->length) {
                pack_row(to, corner + run->offset, run->length);
            }
        } else {
            for (const patch_run *run = c.runs; run < end; to += run++->length) {
                pack_clipped(copy, p, run, to);
            }
        }
    }
}

/* A few steps of the depth at a time, so that each tile is written in whole cache lines. */
static void pack_tiles(float *to, const float *from, const int64_t *offsets, int64_t depth,
                       int64_t rows) {
    enum { STRETCH = 8, AHEAD = 2 * STRETCH };
    for (int64_t first = 0; first < depth; first += STRETCH) {
        int64_t end = min_i64(first + STRETCH, depth);
        for (int64_t k = first + AHEAD; k < min_i64(end + AHEAD, depth); k++) {
            for (int64_t row = 0; row < rows; row += LINE_FLOATS) {
                __builtin_prefetch(from + offsets[k] + row);
            }
        }
        for (int64_t row = 0; row < rows; row += TILE_ROWS) {
            float *tile_start = to + row * depth;
            if (row + TILE_ROWS <= rows) {
                for (int64_t k = first; k < end; k++) {
                    memcpy(tile_start + k * TILE_ROWS, from + offsets[k] + row,
                           TILE_ROWS * sizeof(float));
                }
                continue;
            }
            for (int64_t k = first; k < end; k++) {
                UNROLL for (int i = 0; i < TILE_ROWS - 1; i++) {
                    tile_start[k * TILE_ROWS + i] = from[offsets[k] + min_i64(row + i, rows - 1)];
                }
            }
        }
    }
}
