/* Sums and maxima. Callers keep each call short, and fold the results again, to bound rounding. */
#include <math.h>

/* Independent running results, which hide the latency of an addition. */
enum { FOLD_WAYS = 4 };

INLINE vec fold_start(fold_kind kind) {
    return vec_splat(kind == FOLD_SUM ? 0 : -INFINITY);
}

INLINE vec fold_pair(fold_kind kind, vec a, vec b) {
    return kind == FOLD_SUM ? a + b : vec_maximum(a, b);
}

INLINE vec fold_four(trga_dtype dtype, fold_kind kind, const void *from, int64_t at, int64_t stride,
                     int64_t left) {
    vec x[FOLD_WAYS];
    UNROLL for (int i = 0; i < FOLD_WAYS; i++) {
        x[i] = vec_read_upto(dtype, from, at + i * stride, left);
    }
    return fold_pair(kind, fold_pair(kind, x[0], x[1]), fold_pair(kind, x[2], x[3]));
}

/* Lane i gets lane i ^ distance. Clang finds the shuffle in a loop, and GCC has a name for it. */
INLINE vec swap_lanes(vec x, int distance) {
#if defined(__clang__)
    vec swapped = x;
    UNROLL for (int i = 0; i < LANES; i++) {
        swapped[i] = x[i ^ distance];
    }
    return swapped;
#else
    ivec lanes = {0};
    UNROLL for (int i = 0; i < LANES; i++) {
        lanes[i] = i;
    }
    return __builtin_shuffle(x, lanes ^ distance);
#endif
}

INLINE float fold_lanes(fold_kind kind, vec x) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        x = fold_pair(kind, x, swap_lanes(x, distance));
    }
    return x[0];
}

/* True in the first `count` lanes. */
INLINE ivec first_lanes(int64_t count) {
    static const float numbers[MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_load(numbers) < (float)count;
}

INLINE float fold_as(trga_dtype dtype, fold_kind kind, const void *from, int64_t count) {
    vec result = fold_start(kind);
    int64_t i = 0;
    for (; i + FOLD_WAYS * LANES <= count; i += FOLD_WAYS * LANES) {
        result = fold_pair(kind, result, fold_four(dtype, kind, from, i, LANES, LANES));
    }
    for (; i < count; i += LANES) {
        vec x = vec_read_upto(dtype, from, i, count - i);
        result = fold_pair(kind, result, vec_select(first_lanes(count - i), x, fold_start(kind)));
    }
    return fold_lanes(kind, result);
}

static float fold(fold_kind kind, floats from, int64_t count) {
    return kind == FOLD_SUM ? SPECIALIZED(fold_as, from.dtype, FOLD_SUM, from.data, count)
                            : SPECIALIZED(fold_as, from.dtype, FOLD_MAX, from.data, count);
}

enum { STRIP_COLUMNS = 1024 };

INLINE void fold_strip(trga_dtype dtype, fold_kind kind, floats to, const void *from, int64_t rows,
                       int64_t stride, int64_t columns) {
    float results[STRIP_COLUMNS];
    for (int64_t j = 0; j < columns; j += LANES) {
        vec_store(results + j, fold_start(kind));
    }
    for (int64_t i = 0; i < rows;) {
        bool four = i + FOLD_WAYS <= rows;
        for (int64_t j = 0; j < columns; j += LANES) {
            int64_t at = i * stride + j;
            vec x = four ? fold_four(dtype, kind, from, at, stride, columns - j)
                         : vec_read_upto(dtype, from, at, columns - j);
            vec_store(results + j, fold_pair(kind, vec_load(results + j), x));
        }
        i += four ? FOLD_WAYS : 1;
    }
    narrow(to, results, columns);
}

static void fold_rows(fold_kind kind, floats to, floats from, int64_t rows, int64_t stride,
                      int64_t columns) {
    for (int64_t j = 0; j < columns; j += STRIP_COLUMNS) {
        int64_t width = min_i64(columns - j, STRIP_COLUMNS);
        const void *strip = floats_at(from, j).data;
        if (kind == FOLD_SUM) {
            SPECIALIZED(fold_strip, from.dtype, FOLD_SUM, floats_at(to, j), strip, rows, stride,
                        width);
        } else {
            SPECIALIZED(fold_strip, from.dtype, FOLD_MAX, floats_at(to, j), strip, rows, stride,
                        width);
        }
    }
}

/* In double, where the square of a float is exact and cannot overflow. */
static double sum_of_squares(const float *from, int64_t count) {
    double sums[2 * LANES] = {0};
    int64_t i = 0;
    for (; i + COUNT_OF(sums) <= count; i += COUNT_OF(sums)) {
        for (int j = 0; j < COUNT_OF(sums); j++) {
            sums[j] += (double)from[i + j] * from[i + j];
        }
    }
    double total = 0;
    for (; i < count; i++) {
        total += (double)from[i] * from[i];
    }
    for (int j = 0; j < COUNT_OF(sums); j++) {
        total += sums[j];
    }
    return total;
}

INLINE float exponentiate_as(trga_dtype dtype, float *to, void *from, float shift, int64_t count,
                             int64_t ahead) {
    vec sum = vec_splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        prefetch_ahead(floats_at((floats){from, dtype}, i).data,
                       ahead * float_bytes(dtype) / float_bytes(TRGA_F32));
        vec x = vec_read_upto(dtype, from, i, count - i) - shift;
        if (count - i < LANES) {
            x = vec_select(first_lanes(count - i), x, vec_splat(-INFINITY));
        }
        vec term = vec_decay(x);
        sum += term;
        if (to != NULL) {
            vec_store_upto(to + i, term, count - i);
        }
    }
    return fold_lanes(FOLD_SUM, sum);
}

static float exponentiate(float *to, floats from, float shift, int64_t count, int64_t ahead) {
    return SPECIALIZED(exponentiate_as, from.dtype, to, from.data, shift, count, ahead);
}
