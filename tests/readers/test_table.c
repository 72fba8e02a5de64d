#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "data/readers/input_stream.h"
#include "readers/table_files.h"

#define OPTIONS(...) ((trga_dataset_options){__VA_ARGS__})

/* x has mean 2 and standard deviation 1. */
static const char pets[] =
    "x,coat,y\n1,red,dog\n3,black,cat\nNA,red,cat\n1,,dog\n3,red,cat\n9,red,\n";
static const char pets_json[] =
    "{\"kind\":\"table\",\"target\":\"y\",\"columns\":[{\"name\":\"coat\",\"categories\":["
    "\"black\","
    "\"red\"]},{\"name\":\"x\",\"mean\":2.0,\"std\":1.0,\"flag_missing\":true}]}";
static const char *const pet_names[] = {"cat", "dog"};

static trga_dataset *opened(const char *text, trga_dataset_options options) {
    trga_dataset *data = NULL;
    scratch_write_text("t.csv", text);
    assert_ok(open_table(&data, options));
    return data;
}

static void assert_refused(const char *text, trga_dataset_options options, const char *words) {
    trga_dataset *data = NULL;
    scratch_write_text("t.csv", text);
    assert_fails(open_table(&data, options), TRGA_ERROR_INVALID, words);
    assert_null(data);
}

static void assert_row(const trga_dataset *data, int64_t row, const float *expected, int count) {
    float features[4];
    assert_int_equal(data->fields[0].shape.dims[0], count);
    read_features(features, data, row);
    for (int i = 0; i < count; i++) {
        assert_close(features[i], expected[i], 1e-6);
    }
}

TEST(numbers_are_standardized_and_words_one_hot) {
    trga_dataset *data = opened(pets, OPTIONS(.target = "Y"));
    assert_int_equal(data->size, 5);
    assert_row(data, 0, (float[]){0, 1, -1, 0}, 4);
    assert_row(data, 1, (float[]){1, 0, 1, 0}, 4);
    assert_row(data, 2, (float[]){0, 1, 0, 1}, 4);
    assert_row(data, 3, (float[]){0, 0, -1, 0}, 4);
    assert_true(label_of(data, 0) == 1 && label_of(data, 1) == 0 && data->class_count == 2);
    assert_string_equal(data->class_names[0], "cat");
    assert_string_equal(data->preprocessing, pets_json);
    assert_contains(scratch_log(), "rows without a target are left out (1): line 7");
    trga_dataset_free(data);
}

TEST(the_task_is_inferred_and_can_be_overridden) {
    const char *text = "x,y\n1,10\n2,2.0\n3,10.0\n4,2\n";
    trga_dataset *data = opened(text, OPTIONS(.target = "y"));
    assert_int_equal(data->class_count, 2);
    assert_string_equal(data->class_names[0], "2");
    assert_true(label_of(data, 0) == 1 && label_of(data, 2) == 1 && label_of(data, 3) == 0);
    trga_dataset_free(data);

    data = opened(text, OPTIONS(.target = "y", .task = TRGA_TASK_REGRESSION));
    assert_true(data->class_count == 0 && data->fields[1].shape.dims[0] == 1);
    assert_memory_equal(data->fields[1].data, ((float[]){1, -1, 1, -1}), 4 * sizeof(float));
    assert_contains(data->preprocessing, "\"target_mean\":6.0,\"target_std\":4.0");
    trga_dataset_free(data);

    text = "x;y\n1;0,5\n2;1,50\n3;0,5\n";
    data = opened(text, OPTIONS(.target = "y"));
    assert_int_equal(data->fields[1].dtype, TRGA_F32);
    trga_dataset_free(data);
    data = opened(text, OPTIONS(.target = "y", .task = TRGA_TASK_CLASSIFICATION));
    assert_string_equal(data->class_names[1], "1.5");
    assert_contains(scratch_log(), "just one row may be mistyped (1): \"1.5\"");
    trga_dataset_free(data);
}

TEST(given_classes_set_the_order_and_numbers_may_stand_for_them) {
    const char *const names[] = {"dog", "cat", "fox"};
    trga_dataset *data =
        opened("x,y\n1,Cat\n2,2\n", OPTIONS(.target = "y", .class_names = names, .class_count = 3));
    assert_true(label_of(data, 0) == 1 && label_of(data, 1) == 2 && data->class_count == 3);
    trga_dataset_free(data);
    assert_refused("x,y\n1,0\n2,1\n",
                   OPTIONS(.target = "y", .class_count = 2, .task = TRGA_TASK_REGRESSION),
                   "a regression has no classes");
}

