/* NumPy's files and CIFAR's batches. */
#include "idx_files.h"
#include "image_files.h"
#include "samples.h"

static void write_npy(const char *path, const char *type, const char *order, const char *shape,
                      const void *elements, size_t size) {
    char file[256] = "\x93NUMPY\1\0\x76";
    int length = snprintf(file + 10, 118, "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }",
                          type, order, shape);
    memset(file + 10 + length, ' ', 118 - (size_t)length);
    memcpy(file + 128, elements, size);
    scratch_write(path, file, 128 + size);
}

#define NPY(path, type, shape, literal)                                                            \
    write_npy(path, type, "False", shape, literal, sizeof(literal) - 1)

TEST(arrays_pair_by_name_in_a_folder_a_file_or_an_archive) {
    write_npy("d/X_train.npy", "<f4", "False", "2, 2", (float[]){1, 2, 3, 4}, 16);
    write_npy("d/X_test.npy", "<f4", "False", "1, 2", (float[]){5, 6}, 8);
    NPY("d/y_train.npy", "|u1", "2,", "\1\0");
    NPY("d/y_test.npy", "|u1", "1, 1", "\4");
    NPY("d/label_names.npy", "<U1", "1,", "a\0\0\0");
    WRITE_ARCHIVE("d.npz", "val_labels.npy", "d/y_test.npy", "train_images.npy", "d/X_train.npy",
                  "val_images.npy", "d/X_test.npy", "train_labels.npy", "d/y_train.npy");
    for (int i = 0; i < 2; i++) {
        trga_dataset *training = NULL;
        trga_dataset *validation = NULL;
        float samples[4];
        assert_ok(trga_dataset_open(&training, &validation, i == 0 ? "d" : "d.npz", NULL));
        assert_labels(training, "10");
        assert_labels(validation, "4");
        assert_int_equal(trga_dataset_class_count(training), 5);
        assert_ok(load_epoch(samples, training, (loader_options){0}));
        assert_memory_equal(samples, ((float[]){1, 2, 3, 4}), sizeof samples);
        trga_dataset_free(training);
        trga_dataset_free(validation);
    }
    trga_dataset *data = open_data("d/X_test.npy", NULL);
    assert_labels(data, "4");
    trga_dataset_free(data);
    assert_fails(try_data("d", OPTIONS(.image_size = 4)), TRGA_ERROR_INVALID, "cannot be resized");
    assert_fails(try_data("d", OPTIONS(.skip_bad = true)), TRGA_ERROR_INVALID,
                 "--skip-bad has no use");
}

TEST(column_major_and_big_endian_arrays_are_put_in_order) {
    write_npy("x.npy", ">i2", "True", "2, 3", "\0\1\0\4\0\2\0\5\0\3\1\0", 12);
    write_npy("y.npy", "<f8", "False", "2,", (double[]){0.5, 2}, 16);
    trga_dataset *data = open_data(".", NULL);
    float samples[6];
    assert_ok(load_epoch(samples, data, (loader_options){0}));
    assert_memory_equal(samples, ((float[]){1, 2, 3, 4, 5, 256}), sizeof samples);
    assert_int_equal(trga_dataset_class_count(data), 0); /* fractions make it a regression */
    assert_memory_equal(data->fields[1].data, ((float[]){0.5F, 2}), sizeof(float[2]));
    trga_dataset_free(data);
}

TEST(rgb_bytes_are_images_with_channels_first_or_last) {
    NPY("y.npy", "|u1", "1,", "\0");
    for (int last = 0; last < 2; last++) {
        write_npy("x.npy", "|u1", "False", last ? "1, 2, 2, 3" : "1, 3, 2, 2",
                  last ? "aeibfjcgkdhl" : "abcdefghijkl", 12);
        trga_dataset *data = open_data(".", NULL);
        float sample[12];
        assert_shape(data, "[3, 2, 2]");
        assert_ok(load_epoch(sample, data, (loader_options){0}));
        assert_close(sample[1], ('b' / 255.0 - 0.485) / 0.229, 1e-6);
        assert_close(sample[10], ('k' / 255.0 - 0.406) / 0.225, 1e-5);
        trga_dataset_free(data);
    }
}

TEST(gray_arrays_become_what_a_model_of_images_takes) {
    WRITE("images", IMAGES);
    WRITE("labels", LABELS);
    float samples[3][3];
    trga_dataset *data = open_data(".", OPTIONS(.preprocessing = PLAIN_RGB(1, 1)));
    assert_ok(load_epoch(&samples[0][0], data, (loader_options){0}));
    assert_close(samples[1][2], 0x33 / 255.0, 1e-7);
    trga_dataset_free(data);
    data = open_data(".", OPTIONS(.image_size = 4));
    assert_shape(data, "[1, 4, 4]");
    assert_contains(trga_dataset_preprocessing(data), "\"mean\":[0.0],\"std\":[1.0]");
    trga_dataset_free(data);
}

