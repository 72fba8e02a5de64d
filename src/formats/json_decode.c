/* Text to Jansson's values. Its own parser drops a failure to grow its buffer, and then aborts or
 * gives a value that lacks a character. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/json.h"

enum { DEEPEST = 1000, LONGEST_NUMBER = 800 };

typedef struct decoder {
    byte_cursor in;
    char *strings; /* as long as the text; a string is decoded at the offset at which it stands */
    const uint8_t *start;
    const char *fault; /* NULL after a failure if that was for lack of memory */
} decoder;

static json_t *refuse(decoder *d, const char *fault) {
    d->fault = fault;
    return NULL;
}

/* The next byte, or 0 at the end. */
static uint8_t peek(const decoder *d) {
    return d->in.at < d->in.end ? *d->in.at : 0;
}

static bool take(decoder *d, char wanted) {
    bool is_there = peek(d) == (uint8_t)wanted;
    d->in.at += is_there;
    return is_there;
}

static void skip_blanks(decoder *d) {
    while (take(d, ' ') || take(d, '\n') || take(d, '\r') || take(d, '\t')) {
    }
}

/* ---- Strings ---- */

static uint32_t take_hex(decoder *d) {
    uint32_t unit = 0;
    for (int i = 0; i < 4; i++, d->in.at++) {
        uint32_t letter = peek(d) | 0x20U;
        bool is_digit = peek(d) >= '0' && peek(d) <= '9';
        if (!is_digit && (letter < 'a' || letter > 'f')) {
            return NO_CHARACTER;
        }
        unit = 16 * unit + (is_digit ? letter - '0' : letter - 'a' + 10);
    }
    return unit;
}

/* After the backslash. */
static uint32_t take_escape(decoder *d) {
    static const char letters[] = "\"\\/bfnrt";
    const char *known = peek(d) != 0 ? strchr(letters, peek(d)) : NULL;
    if (known != NULL) {
        d->in.at++;
        return (uint8_t) "\"\\/\b\f\n\r\t"[known - letters];
    }
    uint32_t c = take(d, 'u') ? take_hex(d) : NO_CHARACTER;
    if (!is_surrogate(c)) {
        return c;
    }
    uint32_t low = c < 0xDC00 && take(d, '\\') && take(d, 'u') ? take_hex(d) : 0;
    return low >= 0xDC00 && low <= 0xDFFF ? 0x10000 + ((c - 0xD800) << 10) + (low - 0xDC00)
                                          : NO_CHARACTER;
}

/* After the opening quote. NULL after a fault. */
static const char *take_string(decoder *d) {
    char *string = d->strings + (d->in.at - d->start);
    char *next = string;
    while (!take(d, '"')) {
        if (peek(d) < 0x20) {
            d->fault =
                d->in.at < d->in.end ? "a control character in a string" : "an unclosed string";
            return NULL;
        }
        bool is_escape = take(d, '\\');
        uint32_t c = is_escape ? take_escape(d) : utf8_next(&d->in);
        if (c == 0 || c == NO_CHARACTER) {
            d->fault = c == 0      ? JSON_HOLDS_NUL
                       : is_escape ? "a bad escape"
                                   : "bytes that are not UTF-8";
            return NULL;
        }
        next = utf8_put(next, c);
    }
    *next = '\0';
    return string;
}

/* ---- Numbers ---- */

/* Appends them as far as there is room, and returns how many there are. */
static long take_digits(decoder *d, char *digits, size_t *used) {
    long count = 0;
    for (; peek(d) >= '0' && peek(d) <= '9'; count++, d->in.at++) {
        if (*used < LONGEST_NUMBER) {
            digits[(*used)++] = (char)peek(d);
        }
    }
    digits[*used] = '\0';
    return count;
}

/* Its digits are gathered without their point, so that strtod has no use for the locale. A whole
 * number that 64 bits cannot hold becomes a real. */
