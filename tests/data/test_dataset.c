#include <math.h>
#include <string.h>

#include "data/dataset.h"
#include "support/testing.h"

enum { SIZE = 100 };
static int32_t ids[SIZE];
static int16_t labels[SIZE];

/* Classes of 70, 20 and 10 samples. */
static trga_dataset *labelled(void) {
    for (int i = 0; i < SIZE; i++) {
        ids[i] = i;
        labels[i] = (int16_t)((i >= 70) + (i >= 90));
    }
    const trga_field fields[] = {
        TRGA_FIELD(.name = "id", .dtype = TRGA_I32, .data = ids),
        TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I16, .data = labels)};
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_arrays(&data, fields, 2, SIZE));
    return data;
}

static int id_at(const trga_dataset *data, int64_t index) {
    const trga_dataset *source = dataset_locate(data, &index);
    return *(const int32_t *)field_sample(&source->fields[0], index);
}

TEST(bad_fields_are_refused_by_name) {
    trga_dataset *data = NULL;
    trga_field fields[] = {TRGA_FIELD(.name = "x", .dtype = TRGA_I32, .data = ids),
                           TRGA_FIELD(.name = "x", .dtype = TRGA_I32)};
    assert_fails(trga_dataset_from_arrays(&data, fields, 1, 0), TRGA_ERROR_INVALID, "0 samples");
    assert_fails(trga_dataset_from_arrays(&data, fields, 0, 1), TRGA_ERROR_INVALID, "0 fields");
    assert_fails(trga_dataset_from_arrays(&data, fields, 2, 1), TRGA_ERROR_INVALID, "same name");
    fields[1].name = "y";
    assert_fails(trga_dataset_from_arrays(&data, fields, 2, 1), TRGA_ERROR_INVALID,
                 "\"y\": its `data` is NULL");
    fields[1].shape = TRGA_SHAPE(TRGA_BATCH, 2);
    assert_fails(trga_dataset_from_arrays(&data, fields, 2, 1), TRGA_ERROR_INVALID, "\"y\": shape");
    fields[0].dtype = TRGA_SAME_DTYPE;
    assert_fails(trga_dataset_from_arrays(&data, fields, 1, 1), TRGA_ERROR_INVALID, "`dtype`");
    assert_null(data);
}

TEST(a_split_is_a_seeded_partition_with_each_class_in_proportion) {
    uint64_t fingerprints[3] = {0};
    for (int run = 0; run < 3; run++) {
        trga_dataset *whole = labelled();
        trga_dataset *parts[2];
        assert_ok(trga_dataset_split(&parts[0], &parts[1], whole, 0.2, run == 2));
        trga_dataset_free(whole);
        int seen[SIZE] = {0};
        int held_out[3] = {0};
        for (int p = 0; p < 2; p++) {
            for (int64_t i = 0; i < trga_dataset_size(parts[p]); i++) {
                int id = id_at(parts[p], i);
                seen[id]++;
                held_out[labels[id]] += p;
                fingerprints[run] = fingerprints[run] * 101 + (uint64_t)id;
            }
            trga_dataset_free(parts[p]);
        }
        for (int id = 0; id < SIZE; id++) {
            assert_int_equal(seen[id], 1);
        }
        assert_memory_equal(held_out, ((int[]){14, 4, 2}), sizeof held_out);
    }
    assert_true(fingerprints[0] == fingerprints[1] && fingerprints[0] != fingerprints[2]);
}

TEST(a_split_that_leaves_a_part_empty_is_refused) {
    trga_dataset *whole = labelled();
    trga_dataset *a = NULL;
    trga_dataset *b = NULL;
    assert_fails(trga_dataset_split(&a, &b, whole, NAN, 0), TRGA_ERROR_INVALID, "between 0 and 1");
    assert_fails(trga_dataset_split(&a, &b, whole, 0.001, 0), TRGA_ERROR_INVALID, "to validate");
    assert_fails(trga_dataset_split(&a, &b, whole, 0.999, 0), TRGA_ERROR_INVALID, "to train");
    trga_dataset_free(whole);
}

