#include "cuda/sim/tensor_core.h"

#include <string.h>

#include "base/half.h"
#include "cuda/sim/fiber.h"
#include "cuda/sim/simt.h"
#include "cuda/sim/trace.h"
#include "cuda/sim/work.h"

/* The matrices that the lanes of a warp put together. */
typedef union table {
    uint16_t blocks[4][8][8];
    struct {
        float a[16][16], b[16][8];
    };
} table;

/* A warp uses its two in turn, since one lane may begin an instruction before another has ended the
 * last. */
static table *next_table(void) {
    static table tables[MOST_FIBERS / SIMT_WARP][2];
    static bool turns[MOST_FIBERS];
    turns[traced_thread] = !turns[traced_thread];
    return &tables[traced_thread / SIMT_WARP][turns[traced_thread]];
}

static void meet(void) {
    if (simt_meet(SIMT_BALLOT, ~0U, 1, 0) != ~0U) {
        sim_violation("a Tensor Core instruction is run by part of a warp");
    }
}

void simt_ldmatrix(unsigned *blocks, const void *row, bool transpose) {
    int lane = traced_thread % SIMT_WARP;
    table *t = next_table();
    memcpy(t->blocks[lane / 8][lane % 8], row, sizeof t->blocks[0][0]);
    meet();
    for (int i = 0; i < 4; i++) {
        blocks[i] = 0;
        for (int half = 0; half < 2; half++) {
            int column = lane % 4 * 2 + half;
            unsigned bits =
                transpose ? t->blocks[i][column][lane / 4] : t->blocks[i][lane / 4][column];
            blocks[i] |= bits << 16 * half;
        }
    }
}

static float element(const unsigned *registers, int index, bool bf16) {
    uint16_t bits = (uint16_t)(registers[index / 2] >> index % 2 * 16);
    return bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

void simt_mma(float *c, const unsigned *a, const unsigned *b, bool bf16) {
    int group = traced_thread % SIMT_WARP / 4;
    int pair = traced_thread % 4 * 2;
    if (bf16 && sim_capability(running_device()) < 80) {
        sim_violation("Tensor Cores take BF16 only from compute capability 8.0");
    }
    table *t = next_table();
    for (int i = 0; i < 8; i++) {
        t->a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(a, i, bf16);
    }
    for (int i = 0; i < 4; i++) {
        t->b[pair + i % 2 + i / 2 * 8][group] = element(b, i, bf16);
    }
    meet();
    for (int k = 0; k < 16; k++) {
        for (int i = 0; i < 4; i++) {
            c[i] += t->a[group + i / 2 * 8][k] * t->b[k][pair + i % 2];
        }
    }
}
