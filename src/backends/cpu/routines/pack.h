/* Copies that put an operand in the order in which the micro-kernel reads it, as F32. */

INLINE void pack_row(reading how, float *to, const void *from, int64_t at, int64_t count) {
    for (; count > LANES; count -= LANES, to += LANES, at += LANES) {
        vec_store(to, vec_take_upto(how, from, at, LANES));
    }
    vec_store(to, vec_take_upto(how, from, at, count));
}

INLINE void pack_as(reading how, matrix_copy c) {
    for (int64_t i = 0; i < c.rows; i++) {
        pack_row(how, c.to + i * c.to_stride, c.from, i * c.from_stride, c.columns);
    }
}

static void pack(reading how, const matrix_copy *copy) {
    SPECIALIZED_READING(pack_as, how, *copy);
}

INLINE void pack_stretches_as(trga_dtype dtype, float *to, const void *from, int64_t offset,
                              const range *stretches, int64_t count) {
    for (const range *s = stretches; s < stretches + count; to += s++->count) {
        pack_row(as_stored(dtype), to, from, offset + s->first, s->count);
    }
}

static void pack_stretches(float *to, floats from, int64_t offset, const range *stretches,
                           int64_t count) {
    SPECIALIZED(pack_stretches_as, from.dtype, to, from.data, offset, stretches, count);
}

/* Up to LANES rows and columns of `to`. It stores `stored` floats of each row. */
INLINE void transpose_square(reading how, const matrix_copy *c, int64_t row, int64_t column,
                             int64_t rows, int64_t columns, int64_t stored) {
    int64_t from = column * c->from_stride + row;
    float *to = c->to + row * c->to_stride + column;
    vec square[LANES];
    UNROLL for (int j = 0; j < LANES; j++) {
        square[j] = j < columns ? vec_take_upto(how, c->from, from + j * c->from_stride, rows)
                                : vec_splat(0);
    }
    vec_transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i < rows) {
            vec_store_upto(to + i * c->to_stride, square[i], stored);
        }
    }
}

INLINE void transpose_as(reading how, matrix_copy c, bool padded) {
    for (int64_t column = 0; column < c.columns; column += LANES) {
        int64_t columns = c.columns - column;
        for (int64_t row = 0; row < c.rows; row += LANES) {
            if (columns >= LANES && c.rows - row >= LANES) {
                transpose_square(how, &c, row, column, LANES, LANES, LANES);
            } else {
                transpose_square(how, &c, row, column, c.rows - row, columns,
                                 padded ? LANES : columns);
            }
        }
    }
}

static void pack_transposed(reading how, const matrix_copy *copy) {
    SPECIALIZED_READING(transpose_as, how, *copy, true);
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
        SPECIALIZED_READING(pack_row, as_stored(c->images.dtype), to + first, c->images.data,
                            p->offset + run->offset + first, end - first);
    }
}

INLINE void prefetch_row(trga_dtype dtype, const row_list *list, int64_t row, bool nearest) {
    const char *start = floats_at((floats){list->array.data, dtype}, list->offsets[row]).data;
    for (int64_t j = 0; j < list->length * float_bytes(dtype); j += MEMORY_ALIGNMENT) {
        if (nearest) {
            __builtin_prefetch(start + j);
        } else {
            __builtin_prefetch(start + j, 0, 2);
        }
    }
}

INLINE void pack_patches_as(trga_dtype dtype, const patch_copy *copy) {
    patch_copy c = *copy;
    const patch_run *end = c.runs + c.run_count;
    for (const patch *p = c.patches; p < c.patches + c.patch_count; p++, c.to += c.to_stride) {
        prefetch_row(dtype, &c.next, p - c.patches, false);
        float *to = c.to;
        if (p->inside) {
            int64_t corner = p->offset;
            for (const patch_run *run = c.runs; run < end; to += run++->length) {
                pack_row(as_stored(dtype), to, c.images.data, corner + run->offset, run->length);
            }
        } else {
            for (const patch_run *run = c.runs; run < end; to += run++->length) {
                pack_clipped(copy, p, run, to);
            }
        }
    }
}

static void pack_patches(const patch_copy *copy) {
    SPECIALIZED(pack_patches_as, copy->images.dtype, copy);
}

/* Deals `count` rows of `length` floats out to tiles that are `depth` rows deep. */
INLINE void deal_to_tiles(float *to, int64_t depth, const float *from, const int64_t *offsets,
                          int64_t count, int64_t length) {
    for (int64_t i = 0; i < length; i += TILE_ROWS) {
        float *tile_start = to + i * depth;
        if (i + TILE_ROWS <= length) {
            for (int64_t k = 0; k < count; k++) {
                memcpy(tile_start + k * TILE_ROWS, from + offsets[k] + i,
                       TILE_ROWS * sizeof(float));
            }
            continue;
        }
        for (int64_t k = 0; k < count; k++) {
            UNROLL for (int j = 0; j < TILE_ROWS - 1; j++) {
                tile_start[k * TILE_ROWS + j] = from[offsets[k] + min_i64(i + j, length - 1)];
            }
        }
    }
}

/* A few steps of the depth at a time, so that each tile is written in whole cache lines. */
INLINE void pack_tiles_as(trga_dtype dtype, float *to, row_list from) {
    enum { STRETCH = 8, AHEAD = 2 * STRETCH };
    _Alignas(MEMORY_ALIGNMENT) float widened[STRETCH * CHUNK_ROWS];
    int64_t widened_rows[STRETCH];
    for (int64_t first = 0; first < from.count; first += STRETCH, to += STRETCH * TILE_ROWS) {
        int64_t count = min_i64(STRETCH, from.count - first);
        for (int64_t k = first + AHEAD; k < min_i64(first + count + AHEAD, from.count); k++) {
            prefetch_row(dtype, &from, k, true);
        }
        if (dtype == TRGA_F32) {
            deal_to_tiles(to, from.count, from.array.data, from.offsets + first, count,
                          from.length);
            continue;
        }
        for (int64_t k = 0; k < count; k++) {
            widened_rows[k] = k * CHUNK_ROWS;
            pack_row(as_stored(dtype), widened + widened_rows[k], from.array.data,
                     from.offsets[first + k], from.length);
        }
        deal_to_tiles(to, from.count, widened, widened_rows, count, from.length);
    }
}

static void pack_tiles(float *to, const row_list *from) {
    SPECIALIZED(pack_tiles_as, from->array.dtype, to, *from);
}