TEST(a_models_preprocessing_reads_another_layout) {
    trga_dataset_options options = {
        .preprocessing = pets_json, .class_names = pet_names, .class_count = 2};
    trga_dataset *data = opened("Y;extra; COAT ;X\ndog;q;Black;4,5\ncat;r;blue;-\n", options);
    assert_row(data, 0, (float[]){1, 0, 2.5F, 0}, 4);
    assert_row(data, 1, (float[]){0, 0, 0, 1}, 4);
    assert_int_equal(label_of(data, 0), 1);
    assert_contains(scratch_log(), "line 3: the model has not seen \"blue\" in column \"coat\"");
    trga_dataset_free(data);

    assert_refused("x,y\n1,cat\n", options, "no column \"coat\"");
    assert_refused("x,coat,y\n1,red,fox\n", options,
                   "line 2: \"fox\" in column \"y\" is not one of");
    options.task = TRGA_TASK_REGRESSION;
    assert_refused(pets, options, "the model is for classification");
    assert_refused(pets, OPTIONS(.preprocessing = "{\"kind\":\"image\"}"),
                   "not trained on a table");
    assert_refused(pets, OPTIONS(.preprocessing = "{\"kind\":\"table\"}"), "needs a \"target\"");
}

TEST(a_gap_that_training_never_met_gets_a_warning) {
    trga_dataset *model = opened("x,y\n1,0.5\n3,1.5\n", OPTIONS(.target = "y"));
    trga_dataset *data = opened("x,y\n,1\n", OPTIONS(.preprocessing = model->preprocessing));
    assert_row(data, 0, (float[]){0}, 1);
    assert_contains(scratch_log(), "line 2: column \"x\" has no value");
    trga_dataset_free(data);
    trga_dataset_free(model);
}

