/* Device names and lists, and the default device. */
#include <string.h>

#include "base/numbers.h"
#include "runtime/devices.h"
#include "support/random.h"
#include "support/testing.h"

TEST(lists_name_their_devices_in_order) {
    static const char *const cases[][2] = {
        {"cpu", "cpu:0 "},
        {"auto", "cpu:0 "},
        {"cpu:255", "cpu:255 "},
        {"3", "cpu:0 cpu:1 cpu:2 "},
        {"cpu:2-4", "cpu:2 cpu:3 cpu:4 "},
        {"cpu:2,0", "cpu:2 cpu:0 "},
        {"cpu:7,1-2,4-4", "cpu:7 cpu:1 cpu:2 cpu:4 "},
        {"cpu:0, cpu:3", "cpu:0 cpu:3 "},
        {"reference:0-1", "reference:0 reference:1 "},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        device_list list;
        assert_ok(device_list_parse(&list, cases[i][0]));
        char names[100] = "";
        for (int d = 0; d < list.count; d++) {
            text_append(names, sizeof names, "%s ", list.items[d]->name);
        }
        assert_string_equal(names, cases[i][1]);
    }
}

TEST(a_malformed_list_gets_the_valid_forms) {
    static const char *const lists[] = {"",       "gpu",     "CPU",   "cpu:",   "cpu0",
                                        "cpu:-1", "cpu:0-",  "cpu:x", "cpu:0,", "0,1",
                                        "-2",     "cpu:1.5", "2x",    "auto:0", "cpu:0-1-2"};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        int count = 1;
        assert_fails(trga_device_count(&count, lists[i]), TRGA_ERROR_INVALID, lists[i]);
        assert_message("a kind (cuda, cpu, reference), a device (cpu:1), a range (cpu:0-3)");
        assert_int_equal(count, 0);
    }
}

TEST(an_impossible_list_gets_its_reason) {
    int count = 0;
    assert_fails(trga_device_count(&count, "0"), TRGA_ERROR_INVALID, "1 or more");
    assert_fails(trga_device_count(&count, "257"), TRGA_ERROR_INVALID, "at most 256");
    assert_fails(trga_device_count(&count, "cpu:256"), TRGA_ERROR_INVALID, "at most 256");
    assert_fails(trga_device_count(&count, "cpu:0-18446744073709551617"), TRGA_ERROR_INVALID,
                 "at most 256");
    assert_fails(trga_device_count(&count, "cpu:3-1"), TRGA_ERROR_INVALID, "write 1-3");
    assert_fails(trga_device_count(&count, "cpu:0-255,9"), TRGA_ERROR_INVALID,
                 "cpu:9 is listed twice");
    assert_fails(trga_device_count(&count, "cpu:0-255,reference"), TRGA_ERROR_INVALID,
                 "at most 256");
    assert_fails(trga_device_count(&count, "cpu:0-254,reference"), TRGA_ERROR_DEVICE,
                 "cpu:0 and reference:0");
    assert_fails(trga_device_count(&count, "cuda:0,1"), TRGA_ERROR_DEVICE, "device \"cuda:0,1\"");
    assert_ok(trga_device_count(&count, "256"));
    assert_int_equal(count, 256);
}

TEST(any_text_gives_distinct_devices_or_an_error_that_quotes_it) {
    static const char *const pieces[] = {"cpu:", "cpu", "reference:", ",", ",", "-", ":",
                                         " ",    "0",   "1",          "2", "9", "25"};
    rng r = {1, 0};
    int accepted = 0;
    for (int trial = 0; trial < 20000; trial++) {
        char text[100] = "";
        for (int64_t i = rng_int(&r, 1, 7); i > 0; i--) {
            text_append(text, sizeof text, "%s", pieces[rng_int(&r, 0, COUNT_OF(pieces) - 1)]);
        }
        device_list list;
        if (device_list_parse(&list, text) != TRGA_OK) {
            assert_message(text);
            continue;
        }
        accepted++;
        bool seen[TRGA_MAX_DEVICES] = {false};
        assert_in_range(list.count, 1, TRGA_MAX_DEVICES);
        for (int i = 0; i < list.count; i++) {
            assert_false(seen[list.items[i]->index]);
            seen[list.items[i]->index] = true;
        }
    }
    assert_true(accepted > 500);
}

TEST(one_device_is_not_a_list_or_a_count) {
    const device *plain = NULL;
    const device *numbered = NULL;
    assert_ok(device_find(&plain, "cpu"));
    assert_ok(device_find(&numbered, "cpu:0"));
    assert_ptr_equal(plain, numbered);
    assert_fails(device_find(&plain, "cpu:2-3"), TRGA_ERROR_INVALID, "name one, as in cpu:2");
    assert_fails(device_find(&plain, "1"), TRGA_ERROR_INVALID, "a number alone is a count");
}

TEST(null_stands_for_the_default_device) {
    assert_string_equal(trga_default_device(), "cpu:0");
    assert_ok(trga_set_default_device("reference:3"));
    assert_fails(trga_set_default_device("cpu:0-1"), TRGA_ERROR_INVALID, "is a list");
    trga_device_info info = TRGA_INIT(trga_device_info);
    assert_ok(trga_device_describe(&info, NULL, 0));
    assert_string_equal(info.name, "reference:3");
    assert_ok(trga_set_default_device("cpu"));
}

TEST(every_kind_describes_itself) {
    int kinds = 0;
    for (const char *kind; (kind = trga_device_kind(kinds)) != NULL; kinds++) {
        trga_device_info info = TRGA_INIT(trga_device_info);
        assert_ok(trga_device_describe(&info, kind, 0));
        assert_contains(info.name, kind);
        assert_contains(info.features, info.kernels);
        assert_true(strlen(info.description) > 0 && info.cores > 0);
        assert_in_range(info.free_memory, 1, info.total_memory);
        assert_fails(trga_device_describe(&info, kind, 1), TRGA_ERROR_INVALID, "no index 1");
    }
    assert_int_equal(kinds, 2);
    assert_null(trga_device_kind(-1));
    assert_string_equal(trga_transport(0), "threads");
    assert_null(trga_transport(1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_name_their_devices_in_order),
        cmocka_unit_test(a_malformed_list_gets_the_valid_forms),
        cmocka_unit_test(an_impossible_list_gets_its_reason),
        cmocka_unit_test(any_text_gives_distinct_devices_or_an_error_that_quotes_it),
        cmocka_unit_test(one_device_is_not_a_list_or_a_count),
        cmocka_unit_test(null_stands_for_the_default_device),
        cmocka_unit_test(every_kind_describes_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
