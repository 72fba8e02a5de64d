/* Copies that put an operand in the order in which the micro-kernel reads it. */

INLINE void pack_row(float *to, const float *from, int64_t count) {
    for (int64_t j = 0; j < count; j += LANES) {
        vec_store(to + j, vec_load_upto(from + j, count - j));
    }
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

static void pack_patches(const patch_copy *copy) {
    patch_copy c = *copy;
    int64_t shift = c.y * c.row_length + c.x;
    for (int64_t i = 0; i < c.patch_count; i++) {
        const patch *p = &c.patches[i];
        float *to = c.to + i * c.to_stride;
        int64_t x = p->x + c.x;
        bool row_inside = (uint64_t)(p->y + c.y) < (uint64_t)c.height;
        if (row_inside && x >= 0 && x + c.length <= c.row_length) {
            pack_row(to, c.images + (p->offset + shift), c.length);
            continue;
        }
        for (int64_t j = 0; j < c.length; j += LANES) {
            vec_store(to + j, vec_splat(0));
        }
        int64_t first = max_i64(-x, 0);
        int64_t end = min_i64(c.length, c.row_length - x);
        if (row_inside && first < end) {
            pack_row(to + first, c.images + (p->offset + shift + first), end - first);
        }
    }
}
