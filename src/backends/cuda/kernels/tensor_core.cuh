/* The two instructions with which a warp multiplies on Tensor Cores, in F16 or BF16.
 *
 * Both work on 8x8 blocks of halves. A block is one register of each lane: lane l has the elements
 * of row l / 4 at columns 2 (l % 4) and the next. The tests' simulation has its own of these. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_TENSOR_CORE_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_TENSOR_CORE_CUH

#include "backends/cuda/kernels/common.cuh"

/* Loads four blocks from shared memory, or their transposes. Lanes 8i to 8i + 7 give the addresses
 * of the rows of block i. */
template <bool TRANSPOSE>
__device__ inline void load_blocks(unsigned (&blocks)[4], const unsigned short *row) {
    unsigned address = unsigned(__cvta_generic_to_shared(row));
    if constexpr (TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                     : "r"(address)
                     : "memory");
    }
}

#define MMA_16X8X16(type)                                                                          \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "  \
                 "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                   \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right))

#define MMA_16X8X8(a_top, a_bottom, b)                                                             \
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, "   \
                 "{%6}, {%0, %1, %2, %3};"                                                         \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                  \
                 : "r"(a_top), "r"(a_bottom), "r"(b))

/* c += a b', where a is 16x16 and b is 8x16. The blocks of a are top left, bottom left, top right
 * and bottom right. Of c, a lane has its two places in the top block and then in the bottom one.
 * BF16 needs compute capability 8.0. */
template <trga_dtype HALF>
__device__ inline void multiply_blocks(float (&c)[4], const unsigned (&a)[4], unsigned b_left,
                                       unsigned b_right) {
#if __CUDA_ARCH__ >= 800
    if constexpr (HALF == TRGA_BF16) {
        MMA_16X8X16("bf16");
    } else {
        MMA_16X8X16("f16");
    }
#else
    if constexpr (HALF == TRGA_BF16) {
        __trap();
    } else {
        MMA_16X8X8(a[0], a[1], b_left);
        MMA_16X8X8(a[2], a[3], b_right);
    }
#endif
}

/* A lane's register of a block. */
template <trga_dtype HALF> __device__ inline unsigned pair_of(float left, float right) {
    if constexpr (HALF == TRGA_BF16) {
        __nv_bfloat162 pair = __floats2bfloat162_rn(left, right);
        return *reinterpret_cast<unsigned *>(&pair);
    } else {
        __half2 pair = __floats2half2_rn(left, right);
        return *reinterpret_cast<unsigned *>(&pair);
    }
}

#endif
