#include "formats/csv_cell.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "base/utf8.h"

/* ---- Words ---------------------------------------------------------------------------------- */

static bool is_space(uint32_t c) {
    return c == ' ' || c == '\t' || c == '\n' || c == 0xA0 || (c >= 0x2000 && c <= 0x200B) ||
           c == 0x202F || c == 0x3000;
}

/* The length of a space of any width at `text`, or 0. */
static size_t cell_space_at(const char *text) {
    const uint8_t *start = (const uint8_t *)text;
    if (*start < 0x80) {
        return is_space(*start);
    }
    byte_cursor in = {start, start + strnlen(text, 3)};
    return is_space(utf8_next(&in)) ? (size_t)(in.at - start) : 0;
}

char *cell_trim(char *text) {
    while (cell_space_at(text) > 0) {
        text += cell_space_at(text);
    }
    char *end = text + strlen(text);
    if (end == text || (end[-1] > ' ' && (uint8_t)end[-1] < 0x80)) {
        return text;
    }
    for (char *c = text; *c != '\0';) {
        size_t space = cell_space_at(c);
        c += space > 0 ? space : 1;
        end = space > 0 ? end : c;
    }
    *end = '\0';
    return text;
}

enum { MOST_PARTS = 4 };

/* Writes a character without case, and with its accents apart, as macOS stores them.  */
static char *put_folded(char *out, uint32_t c) {
    utf8proc_int32_t parts[MOST_PARTS];
    utf8proc_ssize_t count = utf8proc_decompose_char((utf8proc_int32_t)c, parts, MOST_PARTS,
                                                     UTF8PROC_CASEFOLD | UTF8PROC_DECOMPOSE, NULL);
    if (count < 0 || count > MOST_PARTS) {
        return utf8_put(out, c);
    }
    for (int i = 0; i < count; i++) {
        out = utf8_put(out, (uint32_t)parts[i]);
    }
    return out;
}

static cell_key fold(const char *text, bool is_name) {
    enum { ROOM_FOR_HASH = 20 + 4 * MOST_PARTS };
    cell_key key;
    char *out = key.chars;
    byte_cursor in = {(const uint8_t *)text, (const uint8_t *)text + strlen(text)};
    bool follows_space = false;
    while (in.at < in.end && out < key.chars + LONGEST_KEY - ROOM_FOR_HASH) {
        uint32_t c = utf8_next(&in);
        c = c >= 0xFF01 && c <= 0xFF5E ? c - 0xFF01 + '!' : c; /* full-width forms */
        if (is_space(c) || (is_name && (c == '_' || c == '-'))) {
            follows_space = !is_name && out > key.chars;
            continue;
        }
        out = follows_space ? utf8_put(out, ' ') : out;
        out = put_folded(out, c != NO_CHARACTER ? c : '?');
        follows_space = false;
    }
    *out = '\0';
    if (in.at < in.end) {
        (void)snprintf(out, 17, "%016" PRIx64,
                       (uint64_t)XXH3_64bits(in.at, (size_t)(in.end - in.at)));
    }
    return key;
}

cell_key cell_name_key(const char *text) {
    return fold(text, true);
}

cell_key cell_word_key(const char *text) {
    cell_key key = fold(text, false);
    size_t length = strlen(key.chars);
    if (length > 2 && key.chars[length - 1] == '.') {
        key.chars[length - 1] = '\0';
    }
    if (text[0] >= 'A' && text[0] <= 'Z' && text[1] == '\0') {
        key.chars[0] = text[0];
    }
    return key;
}

