/* Transposing the bits of a matrix, a square of vectors at a time. */

INLINE vec load_bits(size_t size, const void *from, int64_t at, int64_t left) {
    return vec_read_upto(size == sizeof(float) ? TRGA_F32 : TRGA_BF16, from, at, left);
}

INLINE void store_bits(size_t size, void *to, int64_t at, vec x, int64_t left) {
    if (size == sizeof(float)) {
        vec_store_upto((float *)to + at, x, left);
    } else {
        half_store_upto((uint16_t *)to + at, vec_to_upper((uvec)x), left);
    }
}

/* From element [row, column] of `to`, as many rows and columns as there are, up to LANES. */
INLINE void turn_square(size_t size, const transposition *job, int64_t row, int64_t column,
                        int64_t rows, int64_t columns) {
    vec lines[LANES] = {0};
    UNROLL for (int j = 0; j < LANES; j++) {
        if (j < columns) {
            lines[j] = load_bits(size, job->from, (column + j) * job->from_stride + row, rows);
        }
    }
    vec_transpose(lines);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i < rows) {
            store_bits(size, job->to, (row + i) * job->to_stride + column, lines[i], columns);
        }
    }
}

INLINE void turn_matrix(size_t size, transposition job) {
    for (int64_t column = 0; column < job.columns; column += LANES) {
        for (int64_t row = 0; row < job.rows; row += LANES) {
            if (column + LANES <= job.columns && row + LANES <= job.rows) {
                turn_square(size, &job, row, column, LANES, LANES);
            } else {
                turn_square(size, &job, row, column, job.rows - row, job.columns - column);
            }
        }
    }
}

static void transpose_bits(const transposition *job) {
    if (job->element_size == sizeof(float)) {
        turn_matrix(sizeof(float), *job);
    } else {
        turn_matrix(sizeof(uint16_t), *job);
    }
}
