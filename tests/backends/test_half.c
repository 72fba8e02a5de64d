/* Both 16-bit floats, on every value and at every tie, against the formats' definition: in each
 * implementation, from the scalar functions to the routines of each instruction set. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/isa.h"
#include "base/half.h"
#include "ops/elementwise.h"
#include "support/testing.h"

typedef struct format {
    trga_dtype dtype;
    int fraction_bits, bias;
    float (*widen)(uint16_t);
    uint16_t (*from_float)(float);
    uint16_t (*from_double)(double);
} format;

static const format formats[2] = {
    {TRGA_F16, 10, 15, f16_to_float, f16_from_float, f16_from_double},
    {TRGA_BF16, 7, 127, bf16_to_float, bf16_from_float, bf16_from_double}};

enum { SIGN = 0x8000, VALUES = 1 << 16 };

static int infinity_of(const format *f) {
    return (2 * f->bias + 1) << f->fraction_bits;
}

static bool is_nan(const format *f, int bits) {
    return bits % SIGN > infinity_of(f);
}

/* Reads infinity's bits as the next power of two, which is what rounding compares with. */
static double magnitude(const format *f, int bits) {
    int exponent = bits >> f->fraction_bits;
    double fraction = ldexp(bits % (1 << f->fraction_bits), -f->fraction_bits);
    return exponent == 0 ? ldexp(fraction, 1 - f->bias) : ldexp(1 + fraction, exponent - f->bias);
}

static bool has_value(const format *f, int bits, float wide) {
    double size = bits % SIGN == infinity_of(f) ? INFINITY : magnitude(f, bits % SIGN);
    return (signbit(wide) != 0) == (bits >= SIGN) &&
           (is_nan(f, bits) ? isnan(wide) : fabsf(wide) == size);
}

static double tie_above(const format *f, int bits) {
    return (magnitude(f, bits) + magnitude(f, bits + 1)) / 2;
}

