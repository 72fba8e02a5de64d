/* Class folders, archives of them, and images for prediction. */
#include <math.h>
#include <unistd.h>

#include "base/file.h"
#include "idx_files.h"
#include "image_files.h"
#include "samples.h"

#define UNSCALED OPTIONS(.preprocessing = PLAIN_RGB(1, 1))

/* Frees the dataset, whose samples are dots of these shades. */
static void assert_shades(trga_dataset *data, const char *shades) {
    float samples[8][3] = {{0}};
    assert_int_equal(trga_dataset_size(data), strlen(shades));
    assert_ok(load_epoch(&samples[0][0], data, (loader_options){0}));
    for (int i = 0; shades[i] != '\0'; i++) {
        assert_int_equal(lroundf(samples[i][2] * 255), shades[i]);
    }
    trga_dataset_free(data);
}

TEST(classes_are_sorted_folders_and_stray_files_are_ignored) {
    write_dot("d/cat-b/1.PNG", 'c');
    write_dot("d/cat/deeper/2.png", 'b');
    write_dot("d/cat/1.jpg", 'a');
    write_dot("d/train/1.png", 'd');
    write_dot("d/loose.png", 'x');
    write_dot("d/.ipynb_checkpoints/1.png", 'x');
    const char *const strays[] = {"d/.DS_Store",          "d/cat/._1.jpg", "d/cat/Thumbs.db",
                                  "d/__MACOSX/cat/1.jpg", "d/cat/3.webp",  "d/labels.csv"};
    for (size_t i = 0; i < sizeof strays / sizeof *strays; i++) {
        scratch_write_text(strays[i], "stray");
    }
    trga_dataset *data = open_data("d/", UNSCALED);
    assert_labels(data, "0012");
    assert_string_equal(trga_dataset_class_name(data, 1), "cat-b");
    assert_contains(scratch_log(), "left out 1 image in other formats");
    assert_contains(scratch_log(), "left out 1 image in no class's folder");
    int64_t sizes[3];
    assert_ok(trga_dataset_class_sizes(sizes, 3, data));
    assert_memory_equal(sizes, ((int64_t[]){2, 1, 1}), sizeof sizes);
    assert_fails(trga_dataset_class_sizes(sizes, 2, data), TRGA_ERROR_INVALID, "3 classes, not 2");
    assert_shades(data, "abcd");
}

TEST(validation_folders_map_to_the_training_classes_by_name) {
    write_dot("d/pets/train/cat/1.png", 'a');
    write_dot("d/pets/train/dog/1.png", 'b');
    write_dot("d/pets/Valid/dog/images/1.png", 'c');
    write_dot("d/pets/test/cat/1.png", 'd');
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    assert_ok(trga_dataset_open(&training, &validation, "d", UNSCALED));
    assert_labels(validation, "1");
    assert_shades(training, "ab");
    assert_shades(validation, "c");
    write_dot("d/pets/Valid/fox/1.png", 'e');
    assert_fails(try_data("d", NULL), TRGA_ERROR_INVALID,
                 "d/pets/Valid: the folder \"fox\" is none");
}

TEST(a_test_folder_without_classes_is_not_used) {
    write_dot("d/train/cat/1.png", 'a');
    write_dot("d/train/dog/1.png", 'b');
    write_dot("d/test/1.png", 'c');
    assert_ok(try_data("d", NULL));
    assert_contains(scratch_log(), "d/test has no class folders");
    assert_fails(try_data("d/test", NULL), TRGA_ERROR_INVALID, "no class folders");
}

TEST(named_classes_give_the_labels_and_may_outnumber_the_folders) {
    write_dot("d/cat/1.png", 'a');
    write_dot("d/dog/1.png", 'b');
    scratch_write_text("classes", "dog\nfox\ncat\n");
    const char *const names[] = {"dog", "fox", "cat", "dog"};
    const trga_dataset_options *ways[] = {OPTIONS(.classes_path = "classes"),
                                          OPTIONS(.class_names = names, .class_count = 3)};
    for (int i = 0; i < 2; i++) {
        trga_dataset *data = open_data("d", ways[i]);
        assert_labels(data, "20");
        assert_int_equal(trga_dataset_class_count(data), 3);
        trga_dataset_free(data);
    }
    assert_fails(try_data("d", OPTIONS(.class_names = names, .class_count = 4)), TRGA_ERROR_INVALID,
                 "more than one class");
    assert_fails(try_data("d", OPTIONS(.class_count = 3)), TRGA_ERROR_INVALID, "2 class folders");
}

