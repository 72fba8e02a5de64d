#include "support/testing.h"

#include <math.h>
#include <string.h>

void check_status(trga_status actual, trga_status expected, const char *words, const char *file,
                  int line) {
    if (actual != expected) {
        print_error("status %d, expected %d: %s\n", actual, expected,
                    actual == TRGA_OK ? "no error" : trga_error_message());
        _fail(file, line);
    }
    check_contains(trga_error_message(), words, file, line);
}

void check_contains(const char *text, const char *words, const char *file, int line) {
    if (text == NULL || strstr(text, words) == NULL) {
        print_error("\"%s\" does not contain \"%s\"\n", text != NULL ? text : "(null)", words);
        _fail(file, line);
    }
}

void check_close(double actual, double expected, double tolerance, const char *file, int line) {
    if (!(fabs(actual - expected) <= tolerance * fabs(expected))) {
        print_error("%.9g is not within %g of %.9g\n", actual, tolerance, expected);
        _fail(file, line);
    }
}
