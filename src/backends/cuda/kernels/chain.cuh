/* The interpreter of chains. Arrays are indexed only by constants, so they stay in registers. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_CHAIN_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_CHAIN_CUH

#include "backends/cuda/kernels/chain.h"
#include "backends/cuda/kernels/route.cuh"

/* ---- What SCALAR_FUNCTIONS needs, in FP32 ---- */

__device__ inline float rounded(float x, const trga_dtype *half) {
    return widen(narrow(x, *half), *half);
}

struct gate {
    float value, slope;
};

__device__ inline gate normal_gate(float x) {
    return {0.5F + 0.5F * erff(x * float(M_SQRT1_2)),
            __expf(-0.5F * x * x) * float(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

/* It is flat long before the limit on the square, which keeps the slope from being 0 * infinity. */
__device__ inline gate tanh_gate(float x) {
    constexpr float linear = float(M_2_SQRTPI * M_SQRT2);
    constexpr float cubic = float(M_2_SQRTPI * M_SQRT2 * 0.044715);
    float square = fminf(x * x, 1000.0F);
    float open = __fdividef(1.0F, 1 + __expf(-x * (linear + cubic * square)));
    return {open, open * (1 - open) * (linear + 3 * cubic * square)};
}

__device__ inline float gated_slope(gate at, float x) {
    return at.value + x * at.slope;
}

/* ---- Operands ---- */

struct stored_pack {
    fetched<PACK> bits;
    trga_dtype dtype;
};

__device__ inline stored_pack stored_floats(const pack<PACK> &p) {
    return {{{__float_as_uint(p.of[0]), __float_as_uint(p.of[1]), __float_as_uint(p.of[2]),
              __float_as_uint(p.of[3])},
             {__float_as_uint(p.of[4]), __float_as_uint(p.of[5]), __float_as_uint(p.of[6]),
              __float_as_uint(p.of[7])}},
            TRGA_F32};
}

/* Moves a pack's elements down by one and puts `last` at its end. PACK turns of a loop that is not
 * unrolled can so visit them all. */
__device__ inline void shift_in(pack<PACK> &p, float last) {
#pragma unroll
    for (int i = 0; i + 1 < PACK; i++) {
        p.of[i] = p.of[i + 1];
    }
    p.of[PACK - 1] = last;
}

/* For the output's pack at `at`. Past the end of the output, its last element stands in. */
__device__ inline stored_pack fetch_operand(const chain &c, int operand, int64_t at) {
    const chain_operand &x = c.operands[operand];
    pack<PACK> p = {};
    if (x.access == ACCESS_CONSTANT || x.access == ACCESS_REPEATED) {
        float all =
            x.access == ACCESS_CONSTANT ? x.constant : load(x.values, route_seek(x.order, at).from);
        return stored_floats({{all, all, all, all, all, all, all, all}});
    }
    if (x.access == ACCESS_SCATTERED || at + PACK > c.count) {
#pragma unroll 1
        for (int i = 0; i < PACK; i++) {
            shift_in(p, load(x.values, route_seek(x.order, min_i64(at + i, c.count - 1)).from));
        }
        return stored_floats(p);
    }
    int64_t first = x.access == ACCESS_ALIKE ? at : route_seek(x.order, at).from;
    return {fetch<PACK>(x.values, first), x.values.dtype};
}

/* ---- Running ---- */

/* The long functions are compiled once, not for each element of a pack. */
__device__ constexpr bool is_long(chain_function f) {
    return f == FUNCTION_pow || f == FUNCTION_sin || f == FUNCTION_cos || f == FUNCTION_log ||
           f == FUNCTION_erf;
}

template <chain_function F, class Function>
__device__ inline void map(pack<PACK> &a, pack<PACK> &b, Function function) {
    if constexpr (is_long(F)) {
#pragma unroll 1
        for (int i = 0; i < PACK; i++) {
            shift_in(a, function(a.of[0], b.of[0]));
            shift_in(b, 0);
        }
    } else {
#pragma unroll
        for (int i = 0; i < PACK; i++) {
            a.of[i] = function(a.of[i], b.of[i]);
        }
    }
}

#define FUNCTION_CASE(name, expression)                                                            \
    case FUNCTION_##name:                                                                          \
        map<FUNCTION_##name>(result, other,                                                        \
                             [&](float a, [[maybe_unused]] float b) { return (expression); });     \
        break;

__device__ inline void run_link(const chain_link &link, pack<PACK> &result, pack<PACK> other) {
    const void *attributes = &link.attributes;
    const auto *p = &link.attributes.pair;
    if (link.operand_first) {
        pack<PACK> first = other;
        other = result;
        result = first;
    }
    switch (link.function) { SCALAR_FUNCTIONS(FUNCTION_CASE) }
}

/* Computes the output's pack at `at`. `prepare` may change what the chain starts from. Each operand
 * is asked for a link ahead of its use, so that two are always on their way from memory. */
template <class Prepare>
__device__ inline void run_chain(const chain &c, int64_t at, Prepare prepare) {
    stored_pack start = fetch_operand(c, 0, at);
    stored_pack ahead = fetch_operand(c, 1, at); /* a constant if there is no link */
    pack<PACK> result = unpack(start.bits, start.dtype);
    prepare(result);
#pragma unroll 1
    for (int i = 0; i < c.link_count; i++) {
        pack<PACK> other = unpack(ahead.bits, ahead.dtype);
        if (i + 1 < c.link_count) {
            ahead = fetch_operand(c, i + 2, at);
        }
        run_link(c.links[i], result, other);
    }
    if (at + PACK <= c.count) {
        store_pack(c.output, at, result);
        return;
    }
#pragma unroll 1
    for (; at < c.count; at++) {
        store(c.output, at, result.of[0]);
        shift_in(result, 0);
    }
}

#endif
