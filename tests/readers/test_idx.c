#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "data/dataset.h"
#include "readers/idx_files.h"
#include "support/random.h"

static trga_status try_open(const char *source) {
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    trga_status status = trga_dataset_open(&training, &validation, source, NULL);
    assert_int_equal(training != NULL, status == TRGA_OK);
    trga_dataset_free(training);
    trga_dataset_free(validation);
    return status;
}

static void assert_image(const trga_dataset *data, int64_t index, float first, float second) {
    float image[2];
    assert_ok(data->read(data, (void *[]){image, NULL}, index, &(sample_context){0}));
    assert_true(image[0] == first && image[1] == second);
}

/* Checks, and frees, a dataset of IMAGES and LABELS. */
static void assert_usual(trga_dataset *data) {
    assert_int_equal(trga_dataset_size(data), 3);
    assert_int_equal(trga_dataset_class_count(data), 10);
    assert_string_equal(shape_text(&trga_dataset_field(data, 0)->shape).chars, "[1, 1, 2]");
    assert_memory_equal(trga_dataset_field(data, 1)->data, ((int64_t[]){1, 0, 9}), 24);
    assert_image(data, 0, 0, 1);
    assert_image(data, 1, 0.2F, 0.4F);
    assert_contains(trga_dataset_preprocessing(data), "\"divide_by\":255");
    trga_dataset_free(data);
}

TEST(folders_open_as_people_lay_them_out) {
    static const char *const layouts[][4] = {
        {"a", "a/train-%s-idx%d-ubyte", "a/t10k-%s-idx%d-ubyte"},
        {"b/", "b/train-%s.idx%d-ubyte", "b/test-%s.idx%d-ubyte.gz"},
        {"c", "c/emnist-digits-train-%s-idx%d-ubyte", "c/emnist-digits-test-%s-idx%d-ubyte"},
        {"d", "d/FashionMNIST/raw/train-%s-idx%d-ubyte", "d/FashionMNIST/raw/t10k-%s-idx%d-ubyte"},
        {"e", "e/raw/Train_%s.idx%d", "e/raw/Test_%s.idx%d"},
    };
    scratch_write_text("a/._train-images-idx3-ubyte", "a resource fork");
    scratch_write_text("a/train-images-idx3-ubyte.gz", "the plain file comes first");
    scratch_write_text("a/other-images-idx3-ubyte.gz.part", "a partial download");
    assert_ok(folder_make("b/train-images-idx3-ubyte"));
    for (int i = 0; i < COUNT_OF(layouts); i++) {
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        WRITE(path_format(layouts[i][1], "images", 3).chars, IMAGES);
        WRITE(path_format(layouts[i][2], "images", 3).chars, IMAGES);
        GZIP(path_format(layouts[i][1], "labels", 1).chars, LABELS);
        GZIP(path_format(layouts[i][2], "labels", 1).chars, LABELS);
        trga_dataset *training = NULL;
        trga_dataset *validation = NULL;
        assert_ok(trga_dataset_open(&training, &validation, layouts[i][0], NULL));
        assert_string_equal(dataset_name(validation),
                            path_format(layouts[i][2], "images", 3).chars);
        assert_usual(training);
        assert_usual(validation);
    }
}

TEST(an_images_file_finds_its_labels_and_may_be_several_gzip_members) {
    append_gzipped("my-images.gz", IMAGES, 7);
    append_gzipped("my-images.gz", &IMAGES[7], sizeof IMAGES - 8);
    assert_fails(try_open("my-images.gz"), TRGA_ERROR_INVALID, "as my-labels-idx1-ubyte");
    WRITE("my-labels-idx1-ubyte", LABELS);
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    assert_ok(trga_dataset_open(&training, &validation, "my-images.gz", NULL));
    assert_null(validation);
    assert_usual(training);
}

TEST(unclear_sources_say_what_is_expected) {
    assert_fails(try_open("mnist"), TRGA_ERROR_INVALID, "fashion-mnist");
    assert_fails(try_open("."), TRGA_ERROR_INVALID, "holds no dataset");
    WRITE("a-train-images", IMAGES);
    WRITE("a-train-labels", LABELS);
    WRITE("a-test-labels", LABELS);
    assert_fails(try_open("a-train-labels"), TRGA_ERROR_INVALID, "not named as an IDX file of im");
    assert_fails(try_open("."), TRGA_ERROR_INVALID, "a-test-labels has no images");
    WRITE("a-test-images", "\0\0\x08\2\0\0\0\3\0\0\0\1xyz");
    assert_fails(try_open("."), TRGA_ERROR_INVALID, "U8 [1, 2], but ./a-test-images of U8 [1]");
    WRITE("b-train-images", IMAGES);
    assert_fails(try_open("."), TRGA_ERROR_INVALID, "more than one dataset");
}

