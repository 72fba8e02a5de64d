/* Each run gets a plane of the scratch. Rows that overlap in A, as the windows along a line do,
 * overlap there too, so that what they share is widened once. */
#include "backends/cpu/gemm/staging.h"

enum { USUAL_FLOATS = 8192 };

int64_t staging_rows(int64_t depth) {
    int64_t tiles = max_i64(USUAL_FLOATS / max_i64(depth, 1) / TILE_ROWS, 1);
    return min_i64(tiles * TILE_ROWS, CHUNK_ROWS);
}

int64_t staging_floats(int64_t depth, int64_t run_count) {
    return staging_rows(depth) * whole_lines(depth) + (run_count + 1) * LINE_FLOATS;
}

/* Joins rows of `length` elements into stretches of A, and returns their number. */
static int64_t list_stretches(range *stretches, int64_t *staged_rows, const gemm_block *block,
                              int64_t length) {
    int64_t count = 0;
    for (int64_t i = 0, staged = -length; i < block->rows; i++) {
        int64_t gap = i > 0 ? block->a_rows[i] - block->a_rows[i - 1] : -1;
        bool joins = gap >= 0 && gap <= length;
        if (joins) {
            stretches[count - 1].count += gap;
        } else {
            stretches[count++] = (range){block->a_rows[i], length};
        }
        staged_rows[i] = staged += joins ? gap : length;
    }
    return count;
}

void stage_block(gemm_block *block, staging *s, const cpu_call *call) {
    floats a = input_floats(call, 0);
    int64_t length = block->runs->length;
    range stretches[CHUNK_ROWS];
    int64_t count = 0;
    if (block->a_step == 1) {
        count = list_stretches(stretches, s->rows, block, length);
    }
    for (int64_t i = 0; count == 0 && i < block->rows; i++) {
        s->rows[i] = i * whole_lines(length);
    }
    int64_t plane = whole_lines(s->rows[block->rows - 1] + length);
    for (int64_t i = 0; i < block->run_count; i++) {
        depth_run run = block->runs[i];
        float *to = s->planes + i * plane;
        if (count > 0) {
            call->isa->products->pack_stretches(to, a, run.a_offset, stretches, count);
        } else {
            call->isa->products->pack_transposed(
                as_stored(a.dtype),
                &(matrix_copy){to, floats_at(a, block->a_rows[0] + run.a_offset).data,
                               whole_lines(length), block->a_step, block->rows, length});
        }
        s->runs[i] = (depth_run){i * plane, run.b_row, length};
    }
    pad_to_tile(s->rows, block->rows);
    block->a = s->planes;
    block->a_rows = s->rows;
    block->a_step = 1;
    block->runs = s->runs;
}