static json_t *take_number(decoder *d) {
    char digits[LONGEST_NUMBER + 32] = "-";
    char power[LONGEST_NUMBER + 1] = "";
    size_t used = take(d, '-');
    size_t power_used = 0;
    bool leads_with_zero = peek(d) == '0';
    long whole = take_digits(d, digits, &used);
    bool has_point = take(d, '.');
    long fraction = has_point ? take_digits(d, digits, &used) : 0;
    bool has_power = take(d, 'e') || take(d, 'E');
    bool is_small = has_power && !take(d, '+') && take(d, '-');
    if (whole == 0 || (leads_with_zero && whole > 1) || (has_point && fraction == 0) ||
        (has_power && take_digits(d, power, &power_used) == 0) || used == LONGEST_NUMBER) {
        return refuse(d, "a bad number");
    }
    errno = 0;
    long long integer = has_point || has_power ? 0 : strtoll(digits, NULL, 10);
    if (!has_point && !has_power && errno == 0) {
        return json_integer(integer);
    }
    long exponent = (long)min_i64(strtoll(power, NULL, 10), 1000000);
    (void)snprintf(digits + used, sizeof digits - used, "e%ld",
                   (is_small ? -exponent : exponent) - fraction);
    double real = strtod(digits, NULL);
    return isfinite(real) ? json_real(real) : refuse(d, "a number that is too large");
}

/* ---- Values ---- */

static json_t *take_value(decoder *d, int depth);

static bool take_member(decoder *d, json_t *object, int depth) {
    skip_blanks(d);
    if (!take(d, '"')) {
        return refuse(d, "no key in double quotes");
    }
    const char *key = take_string(d);
    if (key == NULL) {
        return false;
    }
    if (json_object_get(object, key) != NULL) {
        return refuse(d, "a duplicate key");
    }
    skip_blanks(d);
    if (!take(d, ':')) {
        return refuse(d, "no colon after a key");
    }
    return json_object_set_new_nocheck(object, key, take_value(d, depth)) == 0;
}

/* Fills an object or an array, which may be NULL, after its opening bracket. */
static json_t *take_items(decoder *d, json_t *items, char closing, int depth) {
    skip_blanks(d);
    bool is_good = items != NULL;
    for (bool has_more = is_good && !take(d, closing); has_more;) {
        is_good = closing == '}' ? take_member(d, items, depth)
                                 : json_array_append_new(items, take_value(d, depth)) == 0;
        has_more = is_good && take(d, ',');
        if (is_good && !has_more && !take(d, closing)) {
            is_good = refuse(d, "no comma or closing bracket");
        }
    }
    if (!is_good) {
        json_decref(items);
    }
    return is_good ? items : NULL;
}

static bool take_word(decoder *d, const char *word) {
    size_t length = strlen(word);
    bool is_there = (size_t)(d->in.end - d->in.at) >= length && memcmp(d->in.at, word, length) == 0;
    d->in.at += is_there ? length : 0;
    return is_there;
}

static json_t *take_bare_value(decoder *d, int depth) {
    if (take(d, '"')) {
        const char *string = take_string(d);
        return string != NULL ? json_string_nocheck(string) : NULL;
    }
    if (peek(d) == '-' || (peek(d) >= '0' && peek(d) <= '9')) {
        return take_number(d);
    }
    if (depth == DEEPEST) {
        return refuse(d, "brackets to too great a depth");
    }
    if (take(d, '{')) {
        return take_items(d, json_object(), '}', depth + 1);
    }
    if (take(d, '[')) {
        return take_items(d, json_array(), ']', depth + 1);
    }
    if (take_word(d, "null")) {
        return json_null();
    }
    bool is_true = take_word(d, "true");
    return is_true || take_word(d, "false")
               ? json_boolean(is_true)
               : refuse(d, d->in.at < d->in.end ? "no value where one is due" : "an early end");
}

/* With the blanks around it. */
static json_t *take_value(decoder *d, int depth) {
    skip_blanks(d);
    json_t *taken = take_bare_value(d, depth);
    if (taken != NULL) {
        skip_blanks(d);
    }
    return taken;
}

trga_status json_decode(json_t **value, json_fault *fault, const char *text, size_t length) {
    const uint8_t *bytes = (const uint8_t *)text;
    decoder d = {.in = {bytes, bytes + length}, .start = bytes};
    *value = NULL;
    *fault = (json_fault){.line = 1, .column = 1};
    TRY(ALLOCATE(d.strings, length + 1));
    *value = take_value(&d, 0);
    memory_free(d.strings);
    if (*value != NULL && d.in.at < d.in.end) {
        json_decref(*value);
        *value = refuse(&d, "more after the end");
    }
    fault->cause = d.fault;
    for (const uint8_t *c = bytes; d.fault != NULL && c < d.in.at; c++) {
        fault->line += *c == '\n';
        fault->column = *c == '\n' ? 1 : fault->column + ((*c & 0xC0) != 0x80);
    }
    return *value != NULL || d.fault != NULL ? TRGA_OK : json_out_of_memory();
}
