#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/csv.h"
#include "formats/csv_cell.h"
#include "support/random.h"
#include "support/scratch.h"

/* The header and each row, as "a|b/1|2/", with "!LINE/" for a row with a fault. */
static const char *outline_file(const char *path, const char *known_column) {
    static char text[1000];
    text[0] = '\0';
    csv_file file;
    assert_ok(csv_open(&file, path, known_column, TEXT_DATA));
    csv_record row = {.line = 1, .cells = file.columns};
    while (row.line != 0) {
        for (int i = 0; row.fault == NULL && i < file.column_count; i++) {
            text_append(text, sizeof text, "%s%s", i > 0 ? "|" : "", row.cells[i]);
        }
        text_append(text, sizeof text, row.fault != NULL ? "!%d/" : "/", (int)row.line);
        assert_ok(csv_next(&row, &file));
    }
    csv_close(&file);
    return text;
}

static const char *outline_text(const char *text, const char *known_column) {
    scratch_write_text("t.csv", text);
    return outline_file("t.csv", known_column);
}

static trga_status read_all(const char *path) {
    csv_file file;
    trga_status status = csv_open(&file, path, NULL, TEXT_DATA);
    for (csv_record row = {.line = 1}; status == TRGA_OK && row.line != 0;) {
        status = csv_next(&row, &file);
    }
    csv_close(&file);
    return status;
}

TEST(the_delimiter_and_header_are_found_with_or_without_a_known_column) {
    static const char *const files[] = {
        "a,b,c\n1,2,3\n4,5,6\n",
        "a;b;c\r\n1;2;3\r\n4;5;6",
        "a\tb\tc\r1\t2\t3\r4\t5\t6\r",
        "a|b|c\n1|2|3\n4|5|6\n",
        "sep=;\na;b;c\n1;2;3\n4;5;6\n",
        "sep=,\na,b,c\n1,2,3\n4,5,6\n",
        "\"sep=^\"\na^b^c\n1^2^3\n4^5^6\n",
        "Sales, 2024\n\na;b;c\n1;2;3\n4;5;6\n",
        "b,,\n,,\na,b,c\n1,2,3\n,,\n  \n4,5,6\n,,\n",
        "Exported,today\na,b,c\n1,2,3\n4,5,6\n",
        "a,b,c,\n1,2,3,\n4,5,6,\n",
        "a , \"b\" ,\u00A0c\n\"1\", 2,3\na,b,c\n4,5,6\n",
    };
    for (int i = 0; i < COUNT_OF(files); i++) {
        assert_string_equal(outline_text(files[i], NULL), "a|b|c/1|2|3/4|5|6/");
        assert_string_equal(outline_text(files[i], "B"), "a|b|c/1|2|3/4|5|6/");
    }
    assert_string_equal(outline_text("a;b\n1,5;2,5\n3,5;4,5\n", NULL), "a|b/1,5|2,5/3,5|4,5/");
    assert_string_equal(outline_text("a\n1,5\n3,5\n", "a"), "a/1,5/3,5/");
    assert_string_equal(outline_text(",a,b\n0,1,2\n1,3,4\n", NULL), "|a|b/0|1|2/1|3|4/");
}

TEST(quotes_hold_delimiters_line_ends_and_quotes) {
    assert_string_equal(
        outline_text("a,b\r\n\"x,\r\n\r\ny\",\"5\"\" \"\"z\"\"\"\r\n6\",\"\"\r\nc", "a"),
        "a|b/x,\n\ny|5\" \"z\"/6\"|/!6/");
}

TEST(a_tab_separated_file_need_not_quote) {
    assert_string_equal(outline_text("a\tb\n\"Hi\" he said\t1\n\"so\t2\nx\t3\n", "a"),
                        "a|b/\"Hi\" he said|1/\"so|2/x|3/");
}

TEST(a_bad_row_costs_only_its_own_line) {
    assert_string_equal(outline_text("a,b\n1\n1,2,3\n\"x,1\n4,5\n\"y\"z,1\nb\x01,2\n6,7\n\"", "a"),
                        "a|b/!2/!3/!4/4|5/!6/!7/6|7/!9/");
}

TEST(a_gzipped_file_is_read_and_a_truncated_one_refused) {
    gzFile file = gzopen("t.csv.gz", "wb");
    assert_true(gzputs(file, "a,b\n1,2\n") > 0 && gzclose(file) == Z_OK);
    assert_string_equal(outline_file("t.csv.gz", NULL), "a|b/1|2/");
    size_t size = 0;
    const char *bytes = scratch_read("t.csv.gz", &size);
    scratch_write("cut.csv.gz", bytes, size - 6);
    assert_fails(read_all("cut.csv.gz"), TRGA_ERROR_INVALID, "cut.csv.gz: it is truncated");
}

static void write_repeated(const char *first, const char *repeated, int times) {
    FILE *file = fopen("t.csv", "wb");
    assert_true(file != NULL && fputs(first, file) >= 0);
    for (int i = 0; i < times; i++) {
        (void)fputs(repeated, file);
    }
    assert_int_equal(fclose(file), 0);
}

TEST(characters_survive_the_ends_of_buffers) {
    write_repeated("a,b\r\n", "\u20AC,\U0001F45F \r\n", 30000);
    csv_file file;
    csv_record row;
    assert_ok(csv_open(&file, "t.csv", NULL, TEXT_DATA));
    for (int line = 2; line <= 30001; line++) {
        assert_ok(csv_next(&row, &file));
        assert_true(row.line == line && row.fault == NULL);
        assert_string_equal(row.cells[1], "\U0001F45F");
    }
    csv_close(&file);
}