typedef struct sample {
    const char *bytes;
    size_t size;
    const char *message;
} sample;

/* clang-format off */
#define SAMPLE(bytes, message) {bytes, sizeof(bytes) - 1, message}
/* clang-format on */

#define ONE_BY_TWO "\2\0\0\0\1\0\0\0\2"

TEST(other_element_types_are_big_endian_and_not_scaled) {
    static const sample images[] = {
        SAMPLE("\0\0\x09" ONE_BY_TWO "\1\xFE", ""),
        SAMPLE("\0\0\x0B" ONE_BY_TWO "\0\1\xFF\xFE", ""),
        SAMPLE("\0\0\x0C" ONE_BY_TWO "\0\0\0\1\xFF\xFF\xFF\xFE", ""),
        SAMPLE("\0\0\x0D" ONE_BY_TWO "\x3F\x80\0\0\xC0\0\0\0", ""),
        SAMPLE("\0\0\x0E" ONE_BY_TWO "\x3F\xF0\0\0\0\0\0\0\xC0\0\0\0\0\0\0\0", ""),
    };
    WRITE("labels", "\0\0\x0C\1\0\0\0\1\0\0\0\7");
    for (int i = 0; i < COUNT_OF(images); i++) {
        trga_dataset *data = NULL;
        scratch_write("images", images[i].bytes, images[i].size);
        assert_ok(trga_dataset_open(&data, NULL, ".", NULL));
        assert_string_equal(shape_text(&trga_dataset_field(data, 0)->shape).chars, "[2]");
        assert_int_equal(*(const int64_t *)trga_dataset_field(data, 1)->data, 7);
        assert_image(data, 0, 1, -2);
        trga_dataset_free(data);
    }
}

static void assert_each_refused(const char *path, const sample *samples, int count) {
    for (int i = 0; i < count; i++) {
        scratch_write(path, samples[i].bytes, samples[i].size);
        assert_fails(try_open("."), TRGA_ERROR_INVALID, samples[i].message);
        assert_int_equal(unlink(path), 0);
        append_gzipped(path, samples[i].bytes, samples[i].size);
        assert_fails(try_open("."), TRGA_ERROR_INVALID, samples[i].message);
        assert_message(path);
    }
}

TEST(bad_images_are_refused_plain_or_gzipped) {
    static const sample images[] = {
        SAMPLE(IMAGES "x", "too long"),
        SAMPLE("<html>", "not an IDX file"),
        SAMPLE(LABELS, "a file of labels?"),
        SAMPLE("\0\0\x08\x09", "9 dimensions"),
        SAMPLE("\0\0\x08\2\0\0\0\0\0\0\0\2", "empty"),
        SAMPLE("\0\0\x08\2\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF", "impossible shape"),
        SAMPLE("\0\0\x08\2\x7F\xFF\xFF\xFF\0\0\xFF\xFF", "truncated"),
        SAMPLE("\0\0\x08" ONE_BY_TWO "xy", "has 1 images, but ./labels has 3 labels"),
        SAMPLE("\0\0\x0D\2\0\0\0\3\0\0\0\1\0\0\0\0\0\0\0\0\x7F\x80\0\0", "sample 2 holds inf"),
    };
    WRITE("labels", LABELS);
    assert_each_refused("images", images, COUNT_OF(images));
}

TEST(bad_labels_are_refused_with_their_sample) {
    static const sample labels[] = {
        SAMPLE("\0\0\x08\1\0\0\0\3\1\x0A\2",
               "sample 1 has label 10, but the 10 classes are 0 to 9"),
        SAMPLE("\0\0\x09\1\0\0\0\3\1\2\xFF", "sample 2 has label -1"),
        SAMPLE("\0\0\x0D\1\0\0\0\3\x3F\0\0\0\0\0\0\0\0\0\0\0", "sample 0 has label 0.5"),
        SAMPLE(IMAGES, "a file of images?"),
    };
    WRITE("images", IMAGES);
    assert_each_refused("labels", labels, COUNT_OF(labels));
}

