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

static void equals_the_reference(void **state) {
    const variant *v = *state;
    assert_int_equal(setenv("TRIGA_ISA", v->isa, 1) | setenv("TRIGA_INT8_DOT", v->dot, 1), 0);
    isa_choice choice;
    if (isa_choose(&choice) != TRGA_OK ||
        strcmp(integer_routines_for(choice.routines, strcmp(v->dot, "off") != 0)->name, v->name) !=
            0) {
        skip();
    }
    for (uint64_t seed = 0; seed < (TRIGA_EMULATED || TRIGA_SANITIZED ? 48 : 300); seed++) {
        check_integer_product("cpu", seed);
    }
    check_extreme_sums("cpu", 4);
    check_extreme_sums("cpu", DEEPEST_INTEGER_SUM);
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
