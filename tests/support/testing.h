/* cmocka, and the assertions that the tests share. */
#ifndef TRIGA_TESTS_TESTING_H
#define TRIGA_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "triga/triga.h"

#ifdef __clang_analyzer__ /* which cannot see that a failed assertion does not return */
#undef assert_true
#define assert_true(condition) ((condition) ? (void)0 : __builtin_trap())
#endif

#define TEST(name) static void name(__attribute__((unused)) void **cmocka_state)

#define assert_ok(call) check_status(call, TRGA_OK, "", __FILE__, __LINE__)

/* The call fails with this status and a message that contains `words`. */
#define assert_fails(call, status, words) check_status(call, status, words, __FILE__, __LINE__)

/* The last error's message contains `words` as well. */
#define assert_message(words) check_contains(trga_error_message(), words, __FILE__, __LINE__)
#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)

/* |actual - expected| <= tolerance * |expected| */
#define assert_close(actual, expected, tolerance)                                                  \
    check_close(actual, expected, tolerance, __FILE__, __LINE__)

void check_status(trga_status actual, trga_status expected, const char *words, const char *file,
                  int line);
void check_contains(const char *text, const char *words, const char *file, int line);
void check_close(double actual, double expected, double tolerance, const char *file, int line);

/* An emulator is slow, and the portable kernels are the host's own too. */
static inline bool is_worth_running(const char *isa_name) {
    return !TRIGA_EMULATED || strcmp(isa_name, "portable") != 0;
}

#endif
