#include <inttypes.h>

#include "base/text.h"
#include "formats/csv.h"
#include "support/scratch.h"

/* The columns and then each row, with "|" after each cell, and a bad row as its line. */
static void assert_table(const char *text, const char *expected) {
    scratch_write_text("t.NDJSON", text);
    csv_file file;
    assert_ok(csv_open(&file, "t.NDJSON", NULL, TEXT_DATA));
    short_text found = {""};
    csv_record row = {.line = 1, .cells = file.columns};
    while (row.line != 0) {
        for (int i = 0; row.fault == NULL && i < file.column_count; i++) {
            text_append(found.chars, sizeof found.chars, "%s|", row.cells[i]);
        }
        if (row.fault != NULL) {
            text_append(found.chars, sizeof found.chars, "bad %" PRId64, row.line);
        }
        text_append(found.chars, sizeof found.chars, "\n");
        assert_ok(csv_next(&row, &file));
    }
    csv_close(&file);
    assert_string_equal(found.chars, expected);
}

TEST(keys_are_columns_in_any_order) {
    assert_table("\xEF\xBB\xBF{\"a\":0.1,\"b\":\" x \"}\r\n "
                 "\r\n{\"c\":true,\"a\":null}\r\n{\"b\":[1, 2],\"a\":-3}",
                 "a|b|c|\n0.1|x||\n||true|\n-3|[1,2]||\n");
}

TEST(what_python_writes_is_read) {
    assert_table("{\"a\": NaN, \"b\": \"\\\"NaN\"}\n{\"a\": 100000000000000000000}\n",
                 "a|b|\n|\"NaN|\n1e20||\n");
}

TEST(a_line_that_is_no_object_is_a_bad_row) {
    assert_table("{\"a\":1}\n[1]\n{\"a\":\n{\"a\":1,\"a\":2}\n{\"a\":\"\\ud800\"}\n{\"a\":2}\n",
                 "a|\n1|\nbad 2\nbad 3\nbad 4\nbad 5\n2|\n");
}

TEST(a_file_without_an_object_is_refused) {
    const char *const cases[][2] = {{"\n", "t.jsonl is empty"},
                                    {"[\n 1\n]\n", "line 1: it is not a JSON object"}};
    for (int i = 0; i < 2; i++) {
        scratch_write_text("t.jsonl", cases[i][0]);
        csv_file file;
        assert_fails(csv_open(&file, "t.jsonl", NULL, TEXT_DATA), TRGA_ERROR_INVALID, cases[i][1]);
        csv_close(&file);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(keys_are_columns_in_any_order),
        SCRATCH_TEST(what_python_writes_is_read),
        SCRATCH_TEST(a_line_that_is_no_object_is_a_bad_row),
        SCRATCH_TEST(a_file_without_an_object_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
