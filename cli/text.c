/* Formatting, cleaning and comparing text. */
#include "text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *allocated(void *memory) {
    if (memory == NULL) {
        (void)fputs("triga: error: out of memory\n", stderr);
        _Exit(EXIT_FAILURE);
    }
    return memory;
}

/* Keeps the memory reachable, so that a leak checker reports only what was lost by mistake. */
static void *keep(void *memory) {
    static void **kept;
    static size_t count;
    kept = allocated(realloc(kept, (count + 1) * sizeof *kept));
    kept[count++] = memory;
    return memory;
}

void *allocate_lasting(size_t count, size_t size) {
    return keep(allocated(calloc(count > 0 ? count : 1, size)));
}

char *format_new(const char *format, va_list arguments) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = allocated(open_memstream(&text, &size));
    (void)vfprintf(stream, format, arguments);
    (void)fclose(stream);
    return allocated(text);
}

const char *text_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_new(format, arguments);
    va_end(arguments);
    return keep(text);
}

const char *text_copy(const char *text) {
    return text == NULL ? NULL : text_of("%s", text);
}

const char *text_count(int64_t count) {
    if (count < 1000) {
        return text_of("%" PRId64, count);
    }
    return text_of("%s,%03d", text_count(count / 1000), (int)(count % 1000));
}

const char *text_plural(int64_t count, const char *noun) {
    const char *ending = noun[strlen(noun) - 1] == 's' ? "es" : "s";
    return text_of("%s %s%s", text_count(count), noun, count == 1 ? "" : ending);
}

const char *text_bytes(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    while (amount >= 1024) {
        amount /= 1024;
        unit++;
    }
    return text_of("%.*f %s", unit == 0 ? 0 : 1, amount, units[unit]);
}

static const char *text_dimension(int64_t dim) {
    if (dim == TRGA_BATCH || dim == TRGA_SEQUENCE) {
        return dim == TRGA_BATCH ? "batch" : "sequence";
    }
    return dim < 0 ? "?" : text_of("%" PRId64, dim);
}

const char *text_shape(trga_shape shape) {
    const char *dims = "";
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t dim = shape.dims[axis];
        dims = text_list(dims, text_dimension(dim));
    }
    return text_of("[%s]", dims);
}

const char *text_list(const char *list, const char *item) {
    return list[0] == '\0' ? item : text_of("%s, %s", list, item);
}

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static size_t decode(uint32_t *character, const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *character = text[0];
    if (text[0] < 0x80) {
        return 1;
    }
    if (text[0] < 0xC0 || text[0] >= 0xF8) {
        return 0;
    }
    size_t length = 2U + (text[0] >= 0xE0) + (text[0] >= 0xF0);
    *character &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) {
            return 0;
        }
        *character = *character << 6 | (text[i] & 0x3FU);
    }
    bool surrogate = *character >= 0xD800 && *character <= 0xDFFF;
    return *character < least[length] || *character > 0x10FFFF || surrogate ? 0 : length;
}

/* C0 and C1 controls, line separators, and the marks that reverse the direction of what follows. */
static bool controls_terminal(uint32_t c) {
    return c < ' ' || (c >= 0x7F && c <= 0x9F) || (c >= 0x2028 && c <= 0x202E) ||
           (c >= 0x2066 && c <= 0x2069);
}

void text_clean(char *text, bool for_terminal) {
    char *end = text;
    while (*text != '\0') {
        uint32_t character = 0;
        size_t length = decode(&character, (const unsigned char *)text);
        if (length == 0 || (for_terminal && controls_terminal(character))) {
            *end++ = '?';
        } else {
            memmove(end, text, length);
            end += length;
        }
        text += length > 0 ? length : 1;
    }
    *end = '\0';
}

enum { LONGEST_WORD = 40 };

static int folded(char c) {
    return c == '_' ? '-' : tolower((unsigned char)c);
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours that turn one word into the other. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t replace = cost[i - 1][j - 1] + (folded(a[i - 1]) != folded(b[j - 1]));
            cost[i][j] = smaller(replace, smaller(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
            }
        }
    }
    return cost[a_length][b_length];
}

void guess_consider(guess *best, const char *name) {
    size_t word_length = strlen(best->word);
    size_t name_length = strlen(name);
    if (word_length > LONGEST_WORD || name_length > LONGEST_WORD) {
        return;
    }
    size_t distance = edit_distance(best->word, word_length, name, name_length);
    bool shortened = word_length >= 3 && strstr(name, best->word) != NULL;
    bool near = shortened || distance <= (word_length + 2) / 3;
    if (near && (best->nearest == NULL || distance < best->distance)) {
        best->nearest = name;
        best->distance = distance;
    }
}
