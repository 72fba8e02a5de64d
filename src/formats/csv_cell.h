/* What the text of a cell means: a name or word however it is spelled, a number, or nothing. */
#ifndef TRIGA_FORMATS_CSV_CELL_H
#define TRIGA_FORMATS_CSV_CELL_H

#include "base/error.h"

enum { LONGEST_KEY = 255, LONGEST_NUMBER = 100 };

/* Equal for spellings that mean the same. A longer text's key ends in a hash of all of it. */
typedef struct cell_key {
    char chars[LONGEST_KEY + 1];
} cell_key;

/* Ignores letter case, spaces, "_" and "-", and how accents are stored. */
cell_key cell_name_key(const char *text);

/* Ignores letter case (but not a lone letter's), runs of spaces, a final period, and how accents
 * are stored. */
cell_key cell_word_key(const char *text);

/* Cuts the spaces off both ends. */
char *cell_trim(char *text);

/* Empty, NA and the like. Words such as "none" and "-" count only where a number is due. */
bool cell_is_missing(const char *text, bool among_numbers);

typedef enum decimal_marks {
    MARK_NONE = 0,
    MARK_POINT = 1,
    MARK_COMMA = 2,
    MARK_EITHER = MARK_POINT | MARK_COMMA
} decimal_marks;

/* A number in the range of F32, read alike in every locale. Its digits may be in threes. */
typedef struct cell_number {
    decimal_marks marks; /* with which it is a number */
    double with_point, with_comma;
} cell_number;

cell_number cell_read_number(const char *text);

/* As 1,234 is. */
static inline bool cell_number_is_ambiguous(cell_number number) {
    return number.marks == MARK_EITHER && number.with_point != number.with_comma;
}

#endif
