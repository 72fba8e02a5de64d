/* A task takes a block of columns through the whole depth. */
#include "backends/cpu/gemm/thin.h"

#include <string.h>

#include "backends/cpu/gemm/division.h"

enum {
    MIN_BLOCK_COLUMNS = 64,
    MAX_BLOCK_COLUMNS = 1024,
    BAND_ROWS = 8 /* of B, which stay in the cache while each row of A passes over them */
};

/* Untransposed, B is read in stretches as long as a block is wide. */
void thin_gemm_plan(thin_gemm *g, const cpu_planning *p) {
    int64_t share = g->transpose_b ? MIN_BLOCK_COLUMNS : ceil_div(g->size.n, p->threads);
    g->block_columns = round_up(even_block(share, MAX_BLOCK_COLUMNS), MIN_BLOCK_COLUMNS);
}

typedef struct thin_launch {
    const thin_gemm *gemm;
    const cpu_call *call;
} thin_launch;

static void run_task(const thin_gemm *g, const cpu_call *call, int64_t batch, range columns) {
    matmul_sizes size = g->size;
    floats a = floats_at(input_floats(call, 0), batch * size.m * size.k);
    floats b = floats_at(input_floats(call, 1), batch * size.k * size.n);
    _Alignas(MEMORY_ALIGNMENT) float sums[MAX_THIN_ROWS][MAX_BLOCK_COLUMNS];
    for (int64_t i = 0; i < size.m; i++) {
        memset(sums[i], 0, (size_t)g->block_columns * sizeof(float));
    }
    int64_t b_rows = g->transpose_b ? columns.count : size.k;
    for (int64_t row = 0; row < b_rows; row += BAND_ROWS) {
        int64_t band = min_i64(BAND_ROWS, b_rows - row);
        for (int64_t i = 0; i < size.m; i++) {
            if (g->transpose_b) {
                call->isa->products->dot_rows(&(thin_job){
                    sums[i] + row, floats_at(a, i * size.k),
                    floats_at(b, (columns.first + row) * size.k), size.k, band, size.k});
            } else {
                call->isa->products->add_rows(&(thin_job){
                    sums[i], floats_at(a, i * size.k + row),
                    floats_at(b, row * size.n + columns.first), size.n, band, columns.count});
            }
        }
    }
    for (int64_t i = 0; i < size.m; i++) {
        epilogue_store_row(&g->epilogue, call, sums[i], (batch * size.m + i) * size.n, columns);
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    (void)worker;
    const thin_launch *launch = context;
    const thin_gemm *g = launch->gemm;
    int64_t blocks = ceil_div(g->size.n, g->block_columns);
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        int64_t first = i % blocks * g->block_columns;
        run_task(g, launch->call, i / blocks,
                 (range){first, min_i64(g->block_columns, g->size.n - first)});
    }
}

void thin_gemm_run(const thin_gemm *g, const cpu_call *call) {
    workers_run(call->workers, g->size.batch * ceil_div(g->size.n, g->block_columns),
                grain_of(g->size.k * min_i64(g->block_columns, g->size.n)), run_tasks,
                &(thin_launch){g, call});
}