TEST(bad_arrays_are_refused_with_their_file) {
    NPY("y.npy", "|u1", "1,", "\0");
    static const char *const cases[][3] = {{"|O", "1, 4", "x.npy: its elements are not"},
                                           {"|u1", "1, 5", "133 bytes, but it holds 132"},
                                           {"|u1", "1, -4", "no valid shape"},
                                           {"|u1", "99999999999, 99999999999", "no valid shape"},
                                           {"|u1", "0, 4", "the shape [0, 4]"},
                                           {"|u1", "2, 2", "has 1 labels"},
                                           {"<f4", "1, 1", "not a finite F32"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        NPY("x.npy", cases[i][0], cases[i][1], "\0\0\x80\x7F");
        assert_fails(try_data(".", NULL), TRGA_ERROR_INVALID, cases[i][2]);
    }
    WRITE("x.npy", "\x93NUMPY\2\0\0\0\0\x7F");
    assert_fails(try_data(".", NULL), TRGA_ERROR_INVALID, "past the limit of 10000");
    WRITE_ARCHIVE("a.npz", "arr_0.npy", "y.npy");
    assert_fails(try_data("a.npz", NULL), TRGA_ERROR_INVALID, "a.npz: arr_0.npy has no targets");
    WRITE_ARCHIVE("a.npz", "weights.npy", "y.npy");
    assert_fails(try_data("a.npz", NULL), TRGA_ERROR_INVALID, "none of its arrays");
}

TEST(a_stream_gives_an_array_s_samples_in_order) {
    NPY("a.npy", "|u1", "3, 2", "\0\xFF\x33\x66\1\2");
    WRITE("t10k-images", IMAGES);
    const char *const names[][4] = {
        {"a.npy", "a.npy[0]", "a.npy[1]", "a.npy[2]"},
        {"t10k-images", "t10k-images[0]", "t10k-images[1]", "t10k-images[2]"}};
    for (int i = 0; i < 2; i++) {
        input_source source = {names[i][0], .sample_shape = TRGA_SHAPE(1, 1, 2)};
        input_stream *stream = NULL;
        float sample[2];
        assert_ok(image_stream_open(&stream, &source));
        assert_next(stream, sample, names[i][1]);
        assert_next(stream, sample, names[i][2]);
        assert_close(sample[1], 0x66 / 255.0, 1e-7);
        assert_next(stream, sample, names[i][3]);
        assert_next(stream, sample, NULL);
        stream->close(stream);
        source.sample_shape = TRGA_SHAPE(5);
        assert_fails(image_stream_open(&stream, &source), TRGA_ERROR_INVALID,
                     "the model takes [5]");
    }
}

enum { PLANE = 32 * 32 };

/* One record, whose only pixel is a blue one in the second row. */
static void write_batch(const char *path, const char *labels) {
    char record[2 + 3 * PLANE] = {0};
    size_t count = (size_t)snprintf(record, 3, "%s", labels);
    record[count + (2 * PLANE + 32)] = 51;
    scratch_write(path, record, count + sizeof(char[3][PLANE]));
}

TEST(cifar_10_joins_its_batches_and_names_its_classes) {
    write_batch("c/cifar-10-batches-bin/data_batch_1.bin", "\3");
    write_batch("c/cifar-10-batches-bin/data_batch_2.bin", "\1");
    write_batch("c/cifar-10-batches-bin/test_batch.bin", "\2");
    scratch_write_text("c/cifar-10-batches-bin/batches.meta.txt",
                       "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    static float samples[2][3][PLANE];
    assert_ok(trga_dataset_open(&training, &validation, "c", NULL));
    assert_contains(scratch_log(), "lacks some of its training batches");
    assert_labels(training, "31");
    assert_labels(validation, "2");
    assert_string_equal(trga_dataset_class_name(training, 9), "j");
    assert_ok(load_epoch(&samples[0][0][0], training, (loader_options){0}));
    assert_close(samples[1][2][32], (0.2 - 0.406) / 0.225, 1e-6);
    trga_dataset_free(training);
    trga_dataset_free(validation);
}

TEST(cifar_100_has_its_fine_labels_and_whole_records) {
    write_batch("train.bin", "\2\7");
    trga_dataset *data = open_data("train.bin", NULL);
    assert_labels(data, "7");
    assert_int_equal(trga_dataset_class_count(data), 100);
    trga_dataset_free(data);
    write_batch("test.bin", "\2");
    assert_fails(try_data(".", NULL), TRGA_ERROR_INVALID, "test.bin has 3073 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(arrays_pair_by_name_in_a_folder_a_file_or_an_archive),
        SCRATCH_TEST(column_major_and_big_endian_arrays_are_put_in_order),
        SCRATCH_TEST(rgb_bytes_are_images_with_channels_first_or_last),
        SCRATCH_TEST(gray_arrays_become_what_a_model_of_images_takes),
        SCRATCH_TEST(bad_arrays_are_refused_with_their_file),
        SCRATCH_TEST(a_stream_gives_an_array_s_samples_in_order),
        SCRATCH_TEST(cifar_10_joins_its_batches_and_names_its_classes),
        SCRATCH_TEST(cifar_100_has_its_fine_labels_and_whole_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
