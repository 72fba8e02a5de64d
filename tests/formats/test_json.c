/* The decoder of JSON, against Jansson's own. */
#include <locale.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "formats/json.h"
#include "support/random.h"
#include "support/testing.h"

static const char *const samples[] = {
    "{\"a\": [1, -0, -0.0, 2.5e-3, 1E+2, 0.1, 5e-324, 1.7976931348623157e308], \"b\":{\"\":null}}",
    "[true, false, \"\\u00e9\\uD83D\\ude00\\n\\\"\\\\\\/\\b\\f\\r\\t\", \"é猫😀\x7F\"]\r\n",
    " [9223372036854775807, -9223372036854775808, 123456789012345678.901234567890, [[], {}]] ",
    "{\"k\":1,\"K\":2,\"l\":\"\\u006b\",\"\\u006c1\":0e0}"};

/* Returns whether it is JSON. */
static bool check(const char *text, size_t length) {
    json_t *ours = NULL;
    json_fault fault;
    json_error_t error;
    assert_ok(json_decode(&ours, &fault, text, length));
    json_t *theirs = json_loadb(text, length, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
    bool is_too_long_for_them = theirs == NULL && strstr(error.text, " integer") != NULL;
    if (!is_too_long_for_them && (ours != NULL || theirs != NULL) && !json_equal(ours, theirs)) {
        fail_msg("%.*s: %s", (int)length, text, ours == NULL ? fault.cause : error.text);
    }
    bool is_json = ours != NULL;
    assert_true(is_json == (fault.cause == NULL));
    json_decref(ours);
    json_decref(theirs);
    return is_json;
}

TEST(mutated_text_is_taken_and_refused_as_jansson_does) {
    static const char bytes[] = "{}[]\",:\\u0189dDeE+-. \n\t\x01\x80\xC3\xED\xF4tfnk";
    rng r = {.seed = 1};
    int valid = 0;
    for (int round = 0; round < 40000; round++) {
        const char *sample = samples[round % COUNT_OF(samples)];
        size_t length = strlen(sample);
        char *text = malloc(length); /* with no NUL to stop at */
        assert_true(text != NULL);
        memcpy(text, sample, length); /* NOLINT(bugprone-not-null-terminated-result) */
        assert_true(round >= COUNT_OF(samples) || check(text, length));
        for (int i = 0; i <= round % 3; i++) {
            text[rng_int(&r, 0, (int64_t)length - 1)] = bytes[rng_int(&r, 0, COUNT_OF(bytes) - 2)];
        }
        valid += check(text, round % 7 == 0 ? (size_t)rng_int(&r, 0, (int64_t)length) : length);
        free(text);
    }
    assert_in_range(valid, 1000, 39000);
}

TEST(a_fault_has_its_line_and_its_column_in_characters) {
    static const char text[] = "{\n  \"é\": [1,\n \"猫\" 2]}";
    json_t *parsed = NULL;
    assert_fails(json_parse(&parsed, JSON_OBJECT, text, strlen(text), "it"), TRGA_ERROR_INVALID,
                 "no comma or closing bracket, at line 3, column 6");
}

TEST(a_whole_number_past_64_bits_is_a_real_in_any_locale) {
    (void)setlocale(LC_NUMERIC, "de_DE.UTF-8");
    json_t *list = NULL;
    assert_ok(json_decode_if_any(&list, "[18446744073709551616, 0.25]"));
    assert_true(json_real_value(json_array_get(list, 0)) == 0x1p64);
    assert_true(json_real_value(json_array_get(list, 1)) == 0.25);
    json_decref(list);
    (void)setlocale(LC_NUMERIC, "C");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mutated_text_is_taken_and_refused_as_jansson_does),
        cmocka_unit_test(a_fault_has_its_line_and_its_column_in_characters),
        cmocka_unit_test(a_whole_number_past_64_bits_is_a_real_in_any_locale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