TEST(what_cannot_be_learned_from_is_refused_with_its_cause) {
    static const char *const cases[][3] = {
        {"a,price\n1,2\n", NULL, "--target, one of \"a\", \"price\""},
        {"a,price\n1,2\n", "prise", "did you mean \"price\"?"},
        {"a,price\n1,2\n", "weight", "on line 1, has \"a\", \"price\""},
        {"x,y\n", "y", "no rows"},
        {"x,y\n1,a\n2,a\n", "y", "is \"a\" in every row"},
        {"x,y\n1,a\n1,b\n", "y", "no column to predict \"y\" from"},
        {"x,x,y\n1,2,a\n", "y", "more than one column named \"x\""},
        {"x,y\n1,a\n2\n", "y", "line 3: it has 1 field, but the header on line 1 has 2"},
        {"x,y\n1,a\noops,b\n3,b\n", "y", "line 3: \"oops\" in column \"x\" is not a number"},
        {"x,y\n1,1.5\n2,inf\n3,2.5\n", "y", "line 3: \"inf\" in column \"y\" is not a number"},
        {"x;y\n1.234;a\n5;b\n", "y", "line 2: \"1.234\" in column \"x\" may have decimals"},
        {"x\ty\n1,234\ta\n5\tb\n", "y", "line 2: \"1,234\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], OPTIONS(.target = cases[i][1]), cases[i][2]);
    }
}

TEST(other_numbers_settle_an_ambiguous_one) {
    static const char *const cases[][2] = {
        {"x;y\n1.234;a\n0,0;b\n", "\"mean\":617.0"},
        {"x;y\n1.234;a\n0.0;b\n", "\"mean\":0.617"},
        {"x\tz\ty\n1,234\t0,5\ta\n0\t1\tb\n", "\"mean\":0.617"},
        {"x,y\n\"1,234\",a\n0,b\n", "\"mean\":617.0"},
        {"x;y\n1,234;a\n0;b\n", "\"mean\":0.617"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        trga_dataset *data = opened(cases[i][0], OPTIONS(.target = "y"));
        assert_contains(data->preprocessing, cases[i][1]);
        trga_dataset_free(data);
    }
}

TEST(skipping_bad_rows_is_the_same_as_removing_them) {
    trga_dataset *clean = opened("x,c,y\n1,p,a\n2,q,b\n4,p,a\n", OPTIONS(.target = "y"));
    trga_dataset *other = opened("x,c,y\n1,p,a\n2,q,b\n4,q,a\n", OPTIONS(.target = "y"));
    trga_dataset *data = opened("x,c,y\n1,p,a\n7,r\n2,q,b\noops,s,c\n\"8,p,a\n4,p,a\n",
                                OPTIONS(.target = "y", .skip_bad = true));
    assert_string_equal(data->preprocessing, clean->preprocessing);
    assert_true(data->identity == clean->identity && data->identity != other->identity);
    assert_int_equal(data->class_count, 2);
    assert_contains(scratch_log(), "left out (3): line 3, line 5, line 6");
    trga_dataset_free(data);
    trga_dataset_free(other);
    trga_dataset_free(clean);
}

TEST(identifiers_are_dropped_and_categories_capped) {
    static char text[20000] = ",PersonId,name,same,town,doors,y\n";
    for (int i = 0; i < 350; i++) {
        text_append(text, sizeof text, "%d,%d,n%d,7,t%d,%s,%c\n", i, i + 1, i,
                    i < 150 ? i : 149 - i % 100, i % 4 == 0 ? "5more" : "2", 'a' + i % 2);
    }
    trga_dataset *data = opened(text, OPTIONS(.target = "y"));
    assert_int_equal(data->fields[0].shape.dims[0], 100 + 2);
    assert_contains(data->preprocessing, "\"t50\"");
    assert_null(strstr(data->preprocessing, "\"t49\""));
    assert_contains(scratch_log(), "free text are not used (2): \"name\", \"PersonId\"");
    assert_contains(scratch_log(), "never vary are not used (1): \"same\"");
    assert_contains(scratch_log(), "without a name are not used (1): column 1");
    assert_contains(scratch_log(), "\"town\" has 150 categories");
    assert_contains(scratch_log(), "\"doors\" is read as text");
    trga_dataset_free(data);
    assert_refused(text, OPTIONS(.target = "name"), "too many for classes");
}

TEST(a_stream_gives_rows_without_a_target_and_without_allocating) {
    scratch_write_text("t.csv", "note,Coat,x\n\"a\nb\",red,3\nc,red,oops\nd,black,\n");
    input_source source = {"t.csv", pets_json, TRGA_SHAPE(4), .skip_bad = true};
    input_stream *stream = NULL;
    assert_ok(table_stream_open(&stream, &source));
    assert_true(stream->column_count == 3 && strcmp(stream->columns[1], "Coat") == 0);
    uint64_t allocations = memory_allocation_count();
    float sample[4];
    bool ended = true;
    assert_ok(stream->next(stream, sample, &ended));
    assert_memory_equal(sample, ((float[]){0, 1, 1, 0}), sizeof sample);
    assert_string_equal(stream->cells[0], "a\nb");
    assert_ok(stream->next(stream, sample, &ended));
    assert_memory_equal(sample, ((float[]){1, 0, 0, 1}), sizeof sample);
    assert_string_equal(stream->name, "t.csv:5");
    assert_false(ended);
    assert_ok(stream->next(stream, sample, &ended));
    assert_true(ended && memory_allocation_count() == allocations);
    assert_contains(scratch_log(), "left out (1): line 4");
    stream->close(stream);

    source.sample_shape = TRGA_SHAPE(3);
    assert_fails(table_stream_open(&stream, &source), TRGA_ERROR_INVALID, "makes 4 features");
}

TEST(tables_are_recognized_by_name) {
    assert_true(table_recognizes("a.csv") && table_recognizes("b/A.TSV.gz"));
    assert_false(table_recognizes("a.gz") || table_recognizes("csv") || table_recognizes("a.npy"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(numbers_are_standardized_and_words_one_hot),
        SCRATCH_TEST(the_task_is_inferred_and_can_be_overridden),
        SCRATCH_TEST(given_classes_set_the_order_and_numbers_may_stand_for_them),
        SCRATCH_TEST(a_models_preprocessing_reads_another_layout),
        SCRATCH_TEST(a_gap_that_training_never_met_gets_a_warning),
        SCRATCH_TEST(what_cannot_be_learned_from_is_refused_with_its_cause),
        SCRATCH_TEST(other_numbers_settle_an_ambiguous_one),
        SCRATCH_TEST(skipping_bad_rows_is_the_same_as_removing_them),
        SCRATCH_TEST(identifiers_are_dropped_and_categories_capped),
        SCRATCH_TEST(a_stream_gives_rows_without_a_target_and_without_allocating),
        SCRATCH_TEST(tables_are_recognized_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
