/* The integer kernels of every instruction set, with and without its dot products. */
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/integers/routines.h"
#include "support/integers.h"
#include "support/testing.h"

typedef struct variant {
    const char *name, *isa, *dot;
} variant;

static const variant variants[] = {
    {"avx512-vnni", "avx512", "auto"}, {"avx512", "avx512", "off"},
    {"avx2", "avx2", "auto"},          {"neon-dot", "neon", "auto"},
    {"neon", "neon", "off"},           {"portable", "portable", "auto"}};

/* Every row of the window is the same line of 255s, and its last row overflows 32 bits. */
static void check_vast_averages(const integer_routines *routines) {
    enum { SIDE = 2902 };
    uint8_t line[SIDE];
    memset(line, UINT8_MAX, sizeof line);
    for (int64_t rows = SIDE - 1; rows <= SIDE; rows++) {
        pooled_window w = {
            .corner = line, .rows = rows, .columns = SIDE, .channels = 1, .divisor = rows * SIDE};
        uint8_t average = 0;
        routines->average(&average, &w, 0.2F, 0);
        assert_int_equal(average, 51);
    }
}

static void equals_the_reference(void **state) {
    const variant *v = *state;
    assert_int_equal(setenv("TRIGA_ISA", v->isa, 1) | setenv("TRIGA_INT8_DOT", v->dot, 1), 0);
    isa_choice choice;
    if (!is_worth_running(v->isa) || isa_choose(&choice) != TRGA_OK ||
        strcmp(integer_routines_for(choice.routines, strcmp(v->dot, "off") != 0)->name, v->name) !=
            0) {
        skip();
    }
    for (uint64_t seed = 0; seed < (TRIGA_EMULATED || TRIGA_SANITIZED ? 48 : 300); seed++) {
        check_integer_product("cpu", seed);
    }
    check_extreme_sums("cpu", 4);
    check_extreme_sums("cpu", DEEPEST_INTEGER_SUM);
    check_vast_averages(integer_routines_for(choice.routines, strcmp(v->dot, "off") != 0));
    for (uint64_t seed = 0; seed < 12; seed++) {
        check_conversions("cpu", seed);
    }
}

int main(void) {
    struct CMUnitTest tests[COUNT_OF(variants)];
    for (int i = 0; i < COUNT_OF(variants); i++) {
        tests[i] = (struct CMUnitTest){variants[i].name, equals_the_reference, NULL, NULL,
                                       (void *)&variants[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