TEST(every_truncation_is_called_one) {
    WRITE("labels", LABELS);
    WRITE("plain", IMAGES);
    GZIP("gzipped", IMAGES);
    for (int gzipped = 0; gzipped < 2; gzipped++) {
        size_t size = 0;
        const char *bytes = scratch_read(gzipped ? "gzipped" : "plain", &size);
        while (size-- > 0) {
            scratch_write("images", bytes, size);
            assert_fails(try_open("."), TRGA_ERROR_INVALID, "images: it is truncated");
        }
    }
}

/* A plain file has no checksum, so damage to its pixels cannot show. */
TEST(a_corrupted_file_is_refused_or_still_fits_its_labels) {
    rng r = {.seed = 2};
    size_t sizes[2];
    WRITE("labels", LABELS);
    WRITE("plain", IMAGES);
    GZIP("gzipped", IMAGES);
    const char *valid[] = {scratch_read("plain", &sizes[0]), scratch_read("gzipped", &sizes[1])};
    for (int round = 0; round < 1000; round++) {
        int gzipped = round % 2;
        uint8_t bytes[100] = {0};
        size_t size = sizes[gzipped] + rng_one_in(&r, 10);
        memcpy(bytes, valid[gzipped], sizes[gzipped]);
        do {
            bytes[rng_int(&r, 0, (int64_t)size - 1)] ^= (uint8_t)(1 << rng_int(&r, 0, 7));
        } while (rng_one_in(&r, 3));
        scratch_write("images", bytes, size);
        trga_dataset *data = NULL;
        trga_status status = trga_dataset_open(&data, NULL, ".", NULL);
        if (status != TRGA_OK) {
            assert_fails(status, TRGA_ERROR_INVALID, "./images");
        } else if (gzipped) {
            assert_usual(data);
        } else {
            assert_int_equal(trga_dataset_size(data) * shape_elements(&data->fields[0].shape), 6);
            trga_dataset_free(data);
        }
    }
}

static trga_status open_with_classes(trga_dataset **data, const char *text) {
    scratch_write_text("names.txt", text);
    return trga_dataset_open(data, NULL, ".",
                             TRGA_OPTIONS(trga_dataset_options, .classes_path = "names.txt"));
}

TEST(classes_come_from_a_file_or_a_count) {
    trga_dataset *data = NULL;
    WRITE("images", IMAGES);
    WRITE("labels", "\0\0\x08\1\0\0\0\3\1\0\2");
    assert_ok(open_with_classes(&data, "\r\n caf\xE9\t\r\nAnkle boot\xA0\r\n007\r\n \r\n\r\n"));
    assert_int_equal(trga_dataset_class_count(data), 3);
    assert_string_equal(trga_dataset_class_name(data, 0), "café");
    assert_string_equal(trga_dataset_class_name(data, 1), "Ankle boot");
    assert_string_equal(trga_dataset_class_name(data, 2), "007");
    assert_null(trga_dataset_class_name(data, 3));
    trga_dataset_free(data);

    assert_fails(open_with_classes(&data, "a\nb"), TRGA_ERROR_INVALID, "every class in names.txt");
    assert_fails(open_with_classes(&data, "a\n\nb\nc"), TRGA_ERROR_INVALID, "line 2 is blank");
    assert_fails(open_with_classes(&data, "a,b,c"), TRGA_ERROR_INVALID, "a line of its own");

    WRITE("labels", "\0\0\x08\1\0\0\0\3\1\0\x2E");
    assert_ok(
        trga_dataset_open(&data, NULL, ".", TRGA_OPTIONS(trga_dataset_options, .class_count = 47)));
    assert_int_equal(trga_dataset_class_count(data), 47);
    trga_dataset_free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(folders_open_as_people_lay_them_out),
        SCRATCH_TEST(an_images_file_finds_its_labels_and_may_be_several_gzip_members),
        SCRATCH_TEST(unclear_sources_say_what_is_expected),
        SCRATCH_TEST(other_element_types_are_big_endian_and_not_scaled),
        SCRATCH_TEST(bad_images_are_refused_plain_or_gzipped),
        SCRATCH_TEST(bad_labels_are_refused_with_their_sample),
        SCRATCH_TEST(every_truncation_is_called_one),
        SCRATCH_TEST(a_corrupted_file_is_refused_or_still_fits_its_labels),
        SCRATCH_TEST(classes_come_from_a_file_or_a_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