static void assert_sizes(const trga_dataset_options *options, const char *shape, const char *text) {
    trga_dataset *data = open_data("d", options);
    assert_shape(data, shape);
    assert_contains(trga_dataset_preprocessing(data), text);
    trga_dataset_free(data);
}

TEST(small_images_keep_their_size_and_options_override_a_preprocessing) {
    static const uint8_t black[65 * 65];
    write_png("d/a/1.png", (picture){64, 64, .rows = black});
    write_png("d/b/1.png", (picture){64, 64, .rows = black});
    assert_sizes(NULL, "[3, 64, 64]", "\"size\":64,\"resize\":64");
    write_png("d/b/1.png", (picture){65, 65, .rows = black});
    assert_sizes(NULL, "[3, 224, 224]", "\"size\":224,\"resize\":256");
    assert_sizes(OPTIONS(.image_size = 112), "[3, 112, 112]", "\"resize\":128");
    assert_sizes(OPTIONS(.preprocessing = PLAIN_RGB(8, 9), .val_resize = 20), "[3, 8, 8]",
                 "\"resize\":20");
    assert_fails(try_data("d", OPTIONS(.val_resize = 100)), TRGA_ERROR_INVALID, "cropped to 224");
    assert_fails(try_data("d", OPTIONS(.preprocessing = "{\"kind\":\"table\"}")),
                 TRGA_ERROR_INVALID, "not for images");
    assert_fails(try_data("d", OPTIONS(.target = "y")), TRGA_ERROR_INVALID, "--target has no use");
    scratch_write_text("t.csv", "x,y\n1,2\n");
    assert_fails(try_data("t.csv", OPTIONS(.image_size = 8)), TRGA_ERROR_INVALID,
                 "--image-size has no use");
}

TEST(a_bad_file_is_named_or_else_listed_and_left_out) {
    write_dot("d/a/1.png", 'a');
    scratch_write_text("d/a/2.jpg", "<html>");
    scratch_write_text("d/b/1.jpg", "");
    write_dot("d/b/2.png", 'b');
    trga_dataset *data = open_data("d", UNSCALED);
    for (int threads = 1; threads <= 4; threads++) {
        assert_fails(load_epoch((float[12]){0}, data, (loader_options){.threads = threads}),
                     TRGA_ERROR_INVALID, "d/a/2.jpg: its contents are neither JPEG nor PNG");
        assert_message("--skip-bad");
    }
    trga_dataset_free(data);
    assert_shades(open_data("d", OPTIONS(.preprocessing = PLAIN_RGB(1, 1), .skip_bad = true)),
                  "ab");
    assert_contains(scratch_log(), "skipped d/a/2.jpg");
    assert_contains(scratch_log(), "skipped d/b/1.jpg: it is empty");
    assert_contains(scratch_log(), "skipped 2 of 4 images");
}

TEST(a_link_that_leads_back_up_is_refused) {
    write_dot("d/a/1.png", 'a');
    assert_int_equal(symlink("..", "d/a/up"), 0);
    assert_fails(try_data("d", NULL), TRGA_ERROR_INVALID, "nested past the limit");
    assert_int_equal(unlink("d/a/up"), 0);
}

TEST(augmentation_follows_seed_epoch_and_sample_but_not_threads) {
    enum { COUNT = 30, SAMPLE = 3 * 8 * 8 };
    uint8_t ramp[16 * 16];
    for (size_t i = 0; i < sizeof ramp; i++) {
        ramp[i] = (uint8_t)i;
    }
    for (int i = 0; i < COUNT; i++) {
        write_png(path_format("d/%d/%d.png", i % 2, i).chars, (picture){16, 16, .rows = ramp});
    }
    trga_dataset *data = open_data("d", OPTIONS(.image_size = 8, .augment = TRGA_AUGMENT_IMAGENET));
    static float first[COUNT * SAMPLE];
    static float other[COUNT * SAMPLE];
    assert_ok(load_epoch(first, data, (loader_options){.training = true, .threads = 1}));
    assert_memory_not_equal(first, first + SAMPLE, sizeof(float[SAMPLE]));
    for (int threads = 2; threads <= 16; threads += 7) {
        assert_ok(load_epoch(other, data, (loader_options){.training = true, .threads = threads}));
        assert_memory_equal(first, other, sizeof first);
    }
    assert_ok(load_epoch(other, data, (loader_options){.training = true, .first_epoch = 1}));
    assert_memory_not_equal(first, other, sizeof first);
    assert_ok(load_epoch(other, data, (loader_options){.training = true, .seed = 1}));
    assert_memory_not_equal(first, other, sizeof first);
    assert_ok(load_epoch(other, data, (loader_options){.training = false}));
    assert_memory_equal(other, other + SAMPLE, sizeof(float[COUNT - 1][SAMPLE]));
    trga_dataset_free(data);
}

