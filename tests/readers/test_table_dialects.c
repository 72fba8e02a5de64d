/* One table, written in random dialects, gives the values that it was made from. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/utf8.h"
#include "readers/table_files.h"
#include "support/random.h"

enum { ROWS = 30, COLUMNS = 3, FEATURES = 6, TEXT_SIZE = 8000 };
enum { UTF8, UTF8_MARKED, UTF16_LITTLE, UTF16_BIG, WINDOWS_1252, ENCODING_COUNT };

/* Both in the order of the features. */
static const char *const words[] = {"a, \"b\"; c", "caf\u00E9", "two\nlines", "\u20AC|x"};
static const char *const classes[] = {"no", "yes"};

typedef struct row {
    int cents; /* 0 is missing */
    int word, label;
} row;

typedef struct dialect {
    rng *r;
    char delimiter;
    bool has_decimal_comma, quotes_all, pads, trails;
    int first_column;
    const char *line_end;
    char text[TEXT_SIZE];
} dialect;

static void write_row(dialect *d, const char *const *cells) {
    for (int i = 0; i < COLUMNS; i++) {
        const char *cell = cells[(d->first_column + i) % COLUMNS];
        bool is_quoted = d->quotes_all || strpbrk(cell, "\"\n") || strchr(cell, d->delimiter);
        text_append(d->text, TEXT_SIZE, "%s%s", d->pads ? " " : "", is_quoted ? "\"" : "");
        for (; *cell != '\0'; cell++) {
            text_append(d->text, TEXT_SIZE, *cell == '"' ? "%c\"" : "%c", *cell);
        }
        text_append(d->text, TEXT_SIZE, "%s%c", is_quoted ? "\"" : "",
                    i < COLUMNS - 1 || d->trails ? d->delimiter : '\0');
    }
    text_append(d->text, TEXT_SIZE, "\n");
    if (rng_one_in(d->r, 10)) {
        text_append(d->text, TEXT_SIZE, "%c\n", rng_one_in(d->r, 2) ? d->delimiter : ' ');
    }
}

static char *encode(char *out, uint32_t c, int encoding) {
    if (encoding == UTF8 || encoding == UTF8_MARKED) {
        return utf8_put(out, c);
    }
    if (encoding == WINDOWS_1252) {
        *out = (char)(c == 0x20AC ? 0x80 : c);
        return out + 1;
    }
    out[encoding == UTF16_BIG] = (char)c;
    out[encoding != UTF16_BIG] = (char)(c >> 8);
    return out + 2;
}

static void save(const dialect *d, int encoding) {
    static char bytes[4 * TEXT_SIZE];
    bool is_marked = encoding != UTF8 && encoding != WINDOWS_1252;
    char *out = is_marked ? encode(bytes, 0xFEFF, encoding) : bytes;
    byte_cursor in = {(const uint8_t *)d->text, (const uint8_t *)d->text + strlen(d->text)};
    while (in.at < in.end) {
        uint32_t c = utf8_next(&in);
        for (const char *end = d->line_end; c == '\n' && *end != '\0'; end++) {
            out = encode(out, (uint32_t)*end, encoding);
        }
        out = c != '\n' ? encode(out, c, encoding) : out;
    }
    scratch_write("t.csv", bytes, (size_t)(out - bytes));
}

static void write_table(const row *rows, rng *r) {
    dialect d = {.r = r, .delimiter = ",;\t|"[rng_int(r, 0, 3)]};
    d.has_decimal_comma = rng_one_in(r, 2);
    d.quotes_all = rng_one_in(r, 3);
    d.pads = rng_one_in(r, 3);
    d.trails = rng_one_in(r, 3);
    d.first_column = (int)rng_int(r, 0, COLUMNS - 1);
    d.line_end = (const char *[]){"\n", "\r\n", "\r"}[rng_int(r, 0, 2)];
    if (rng_one_in(r, 4)) {
        text_append(d.text, TEXT_SIZE, "sep=%c\n", d.delimiter);
    }
    if (rng_one_in(r, 3)) {
        text_append(d.text, TEXT_SIZE, "Orders, by day; final\n\n");
    }
    write_row(&d, rng_one_in(r, 2) ? (const char *[]){"unit_price", "word", "is_sold"}
                                   : (const char *[]){"Unit Price", "WORD", "Is sold"});
    for (const row *at = rows; at < rows + ROWS; at++) {
        char number[20];
        (void)snprintf(number, sizeof number, "%d%c%02d", at->cents / 100,
                       d.has_decimal_comma ? ',' : '.', at->cents % 100);
        const char *missing = (const char *[]){"", "NA", "n/a", "NaN", "-"}[rng_int(r, 0, 4)];
        write_row(&d, (const char *[]){at->cents > 0 ? number : missing, words[at->word],
                                       classes[at->label]});
    }
    save(&d, (int)rng_int(r, 0, ENCODING_COUNT - 1));
}

static void assert_values(const trga_dataset *data, const row *rows) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < ROWS; i++) {
        count += rows[i].cents > 0;
        sum += rows[i].cents;
        squares += (double)rows[i].cents * rows[i].cents;
    }
    double mean = sum / count;
    double std = sqrt(squares / count - mean * mean);
    assert_true(data->size == ROWS && data->fields[0].shape.dims[0] == FEATURES);
    for (int i = 0; i < ROWS; i++) {
        double expected[FEATURES] = {rows[i].cents > 0 ? (rows[i].cents - mean) / std : 0,
                                     rows[i].cents == 0};
        expected[2 + rows[i].word] = 1;
        float features[FEATURES];
        read_features(features, data, i);
        for (int j = 0; j < FEATURES; j++) {
            assert_close(features[j], expected[j], 1e-6);
        }
        assert_int_equal(label_of(data, i), rows[i].label);
    }
}

TEST(every_dialect_gives_the_same_values_and_identity) {
    rng r = {.seed = 3};
    row rows[ROWS];
    for (int i = 0; i < ROWS; i++) {
        rows[i].cents = i % 7 == 0 ? 0 : (int)rng_int(&r, 1, 500000);
        rows[i].word = i % COUNT_OF(words);
        rows[i].label = (int)rng_int(&r, 0, 1);
    }
    uint64_t identity = 0;
    for (int trial = 0; trial < 300; trial++) {
        write_table(rows, &r);
        trga_dataset *data = NULL;
        assert_ok(open_table(&data, (trga_dataset_options){.target = "is_sold"}));
        assert_values(data, rows);
        assert_true(trial == 0 || data->identity == identity);
        identity = data->identity;
        trga_dataset_free(data);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_dialect_gives_the_same_values_and_identity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
