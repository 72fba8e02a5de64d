/* Both 16-bit floats, on every value and at every tie, against the formats' definition. */
#include <math.h>

#include "base/half.h"
#include "support/testing.h"

typedef struct format {
    int fraction_bits, bias;
    float (*widen)(uint16_t);
    uint16_t (*from_float)(float);
    uint16_t (*from_double)(double);
} format;

static const format formats[2] = {{10, 15, f16_to_float, f16_from_float, f16_from_double},
                                  {7, 127, bf16_to_float, bf16_from_float, bf16_from_double}};

static int infinity_of(const format *f) {
    return (2 * f->bias + 1) << f->fraction_bits;
}

/* Reads infinity's bits as the next power of two, which is what rounding compares with. */
static double magnitude(const format *f, int bits) {
    int exponent = bits >> f->fraction_bits;
    double fraction = ldexp(bits % (1 << f->fraction_bits), -f->fraction_bits);
    return exponent == 0 ? ldexp(fraction, 1 - f->bias) : ldexp(1 + fraction, exponent - f->bias);
}

TEST(every_value_widens_exactly_and_narrows_back) {
    for (const format *f = formats; f < formats + 2; f++) {
        for (int bits = 0; bits <= UINT16_MAX; bits++) {
            float wide = f->widen((uint16_t)bits);
            int size = bits & 0x7FFF;
            assert_int_equal(signbit(wide) != 0, bits >> 15);
            if (size > infinity_of(f)) {
                assert_true(isnan(wide) && isnan(f->widen(f->from_float(wide))));
                assert_true(isnan(f->widen(f->from_double(wide))));
                continue;
            }
            assert_true(fabsf(wide) == (size == infinity_of(f) ? INFINITY : magnitude(f, size)));
            assert_int_equal(f->from_float(wide), bits);
            assert_int_equal(f->from_double(wide), bits);
        }
    }
}

TEST(ties_go_to_even_and_their_neighbours_to_the_nearest) {
    for (const format *f = formats; f < formats + 2; f++) {
        for (int low = 0; low < infinity_of(f); low++) {
            double tie = (magnitude(f, low) + magnitude(f, low + 1)) / 2;
            int even = low + low % 2;
            assert_int_equal(f->from_float((float)tie), even);
            assert_int_equal(f->from_float((float)-tie), even | 0x8000);
            assert_int_equal(f->from_float(nextafterf((float)tie, 0)), low);
            assert_int_equal(f->from_float(nextafterf((float)tie, INFINITY)), low + 1);
            assert_int_equal(f->from_double(tie), even);
            assert_int_equal(f->from_double(nextafter(tie, 0)), low);
            assert_int_equal(f->from_double(-nextafter(tie, INFINITY)), (low + 1) | 0x8000);
        }
    }
}

TEST(doubles_beyond_the_range_of_float_overflow_and_underflow) {
    for (const format *f = formats; f < formats + 2; f++) {
        assert_int_equal(f->from_double(1e300), infinity_of(f));
        assert_int_equal(f->from_double(-1e-300), 0x8000);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_widens_exactly_and_narrows_back),
        cmocka_unit_test(ties_go_to_even_and_their_neighbours_to_the_nearest),
        cmocka_unit_test(doubles_beyond_the_range_of_float_overflow_and_underflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