static uint64_t fingerprint(const char *path, const trga_dataset_options *options) {
    trga_dataset *data = open_data(path, options);
    uint64_t hash = dataset_fingerprint(data);
    trga_dataset_free(data);
    return hash;
}

TEST(an_archive_is_the_same_dataset_as_its_folder) {
    write_dot("d/caf\xC3\xA9/1.png", 'a');
    write_dot("d/dog/1.png", 'b');
    const char *const paths[] = {"p.tar", "p.tar.gz", "p.tar.xz"};
    for (int i = 0; i < 3; i++) {
        WRITE_ARCHIVE(paths[i], "./p/dog/1.png", "d/dog/1.png", "p/dog/._1.png", "d/dog/1.png",
                      "../p/dog/2.png", "d/dog/1.png", "/p/caf\xC3\xA9/1.png",
                      "d/caf\xC3\xA9/1.png");
        assert_shades(open_data(paths[i], UNSCALED), "ab");
        assert_int_equal(fingerprint(paths[i], NULL), fingerprint("d", NULL));
    }
    assert_int_not_equal(fingerprint("d", UNSCALED), fingerprint("d", NULL));
    assert_int_equal(rename("d/dog/1.png", "d/dog/2.png"), 0);
    assert_int_not_equal(fingerprint("p.tar", NULL), fingerprint("d", NULL));
}

TEST(shards_may_be_named_for_their_split_or_their_class) {
    write_dot("a", 'a');
    write_dot("b", 'b');
    write_dot("c", 'c');
    WRITE_ARCHIVE("s/set-train-0.tar", "dog/1.png", "b");
    WRITE_ARCHIVE("s/set-train-1.tar", "cat/1.png", "a");
    WRITE_ARCHIVE("s/set-val-0.tar", "dog/1.png", "c");
    WRITE_ARCHIVE("k/train/cat.tar", "1.png", "a");
    WRITE_ARCHIVE("k/train/dog.tar", "1.png", "b");
    WRITE_ARCHIVE("k/val/00.tar", "dog/1.png", "c");
    for (int i = 0; i < 2; i++) {
        trga_dataset *training = NULL;
        trga_dataset *validation = NULL;
        assert_ok(trga_dataset_open(&training, &validation, i == 0 ? "s" : "k", UNSCALED));
        assert_labels(training, "01");
        assert_labels(validation, "1");
        assert_shades(training, "ab");
        assert_shades(validation, "c");
    }
}

TEST(an_archive_beside_its_unpacked_folders_is_not_counted_twice) {
    write_dot("d/a/1.png", 'a');
    write_dot("d/b/1.png", 'b');
    WRITE_ARCHIVE("d/d.tar", "a/1.png", "d/a/1.png");
    assert_shades(open_data("d", UNSCALED), "ab");
    assert_contains(scratch_log(), "such as d.tar, are not read");
}

TEST(archives_that_are_cut_or_hold_links_are_refused) {
    write_dot("dot.png", 'a');
    WRITE_ARCHIVE("l.tar", "a/1.png", "dot.png", "b/1.png", NULL);
    assert_fails(try_data("l.tar", NULL), TRGA_ERROR_INVALID, "l.tar: b/1.png is a link");
    WRITE_ARCHIVE("c.tar", "a/1.png", "dot.png", "b/1.png", "dot.png");
    assert_int_equal(truncate("c.tar", 3 * 512 + 10), 0);
    assert_fails(try_data("c.tar", NULL), TRGA_ERROR_INVALID, "c.tar: it is not a whole archive");
}

