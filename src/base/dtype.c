/* Conversion goes a run at a time through the widest type of the source's kind, double or int64_t,
 * which holds it exactly. So there is one rounding, and a loop per type instead of one per pair. */
#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/numbers.h"

typedef struct dtype_traits {
    const char *name;
    size_t size;
    bool is_float;
    int64_t least, greatest; /* of an integer */
} dtype_traits;

static const dtype_traits all_traits[] = {
    [TRGA_SAME_DTYPE] = {.name = "unknown"},
    [TRGA_F32] = {"F32", 4, .is_float = true},
    [TRGA_F16] = {"F16", 2, .is_float = true},
    [TRGA_BF16] = {"BF16", 2, .is_float = true},
    [TRGA_F64] = {"F64", 8, .is_float = true},
    [TRGA_I64] = {"I64", 8, false, INT64_MIN, INT64_MAX},
    [TRGA_I32] = {"I32", 4, false, INT32_MIN, INT32_MAX},
    [TRGA_I16] = {"I16", 2, false, INT16_MIN, INT16_MAX},
    [TRGA_I8] = {"I8", 1, false, INT8_MIN, INT8_MAX},
    [TRGA_U8] = {"U8", 1, false, 0, UINT8_MAX},
    [TRGA_BOOL] = {"BOOL", 1, false, 0, 1},
};

static const dtype_traits *traits(trga_dtype dtype) {
    return &all_traits[(unsigned)dtype < (unsigned)COUNT_OF(all_traits) ? dtype : TRGA_SAME_DTYPE];
}

const char *trga_dtype_name(trga_dtype dtype) {
    return traits(dtype)->name;
}

size_t dtype_size(trga_dtype dtype) {
    return traits(dtype)->size;
}

bool dtype_is_float(trga_dtype dtype) {
    return traits(dtype)->is_float;
}

bool dtype_from_name(trga_dtype *dtype, const char *name) {
    for (int i = TRGA_F32; i < COUNT_OF(all_traits); i++) {
        if (strcmp(name, all_traits[i].name) == 0) {
            *dtype = (trga_dtype)i;
            return true;
        }
    }
    return false;
}

/* Sets each of the `count` elements at `to` to an expression of `x`, the element at `from`. */
#define MAP(to_type, from_type, expression)                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
        from_type x;                                                                               \
        memcpy(&x, (const char *)from + i * sizeof x, sizeof x);                                   \
        to_type y = (to_type)(expression);                                                         \
        memcpy((char *)to + i * sizeof y, &y, sizeof y);                                           \
    }

static void widen_floats(double *to, const void *from, trga_dtype dtype, size_t count) {
    if (dtype == TRGA_F32) {
        MAP(double, float, x)
    } else if (dtype == TRGA_F16) {
        MAP(double, uint16_t, f16_to_float(x))
    } else if (dtype == TRGA_BF16) {
        MAP(double, uint16_t, bf16_to_float(x))
    } else {
        memcpy(to, from, count * sizeof *to);
    }
}

static void narrow_floats(void *to, trga_dtype dtype, const double *from, size_t count) {
    if (dtype == TRGA_F32) {
        MAP(float, double, x)
    } else if (dtype == TRGA_F16) {
        MAP(uint16_t, double, f16_from_double(x))
    } else if (dtype == TRGA_BF16) {
        MAP(uint16_t, double, bf16_from_double(x))
    } else {
        memcpy(to, from, count * sizeof *from);
    }
}

static void widen_integers(int64_t *to, const void *from, trga_dtype dtype, size_t count) {
    if (dtype == TRGA_I32) {
        MAP(int64_t, int32_t, x)
    } else if (dtype == TRGA_I16) {
        MAP(int64_t, int16_t, x)
    } else if (dtype == TRGA_I8) {
        MAP(int64_t, int8_t, x)
    } else if (dtype == TRGA_I64) {
        memcpy(to, from, count * sizeof *to);
    } else {
        MAP(int64_t, uint8_t, dtype == TRGA_BOOL ? x != 0 : x)
    }
}

