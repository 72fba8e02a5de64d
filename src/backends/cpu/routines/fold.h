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

INLINE vec fold_four(fold_kind kind, const float *from, int64_t stride, int64_t left) {
    vec low = fold_pair(kind, vec_load_upto(from, left), vec_load_upto(from + stride, left));
    vec high = fold_pair(kind, vec_load_upto(from + 2 * stride, left),
                         vec_load_upto(from + 3 * stride, left));
    return fold_pair(kind, low, high);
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

INLINE float fold_as(fold_kind kind, const float *from, int64_t count) {
    vec result = fold_start(kind);
    int64_t i = 0;
    for (; i + FOLD_WAYS * LANES <= count; i += FOLD_WAYS * LANES) {
        result = fold_pair(kind, result, fold_four(kind, from + i, LANES, LANES));
    }
    for (; i < count; i += LANES) {
        vec x = vec_load_upto(from + i, count - i);
        result = fold_pair(kind, result, vec_select(first_lanes(count - i), x, fold_start(kind)));
    }
    return fold_lanes(kind, result);
}

static float fold(fold_kind kind, const float *from, int64_t count) {
    return kind == FOLD_SUM ? fold_as(FOLD_SUM, from, count) : fold_as(FOLD_MAX, from, count);
}

enum { STRIP_COLUMNS = 1024 };

INLINE void fold_strip(fold_kind kind, float *to, const float *from, int64_t rows, int64_t stride,
                       int64_t columns) {
    float results[STRIP_COLUMNS];
    for (int64_t j = 0; j < columns; j += LANES) {
        vec_store(results + j, fold_start(kind));
    }
    for (int64_t i = 0; i < rows;) {
        bool four = i + FOLD_WAYS <= rows;
        for (int64_t j = 0; j < columns; j += LANES) {
            const float *at = from + i * stride + j;
            vec x =
                four ? fold_four(kind, at, stride, columns - j) : vec_load_upto(at, columns - j);
            vec_store(results + j, fold_pair(kind, vec_load(results + j), x));
        }
        i += four ? FOLD_WAYS : 1;
    }
    memcpy(to, results, (size_t)columns * sizeof(float));
}

static void fold_rows(fold_kind kind, float *to, const float *from, int64_t rows, int64_t stride,
                      int64_t columns) {
    for (int64_t j = 0; j < columns; j += STRIP_COLUMNS) {
        int64_t width = min_i64(columns - j, STRIP_COLUMNS);
        if (kind == FOLD_SUM) {
            fold_strip(FOLD_SUM, to + j, from + j, rows, stride, width);
        } else {
            fold_strip(FOLD_MAX, to + j, from + j, rows, stride, width);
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

static float exponentiate(float *to, const float *from, float shift, int64_t count, int64_t ahead) {
    vec sum = vec_splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        prefetch_ahead(from + i, ahead);
        vec x = vec_load_upto(from + i, count - i) - shift;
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