TEST(a_file_of_nothing_but_bad_quotes_is_read_to_its_end) {
    write_repeated("a,b\n", "x\",\"y\n", 60000);
    assert_ok(read_all("t.csv"));
}

TEST(input_past_a_limit_is_refused) {
    write_repeated("a,b\n1,", "xxxxxxxx", CSV_LONGEST_RECORD / 8);
    assert_fails(read_all("t.csv"), TRGA_ERROR_INVALID, "line 2 is longer than the limit");
    write_repeated("a,b\n1,\"", "xxxxx,x\n", CSV_LONGEST_RECORD / 8 + 1);
    assert_fails(read_all("t.csv"), TRGA_ERROR_INVALID, "line 2 opens a quote");
    write_repeated("a", ",b", CSV_MOST_CELLS);
    assert_fails(read_all("t.csv"), TRGA_ERROR_INVALID, "limit of 65536 fields");
    write_repeated("\n", " \n", 2);
    assert_fails(read_all("t.csv"), TRGA_ERROR_INVALID, "t.csv is empty");
}

TEST(numbers_are_read_as_people_write_them) {
    static const struct {
        const char *text;
        decimal_marks marks;
        double value;
    } cases[] = {
        {"12", MARK_EITHER, 12},
        {"-.5", MARK_POINT, -0.5},
        {"0,125", MARK_COMMA, 0.125},
        {"1,234.5", MARK_POINT, 1234.5},
        {"1.234.567", MARK_COMMA, 1234567},
        {"1\u202F234,5", MARK_COMMA, 1234.5},
        {"1'234.5", MARK_POINT, 1234.5},
        {"\u22121,5E+03", MARK_COMMA, -1500},
        {"-$7.25", MARK_POINT, -7.25},
        {"7,25 \u20AC", MARK_COMMA, 7.25},
        {"12.5%", MARK_POINT, 0.125},
        {"($1,200.50)", MARK_POINT, -1200.5},
        {"3,5-", MARK_COMMA, -3.5},
        {"1234.567", MARK_POINT, 1234.567},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        cell_number n = cell_read_number(cases[i].text);
        assert_int_equal(n.marks, cases[i].marks);
        assert_true((n.marks == MARK_COMMA ? n.with_comma : n.with_point) == cases[i].value);
    }
    static const char *const others[] = {"",     "-",   ".",          "1e",   "0x10",
                                         "inf",  "nan", "1x",         "1e39", "1.2.3",
                                         "1 23", "e5",  "2024-01-02", "(1",   "-1-"};
    for (int i = 0; i < COUNT_OF(others); i++) {
        assert_int_equal(cell_read_number(others[i]).marks, MARK_NONE);
    }
    assert_true(cell_number_is_ambiguous(cell_read_number("1,234")));
    assert_false(cell_number_is_ambiguous(cell_read_number("1234")));
}

TEST(numbers_are_rounded_as_strtod_rounds_them) {
    rng r = {.seed = 1};
    for (int i = 0; i < 20000; i++) {
        char text[60];
        double value =
            (double)rng_int(&r, -1000000000, 1000000000) / (double)rng_int(&r, 1, 1 << 30);
        (void)snprintf(text, sizeof text, rng_one_in(&r, 2) ? "%.*f" : "%.*e",
                       (int)rng_int(&r, 0, 20), value);
        assert_true(cell_read_number(text).with_point == strtod(text, NULL));
    }
}

TEST(numbers_do_not_depend_on_the_locale) {
    if (setlocale(LC_NUMERIC, "de_DE.UTF-8") == NULL) {
        skip();
    }
    double value = cell_read_number("1.5000000000000000e3").with_point;
    (void)setlocale(LC_NUMERIC, "C");
    assert_true(value == 1500);
}

TEST(keys_ignore_spelling_but_not_meaning) {
    assert_string_equal(cell_name_key("Bill Length-MM").chars, "billlengthmm");
    assert_string_equal(cell_word_key("CAF\u00C9  \uFF21\u0416.").chars, "cafe\u0301 a\u0436");
    assert_string_not_equal(cell_word_key("A").chars, cell_word_key("a").chars);
    assert_string_not_equal(cell_word_key("A-").chars, cell_word_key("A").chars);
    char text[1000] = "";
    memset(text, 'x', sizeof text - 1);
    cell_key key = cell_word_key(text);
    text[900] = 'y';
    assert_string_not_equal(cell_word_key(text).chars, key.chars);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_delimiter_and_header_are_found_with_or_without_a_known_column),
        SCRATCH_TEST(quotes_hold_delimiters_line_ends_and_quotes),
        SCRATCH_TEST(a_tab_separated_file_need_not_quote),
        SCRATCH_TEST(a_bad_row_costs_only_its_own_line),
        SCRATCH_TEST(a_gzipped_file_is_read_and_a_truncated_one_refused),
        SCRATCH_TEST(characters_survive_the_ends_of_buffers),
        SCRATCH_TEST(a_file_of_nothing_but_bad_quotes_is_read_to_its_end),
        SCRATCH_TEST(input_past_a_limit_is_refused),
        cmocka_unit_test(numbers_are_read_as_people_write_them),
        cmocka_unit_test(numbers_are_rounded_as_strtod_rounds_them),
        cmocka_unit_test(numbers_do_not_depend_on_the_locale),
        cmocka_unit_test(keys_ignore_spelling_but_not_meaning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
