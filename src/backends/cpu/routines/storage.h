/* Loads and stores of floats that are stored as F32, F16 or BF16. Each takes a type, an array and
 * the index of an element. Where the type is not a constant, they branch on it. */

/* Calls an INLINE function whose first parameter is a type, with that type as a constant. */
#define SPECIALIZED(function, dtype, ...)                                                          \
    ((dtype) == TRGA_F32   ? function(TRGA_F32, __VA_ARGS__)                                       \
     : (dtype) == TRGA_F16 ? function(TRGA_F16, __VA_ARGS__)                                       \
                           : function(TRGA_BF16, __VA_ARGS__))

#if !defined(MASKS_HALVES)
INLINE half_vec half_load_few(const uint16_t *from, int count) {
    half_vec x = {0};
    for (int lane = 0; lane < count; lane++) {
        x[lane] = from[lane];
    }
    return x;
}

INLINE void half_store_few(uint16_t *to, half_vec x, int count) {
    for (int lane = 0; lane < count; lane++) {
        to[lane] = x[lane];
    }
}
#endif

typedef uint16_t unaligned_half_vec
    __attribute__((vector_size(sizeof(half_vec)), aligned(sizeof(uint16_t))));

INLINE half_vec half_load_upto(const uint16_t *from, int64_t left) {
    return left >= LANES ? *(const unaligned_half_vec *)from : half_load_few(from, (int)left);
}

INLINE void half_store_upto(uint16_t *to, half_vec x, int64_t left) {
    if (left >= LANES) {
        *(unaligned_half_vec *)to = x;
    } else {
        half_store_few(to, x, (int)left);
    }
}

/* In integers, since the instruction of AVX512-BF16 flushes subnormals. */
INLINE half_vec vec_to_bf16(vec x) {
    uvec bits = (uvec)x;
    uvec rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return vec_to_upper((uvec)vec_select(vec_is_nan(x), (vec)(bits | 0x400000), (vec)rounded));
}

INLINE vec vec_from_half(trga_dtype dtype, half_vec x) {
    return dtype == TRGA_F16 ? vec_from_f16(x) : (vec)vec_from_upper(x);
}

INLINE half_vec vec_to_half(trga_dtype dtype, vec x) {
    return dtype == TRGA_F16 ? vec_to_f16(x) : vec_to_bf16(x);
}

INLINE vec vec_read_upto(trga_dtype dtype, const void *from, int64_t at, int64_t left) {
    if (dtype == TRGA_F32) {
        return vec_load_upto((const float *)from + at, left);
    }
    return vec_from_half(dtype, half_load_upto((const uint16_t *)from + at, left));
}

INLINE void vec_write_upto(trga_dtype dtype, void *to, int64_t at, vec x, int64_t left) {
    if (dtype == TRGA_F32) {
        vec_store_upto((float *)to + at, x, left);
    } else {
        half_store_upto((uint16_t *)to + at, vec_to_half(dtype, x), left);
    }
}

INLINE vec vec_read(trga_dtype dtype, const void *from, int64_t at) {
    return vec_read_upto(dtype, from, at, LANES);
}

INLINE void vec_write(trga_dtype dtype, void *to, int64_t at, vec x) {
    vec_write_upto(dtype, to, at, x, LANES);
}

/* As prefetch_beyond. */
INLINE void prefetch_stream(trga_dtype dtype, const void *array, int64_t at) {
    prefetch_beyond((const char *)array + at * float_bytes(dtype));
}

INLINE void convert_as(trga_dtype to_dtype, void *to, trga_dtype from_dtype, const void *from,
                       int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        prefetch_stream(from_dtype, from, i);
        prefetch_stream(to_dtype, to, i);
        vec_write(to_dtype, to, i, vec_read(from_dtype, from, i));
    }
    if (i < count) {
        vec_write_upto(to_dtype, to, i, vec_read_upto(from_dtype, from, i, count - i), count - i);
    }
}

INLINE void widen_as(trga_dtype dtype, float *to, const void *from, int64_t count) {
    convert_as(TRGA_F32, to, dtype, from, count);
}

static void widen(float *to, floats from, int64_t count) {
    SPECIALIZED(widen_as, from.dtype, to, from.data, count);
}

static void narrow(floats to, const float *from, int64_t count) {
    SPECIALIZED(convert_as, to.dtype, to.data, TRGA_F32, from, count);
}