static int64_t saturate(int64_t x, trga_dtype dtype) {
    if (dtype == TRGA_BOOL) {
        return x != 0;
    }
    return min_i64(max_i64(x, traits(dtype)->least), traits(dtype)->greatest);
}

static void narrow_integers(void *to, trga_dtype dtype, const int64_t *from, size_t count) {
    if (dtype_size(dtype) == 1) {
        MAP(uint8_t, int64_t, saturate(x, dtype))
    } else if (dtype == TRGA_I16) {
        MAP(int16_t, int64_t, saturate(x, dtype))
    } else if (dtype == TRGA_I32) {
        MAP(int32_t, int64_t, saturate(x, dtype))
    } else {
        memcpy(to, from, count * sizeof *from);
    }
}

static int64_t integer_for(trga_dtype dtype, double x) {
    if (dtype == TRGA_BOOL) {
        return x != 0;
    }
    if (fabs(x) < 0x1p63) {
        return (int64_t)x;
    }
    if (isnan(x)) {
        return 0;
    }
    return x < 0 ? INT64_MIN : INT64_MAX;
}

/* An integer too long for a double, and bound for a narrower type, keeps a sticky bit in place of
 * its last 11, so that only the narrowing rounds. */
static double double_for(trga_dtype dtype, int64_t x) {
    const int64_t exact = INT64_C(1) << 53;
    if (dtype != TRGA_F64 && (x > exact || x < -exact) && (x & 0x7FF) != 0) {
        x = (x & ~INT64_C(0x7FF)) | 0x800;
    }
    return (double)x;
}

enum { RUN = 256 };

static void convert_run(void *to, trga_dtype to_dtype, const void *from, trga_dtype from_dtype,
                        size_t count) {
    double floats[RUN];
    int64_t integers[RUN];
    if (dtype_is_float(from_dtype)) {
        widen_floats(floats, from, from_dtype, count);
        for (size_t i = 0; !dtype_is_float(to_dtype) && i < count; i++) {
            integers[i] = integer_for(to_dtype, floats[i]);
        }
    } else {
        widen_integers(integers, from, from_dtype, count);
        for (size_t i = 0; dtype_is_float(to_dtype) && i < count; i++) {
            floats[i] = double_for(to_dtype, integers[i]);
        }
    }
    if (dtype_is_float(to_dtype)) {
        narrow_floats(to, to_dtype, floats, count);
    } else {
        narrow_integers(to, to_dtype, integers, count);
    }
}

static void bytes_to_floats(void *restrict to, const void *restrict from, size_t count) {
    MAP(float, uint8_t, x)
}

void dtype_convert(void *to, trga_dtype to_dtype, const void *from, trga_dtype from_dtype,
                   int64_t count) {
    if (count == 0) {
        return;
    }
    if (to_dtype == from_dtype) {
        memcpy(to, from, (size_t)count * dtype_size(to_dtype));
    } else if (to_dtype == TRGA_F32 && from_dtype == TRGA_U8) {
        bytes_to_floats(to, from, (size_t)count);
    } else if (to_dtype == TRGA_F32 && dtype_is_half(from_dtype)) {
        (from_dtype == TRGA_F16 ? f16_to_floats : bf16_to_floats)(to, from, (size_t)count);
    } else if (from_dtype == TRGA_F32 && dtype_is_half(to_dtype)) {
        (to_dtype == TRGA_F16 ? f16_from_floats : bf16_from_floats)(to, from, (size_t)count);
    } else {
        for (int64_t done = 0; done < count; done += RUN) {
            convert_run((char *)to + (size_t)done * dtype_size(to_dtype), to_dtype,
                        (const char *)from + (size_t)done * dtype_size(from_dtype), from_dtype,
                        (size_t)min_i64(RUN, count - done));
        }
    }
}
