/* Matmul of very few rows, as in generating one token. Its time is that of reading B once, so B is
 * not packed. A is not transposed. An F32 B is rounded to the type of A. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_THIN_H
#define TRIGA_BACKENDS_CPU_GEMM_THIN_H

#include "backends/cpu/gemm/epilogue.h"
#include "ops/matmul.h"

enum { MAX_THIN_ROWS = 4 };

typedef struct thin_gemm {
    matmul_sizes size;
    bool transpose_b;
    epilogue epilogue;
    int64_t block_columns; /* set by thin_gemm_plan */
} thin_gemm;

void thin_gemm_plan(thin_gemm *g, const cpu_planning *p);
void thin_gemm_run(const thin_gemm *g, const cpu_call *call);

#endif