TEST(a_join_lays_like_datasets_end_to_end) {
    trga_dataset *first = labelled();
    trga_dataset *second = NULL;
    trga_dataset *joined = NULL;
    trga_field fields[] = {*trga_dataset_field(first, 0), *trga_dataset_field(first, 1)};
    fields[0].shape = TRGA_SHAPE(2);
    assert_ok(trga_dataset_from_arrays(&second, fields, 2, 5));
    assert_fails(trga_dataset_join(&joined, first, second), TRGA_ERROR_INVALID, "I32 [2]");
    trga_dataset_free(second);

    fields[0].shape = TRGA_SCALAR;
    fields[0].data = ids + 40;
    assert_ok(trga_dataset_from_arrays(&second, fields, 2, 5));
    assert_ok(trga_dataset_join(&joined, first, second));
    trga_dataset_free(first);
    trga_dataset_free(second);
    assert_int_equal(trga_dataset_size(joined), SIZE + 5);
    assert_int_equal(id_at(joined, SIZE - 1), SIZE - 1);
    assert_int_equal(id_at(joined, SIZE), 40);
    trga_dataset_free(joined);
}

TEST(a_bad_label_is_named_by_its_place_in_the_source) {
    trga_dataset *whole = labelled();
    trga_dataset *a = NULL;
    trga_dataset *b = NULL;
    trga_dataset *joined = NULL;
    assert_ok(trga_dataset_split(&a, &b, whole, 0.5, 0));
    assert_ok(trga_dataset_join(&joined, a, b));
    labels[3] = TRGA_IGNORE_LABEL;
    assert_ok(dataset_check_labels(joined, 1, 3));
    labels[57] = 3;
    assert_fails(dataset_check_labels(joined, 1, 3), TRGA_ERROR_INVALID, "sample 57 has label 3");
    assert_message("0 to 2");
    labels[57] = -1;
    assert_fails(dataset_check_labels(whole, 1, 3), TRGA_ERROR_INVALID, "label -1");
    trga_dataset_free(whole);
    trga_dataset_free(a);
    trga_dataset_free(b);
    trga_dataset_free(joined);
}

/* Of the part that is left after half of twelve numbers is held out. */
static uint64_t fingerprint_of(const int64_t *numbers, uint64_t seed) {
    const trga_field field = TRGA_FIELD(.name = "y", .dtype = TRGA_I64, .data = numbers);
    trga_dataset *sets[3] = {NULL};
    assert_ok(trga_dataset_from_arrays(&sets[0], &field, 1, 12));
    assert_ok(trga_dataset_split(&sets[1], &sets[2], sets[0], 0.5, seed));
    uint64_t hash = dataset_fingerprint(sets[1]);
    assert_int_not_equal(hash, dataset_fingerprint(sets[2]));
    for (int i = 0; i < 3; i++) {
        trga_dataset_free(sets[i]);
    }
    return hash;
}

TEST(a_fingerprint_follows_values_and_splits_but_not_addresses) {
    const int64_t numbers[12] = {1, 2, 3};
    int64_t copy[12] = {1, 2, 3};
    assert_int_equal(fingerprint_of(numbers, 0), fingerprint_of(copy, 0));
    assert_int_not_equal(fingerprint_of(numbers, 0), fingerprint_of(numbers, 1));
    copy[11] = 1;
    assert_int_not_equal(fingerprint_of(numbers, 0), fingerprint_of(copy, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_fields_are_refused_by_name),
        cmocka_unit_test(a_split_is_a_seeded_partition_with_each_class_in_proportion),
        cmocka_unit_test(a_split_that_leaves_a_part_empty_is_refused),
        cmocka_unit_test(a_join_lays_like_datasets_end_to_end),
        cmocka_unit_test(a_bad_label_is_named_by_its_place_in_the_source),
        cmocka_unit_test(a_fingerprint_follows_values_and_splits_but_not_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