TEST(a_compressed_archive_too_large_for_memory_is_refused_from_its_header) {
    struct archive *archive = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    static char header[1 << 16];
    archive_entry_set_pathname(entry, "a/1.png");
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, INT64_C(1) << 31);
    assert_int_equal(archive_write_set_format_ustar(archive), ARCHIVE_OK);
    assert_int_equal(archive_write_set_bytes_per_block(archive, 0), ARCHIVE_OK);
    assert_int_equal(archive_write_open_memory(archive, header, sizeof header, &(size_t){0}),
                     ARCHIVE_OK);
    assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
    (void)archive_write_free(archive); /* which cannot pad the member */
    archive_entry_free(entry);
    append_gzipped("big.tgz", header, sizeof header);
    assert_fails(try_data("big.tgz", NULL), TRGA_ERROR_INVALID, "decompress it to a plain .tar");
}

TEST(a_stream_gives_a_folder_s_images_in_order_at_any_depth) {
    write_dot("d/b/c/1.png", 'b');
    write_dot("d/a.png", 'a');
    scratch_write_text("d/b/bad.jpg", "");
    scratch_write_text("d/notes.txt", "");
    input_source source = {"d", PLAIN_RGB(1, 1), TRGA_SHAPE(3, 1, 1), .skip_bad = true};
    input_stream *stream = NULL;
    float sample[3];
    assert_ok(image_stream_open(&stream, &source));
    assert_next(stream, sample, "d/a.png");
    assert_next(stream, sample, "d/b/c/1.png");
    assert_close(sample[1], 'b' / 255.0, 1e-7);
    assert_next(stream, sample, NULL);
    assert_contains(scratch_log(), "skipped 1 of 3 images");
    stream->close(stream);

    source = (input_source){"d/b/bad.jpg", .sample_shape = TRGA_SHAPE(3, 1, 1)};
    assert_ok(image_stream_open(&stream, &source));
    assert_fails(stream->next(stream, sample, &(bool){false}), TRGA_ERROR_INVALID,
                 "d/b/bad.jpg: it is empty");
    stream->close(stream);
}

TEST(a_model_of_gray_arrays_gets_images_in_gray_and_in_its_shape) {
    write_png("photo", (picture){1, 1, (uint8_t[]){200, 100, 50}, .type = PNG_COLOR_TYPE_RGB});
    input_source source = {"photo", "{\"kind\":\"array\",\"divide_by\":255}",
                           .sample_shape = TRGA_SHAPE(1, 2, 3)};
    input_stream *stream = NULL;
    float sample[6];
    assert_ok(image_stream_open(&stream, &source));
    assert_next(stream, sample, "photo");
    assert_close(sample[5], 124 / 255.0, 1e-7); /* Pillow's convert("L") */
    assert_next(stream, sample, NULL);
    stream->close(stream);
    source.sample_shape = TRGA_SHAPE(6);
    assert_fails(image_stream_open(&stream, &source), TRGA_ERROR_INVALID, "not images");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(classes_are_sorted_folders_and_stray_files_are_ignored),
        SCRATCH_TEST(validation_folders_map_to_the_training_classes_by_name),
        SCRATCH_TEST(a_test_folder_without_classes_is_not_used),
        SCRATCH_TEST(named_classes_give_the_labels_and_may_outnumber_the_folders),
        SCRATCH_TEST(small_images_keep_their_size_and_options_override_a_preprocessing),
        SCRATCH_TEST(a_bad_file_is_named_or_else_listed_and_left_out),
        SCRATCH_TEST(a_link_that_leads_back_up_is_refused),
        SCRATCH_TEST(augmentation_follows_seed_epoch_and_sample_but_not_threads),
        SCRATCH_TEST(an_archive_is_the_same_dataset_as_its_folder),
        SCRATCH_TEST(shards_may_be_named_for_their_split_or_their_class),
        SCRATCH_TEST(an_archive_beside_its_unpacked_folders_is_not_counted_twice),
        SCRATCH_TEST(archives_that_are_cut_or_hold_links_are_refused),
        SCRATCH_TEST(a_compressed_archive_too_large_for_memory_is_refused_from_its_header),
        SCRATCH_TEST(a_stream_gives_a_folder_s_images_in_order_at_any_depth),
        SCRATCH_TEST(a_model_of_gray_arrays_gets_images_in_gray_and_in_its_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