static float float_of(uint32_t bits) {
    float number = 0;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Floats, and the bits that each must be narrowed to. */
typedef struct examples {
    float wide[4 * VALUES];
    uint16_t narrow[4 * VALUES];
    int count;
} examples;

static void add_both_signs(examples *e, float wide, int narrow) {
    for (int sign = 0; sign <= SIGN; sign += SIGN) {
        e->wide[e->count] = sign != 0 ? -wide : wide;
        e->narrow[e->count++] = (uint16_t)(narrow | sign);
    }
}

static void list_examples(examples *e, const format *f) {
    e->count = 0;
    for (int low = 0; low < infinity_of(f); low++) {
        float tie = (float)tie_above(f, low);
        add_both_signs(e, (float)magnitude(f, low), low);
        add_both_signs(e, nextafterf(tie, 0), low);
        add_both_signs(e, tie, low + low % 2);
        add_both_signs(e, nextafterf(tie, INFINITY), low + 1);
    }
    for (int power = f->bias + 1; power < FLT_MAX_EXP; power++) {
        add_both_signs(e, ldexpf(1, power), infinity_of(f));
    }
    for (int power = -f->bias - f->fraction_bits; ldexpf(1, power) > 0; power--) {
        add_both_signs(e, ldexpf(1, power), 0);
    }
    add_both_signs(e, FLT_MAX, infinity_of(f));
    add_both_signs(e, INFINITY, infinity_of(f));
    /* NaNs whose payload is all in the bits that are dropped, or would carry into the sign. */
    static const uint32_t nans[] = {0x7F800001, 0x7F801000, 0x7FC00000, 0x7FFFFFFF};
    for (int i = 0; i < COUNT_OF(nans); i++) {
        add_both_signs(e, float_of(nans[i]), infinity_of(f) + 1);
    }
}

typedef struct converter {
    const char *name;
    const isa *routines; /* or NULL for one of these two */
} converter;

static const char scalar[] = "scalar", arrays[] = "dtype_convert";

static void widen(converter c, const format *f, float *to, uint16_t *from, int count) {
    if (c.routines != NULL) {
        c.routines->widen(to, (floats){from, f->dtype}, count);
    } else if (c.name == arrays) {
        dtype_convert(to, TRGA_F32, from, f->dtype, count);
    } else {
        for (int i = 0; i < count; i++) {
            to[i] = f->widen(from[i]);
        }
    }
}

static void narrow(converter c, const format *f, uint16_t *to, const float *from, int count) {
    if (c.routines != NULL) {
        c.routines->narrow((floats){to, f->dtype}, from, count);
    } else if (c.name == arrays) {
        dtype_convert(to, f->dtype, from, TRGA_F32, count);
    } else {
        for (int i = 0; i < count; i++) {
            to[i] = f->from_float(from[i]);
        }
    }
}

static void check_widening(converter c, const format *f) {
    static uint16_t all[VALUES];
    static float wide[VALUES];
    for (int bits = 0; bits < VALUES; bits++) {
        all[bits] = (uint16_t)bits;
        wide[bits] = 0.1F; /* which neither type has */
    }
    widen(c, f, wide, all, VALUES);
    narrow(c, f, all, wide, VALUES);
    for (int bits = 0; bits < VALUES; bits++) {
        if (!has_value(f, bits, wide[bits]) || !has_value(f, all[bits], wide[bits])) {
            fail_msg("%s: %s %#x widens to %a, and narrows to %#x", c.name,
                     trga_dtype_name(f->dtype), (unsigned)bits, wide[bits], all[bits]);
        }
    }
}

static void check_rounding(converter c, const format *f) {
    static examples e;
    static uint16_t got[COUNT_OF(e.wide)];
    static float rounded[COUNT_OF(e.wide)];
    list_examples(&e, f);
    memset(got, 0, sizeof got);
    narrow(c, f, got, e.wide, e.count);
    if (c.routines != NULL) {
        isa_map(c.routines, &op_round)(rounded, e.wide, e.wide, e.count, &f->dtype);
    } else {
        widen(c, f, rounded, got, e.count);
    }
    for (int i = 0; i < e.count; i++) {
        bool right = is_nan(f, e.narrow[i]) ? is_nan(f, got[i]) : got[i] == e.narrow[i];
        if (!right || !has_value(f, e.narrow[i], rounded[i])) {
            fail_msg("%s: %a becomes %s %#x and %a, not %#x", c.name, e.wide[i],
                     trga_dtype_name(f->dtype), got[i], rounded[i], e.narrow[i]);
        }
    }
}

static void check_lengths(converter c, const format *f) {
    enum { LONGEST = 2 * MAX_LANES + 1 };
    float numbers[LONGEST];
    for (int i = 0; i < LONGEST; i++) {
        numbers[i] = (float)(i + 1);
    }
    for (int count = 0; count <= LONGEST; count++) {
        uint16_t halves[LONGEST + MAX_LANES] = {0};
        float wide[LONGEST + MAX_LANES] = {0};
        narrow(c, f, halves + 1, numbers, count);
        widen(c, f, wide + 1, halves + 1, count);
        for (int i = 0; i < COUNT_OF(halves); i++) {
            float expected = i <= count ? (float)i : 0;
            assert_true(has_value(f, halves[i], expected) && wide[i] == expected);
        }
    }
}

/* An instruction set that this processor lacks is reported as skipped. */
static void converts_every_value_tie_and_length(void **state) {
    converter c = {*state, NULL};
    if (c.name != scalar && c.name != arrays) {
        setenv("TRIGA_ISA", c.name, 1);
        isa_choice choice;
        if (isa_choose(&choice) != TRGA_OK) {
            skip();
        }
        c.routines = choice.routines;
    }
    for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
        check_widening(c, f);
        check_rounding(c, f);
        check_lengths(c, f);
    }
}

#define CONVERTER_TEST(title, converter_name)                                                      \
    {                                                                                              \
        .name = title " converts every value, tie and length",                                     \
        .test_func = converts_every_value_tie_and_length,                                          \
        .initial_state = (void *)(converter_name)                                                  \
    }

TEST(doubles_are_rounded_once) {
    for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
        for (int low = 0; low < infinity_of(f); low++) {
            double tie = tie_above(f, low);
            assert_int_equal(f->from_double(magnitude(f, low)), low);
            assert_int_equal(f->from_double(tie), low + low % 2);
            assert_int_equal(f->from_double(nextafter(tie, 0)), low);
            assert_int_equal(f->from_double(-nextafter(tie, INFINITY)), (low + 1) | SIGN);
        }
        assert_int_equal(f->from_double(1e300), infinity_of(f));
        assert_int_equal(f->from_double(-INFINITY), infinity_of(f) | SIGN);
        assert_int_equal(f->from_double(-1e-300), SIGN);
        assert_true(is_nan(f, f->from_double(NAN)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONVERTER_TEST("scalar", scalar),
        CONVERTER_TEST("dtype_convert", arrays),
        CONVERTER_TEST("avx512", "avx512"),
        CONVERTER_TEST("avx2", "avx2"),
        CONVERTER_TEST("neon", "neon"),
        CONVERTER_TEST("portable", "portable"),
        cmocka_unit_test(doubles_are_rounded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