bool cell_is_missing(const char *text, bool among_numbers) {
    enum { ANYWHERE = 9, LONGEST = 7 };
    static const char *const words[] = {"",     "na", "n/a", "#n/a", "<na>",   "nan",
                                        "null", "?",  "\\n", "none", "n.a.",   "missing",
                                        "-nan", ".",  "-",   "--",   "\u2013", "\u2014"};
    if ((text[0] >= '0' && text[0] <= '9') || strnlen(text, LONGEST + 1) > LONGEST) {
        return false;
    }
    cell_key key = fold(text, false);
    for (int i = 0; i < (among_numbers ? COUNT_OF(words) : ANYWHERE); i++) {
        if (strcmp(key.chars, words[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* ---- Numbers -------------------------------------------------------------------------------- */

/* The digits are gathered without their decimal mark, so that strtod has no use for the locale. */
typedef struct numeral {
    const char *at;
    char digits[LONGEST_NUMBER + 16];
    int count;
} numeral;

static inline bool take(numeral *n, const char *text) {
    bool is_there = n->at[0] == text[0] && strncmp(n->at, text, strlen(text)) == 0;
    n->at += is_there ? strlen(text) : 0;
    return is_there;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static int take_digits(numeral *n) {
    int before = n->count;
    while (is_digit(*n->at)) {
        n->digits[n->count++] = *n->at++;
    }
    return n->count - before;
}

/* Returns whether it is a minus. */
static bool take_sign(numeral *n) {
    return !take(n, "+") && (take(n, "-") || take(n, "\u2212"));
}

static bool take_currency(numeral *n) {
    return take(n, "$") || take(n, "\u20AC") || take(n, "\u00A3") || take(n, "\u00A5");
}

static bool take_whole_part(numeral *n, char separator) {
    int first = take_digits(n);
    bool may_be_grouped = first >= 1 && first <= 3 && n->digits[0] != '0';
    while (may_be_grouped) {
        size_t width = *n->at == separator || *n->at == '\'' ? 1 : cell_space_at(n->at);
        if (width == 0 || !is_digit(n->at[width])) {
            break;
        }
        n->at += width;
        if (take_digits(n) != 3) {
            return false;
        }
    }
    return true;
}

static bool take_exponent(int *exponent, numeral *n) {
    enum { PAST_EVERY_DOUBLE = 9999 };
    if (!take(n, "e") && !take(n, "E")) {
        return true;
    }
    bool is_negative = take_sign(n);
    const char *start = n->at;
    int size = 0;
    for (; is_digit(*n->at); n->at++) {
        size = (int)min_i64(10 * size + *n->at - '0', PAST_EVERY_DOUBLE);
    }
    *exponent += is_negative ? -size : size;
    return n->at > start;
}

/* Where the digits and the power of ten are both exact in a double, one division rounds rightly. */
static double magnitude(numeral *n, int exponent) {
    if (n->count > 15 || exponent > 0 || exponent < -22) {
        (void)snprintf(n->digits + n->count, 16, "e%d", exponent);
        return strtod(n->digits, NULL);
    }
    int64_t whole = 0;
    for (int i = 0; i < n->count; i++) {
        whole = 10 * whole + (n->digits[i] - '0');
    }
    double power = 1;
    for (int i = exponent; i < 0; i++) {
        power *= 10;
    }
    return (double)whole / power;
}

static bool read_number(double *value, const char *text, decimal_marks mark) {
    numeral n = {.at = text};
    bool is_in_brackets = take(&n, "("); /* as accounts write a negative amount */
    bool is_negative = is_in_brackets || take_sign(&n);
    if (take_currency(&n)) {
        n.at += cell_space_at(n.at);
        is_negative = is_negative || take_sign(&n);
    }
    if (!take_whole_part(&n, mark == MARK_POINT ? ',' : '.')) {
        return false;
    }
    int exponent = take(&n, mark == MARK_POINT ? "." : ",") ? -take_digits(&n) : 0;
    if (n.count == 0 || !take_exponent(&exponent, &n)) {
        return false;
    }
    n.at += cell_space_at(n.at);
    if (!take_currency(&n) && take(&n, "%")) {
        exponent -= 2;
    }
    is_negative = is_negative || take(&n, "-");
    if ((is_in_brackets && !take(&n, ")")) || *n.at != '\0') {
        return false;
    }
    *value = is_negative ? 0 - magnitude(&n, exponent) : magnitude(&n, exponent);
    return isfinite((float)*value);
}

cell_number cell_read_number(const char *text) {
    cell_number number = {MARK_NONE, 0, 0};
    if (strnlen(text, LONGEST_NUMBER + 1) > LONGEST_NUMBER) {
        return number;
    }
    bool has_point = read_number(&number.with_point, text, MARK_POINT);
    bool has_comma = has_point;
    number.with_comma = number.with_point;
    const char *mark = strpbrk(text, ".,");
    if (mark != NULL) {
        bool may_have_comma = *mark == ',' || strspn(mark + 1, "0123456789") == 3;
        has_comma = may_have_comma && read_number(&number.with_comma, text, MARK_COMMA);
    }
    number.marks = (decimal_marks)(has_point * MARK_POINT | has_comma * MARK_COMMA);
    return number;
}
