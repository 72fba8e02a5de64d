/* Decoding, resizing and augmenting. Bytes that are written out are what Pillow 13 gives,
 * resizing the width and then the height. */
#include <math.h>
#include <stdlib.h>

#include "data/readers/preprocessing.h"
#include "formats/image.h"
#include "image_files.h"
#include "samples.h"

#define BYTES(...) (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})

static trga_status decode(image *decoded, const char *path, int shrink) {
    size_t size = 0;
    const char *file = scratch_read(path, &size);
    return image_decode(decoded, (const uint8_t *)file, size, shrink);
}

static void assert_decodes(const char *path, int width, const uint8_t *expected, size_t size) {
    image decoded;
    assert_ok(decode(&decoded, path, 1));
    assert_int_equal(decoded.width, width);
    assert_int_equal(decoded.width * decoded.height * decoded.channels, size);
    assert_memory_equal(decoded.pixels, expected, size);
    memory_free(decoded.pixels);
}

TEST(every_kind_of_png_becomes_bytes_of_gray_or_rgb) {
    write_png("a", (picture){3, 1, "\xA0", PNG_COLOR_TYPE_GRAY, .depth = 1});
    assert_decodes("a", 3, BYTES(255, 0, 255));
    write_png("a", (picture){3, 1, "\xFF\xFF\x01\xFF\x80\0", PNG_COLOR_TYPE_GRAY, .depth = 16});
    assert_decodes("a", 3, BYTES(255, 2, 128));
    write_png("a", (picture){1, 1, "\x01\xFF\x02\0\xFF\0", PNG_COLOR_TYPE_RGB, .depth = 16});
    assert_decodes("a", 1, BYTES(1, 2, 255));
    write_png("a", (picture){2, 1, "\x60", PNG_COLOR_TYPE_PALETTE, .depth = 2});
    assert_decodes("a", 2, BYTES(255, 0, 0, 1, 2, 3));
    write_png("a", (picture){1, 1, "\5\6\7\0", .type = PNG_COLOR_TYPE_RGBA});
    assert_decodes("a", 1, BYTES(5, 6, 7));
    write_png("a", (picture){2, 2, "\1\0\2\0\3\0\4\0", PNG_COLOR_TYPE_GA, .interlaced = true});
    assert_decodes("a", 2, BYTES(1, 2, 3, 4));
}

TEST(jpegs_may_be_gray_progressive_or_cmyk) {
    write_jpeg("a", (picture){1, 1, "\x50", 1, .interlaced = true});
    assert_decodes("a", 1, BYTES(0x50));
    write_jpeg("a",
               (picture){1, 1, (uint8_t[]){255 - 40, 255 - 120, 255 - 200, 255 - 60}, .type = 4});
    assert_decodes("a", 1, BYTES(164, 103, 42));
}

TEST(each_exif_orientation_is_turned_upright) {
    static const uint8_t upright[][6] = {
        {0, 1, 2, 3, 4, 5}, {2, 1, 0, 5, 4, 3}, {5, 4, 3, 2, 1, 0},
        {3, 4, 5, 0, 1, 2}, {0, 3, 1, 4, 2, 5}, {3, 0, 4, 1, 5, 2},
        {5, 2, 4, 1, 3, 0}, {2, 5, 1, 4, 0, 3}, {0, 1, 2, 3, 4, 5}};
    for (int o = 1; o <= COUNT_OF(upright); o++) {
        write_png("a", (picture){3, 2, upright[0], .orientation = o});
        assert_decodes("a", o >= 5 && o <= 8 ? 2 : 3, upright[o - 1], 6);
    }
}

TEST(a_cut_file_is_refused_wherever_it_is_cut) {
    uint8_t noise[16 * 16 * 3];
    for (size_t i = 0; i < sizeof noise; i++) {
        noise[i] = (uint8_t)(i * i * 37 >> 3);
    }
    write_png("0", (picture){16, 16, noise, .type = PNG_COLOR_TYPE_RGB});
    write_jpeg("1", (picture){16, 16, noise, .type = 3});
    for (const char *name = "0\0001\0"; *name != '\0'; name += 2) {
        size_t size = 0;
        const uint8_t *file = (const uint8_t *)scratch_read(name, &size);
        for (size_t cut = 0; cut < size - 24; cut += 5) { /* the last bytes hold no pixels */
            image decoded;
            assert_int_equal(image_decode(&decoded, file, cut, 1), TRGA_ERROR_INVALID);
            assert_null(decoded.pixels);
        }
    }
}

TEST(too_many_pixels_are_refused_from_the_header) {
    write_jpeg("a", (picture){1, 1, "\0", .type = 1});
    size_t size = 0;
    uint8_t *file = (uint8_t *)scratch_read("a", &size);
    uint8_t *frame = file;
    while (frame[0] != 0xFF || frame[1] != 0xC0) {
        frame++;
    }
    frame[5] = frame[7] = 0xF0;
    assert_fails(image_decode(&(image){0}, file, size, 1), TRGA_ERROR_INVALID,
                 "61441 by 61441 pixels, past the limit");
}

static void assert_resamples(resample_filter filter, range x, int64_t width, range y,
                             int64_t height, const uint8_t *expected, size_t size) {
    uint8_t pixels[5][7];
    for (int r = 0; r < 5; r++) {
        for (int c = 0; c < 7; c++) {
            pixels[r][c] = (uint8_t)(37 * c * c + 91 * r + 13 * c * r);
        }
    }
    uint8_t result[18];
    assert_ok(resample(result, &(pixel_view){(uint8_t *)pixels, 7, 5, 1, .x_step = 1, .y_step = 7},
                       (resample_axis){x, width, {0, width}, 1},
                       (resample_axis){y, height, {0, height}, 1}, filter));
    assert_memory_equal(result, expected, size);
}

TEST(resizing_gives_the_bytes_of_pillow) {
    const range x = {0, 7};
    const range y = {0, 5};
    assert_resamples(FILTER_BILINEAR, x, 3, y, 2, BYTES(103, 129, 137, 135, 155, 129));
    assert_resamples(FILTER_BICUBIC, x, 3, y, 2, BYTES(99, 128, 139, 138, 160, 127));
    assert_resamples(FILTER_BILINEAR, x, 9, y, 2,
                     BYTES(79, 113, 112, 101, 137, 149, 139, 131, 140, 87, 137, 162, 157, 141, 174,
                           137, 111, 128));
    assert_resamples(FILTER_BICUBIC, x, 9, y, 2,
                     BYTES(77, 114, 111, 94, 136, 149, 140, 132, 137, 87, 144, 173, 158, 140, 182,
                           136, 104, 133));
    assert_resamples(FILTER_BILINEAR, (range){2, 4}, 3, (range){1, 4}, 3,
                     BYTES(81, 179, 129, 173, 164, 169, 138, 149, 82));
}

static void prepare(float *to, const char *path, const trga_dataset_options *options,
                    uint64_t key) {
    arena memory = {0};
    preprocessing p;
    size_t size = 0;
    const uint8_t *file = (const uint8_t *)scratch_read(path, &size);
    assert_ok(preprocessing_create(&p, options, NULL, &TRGA_SHAPE(1, 1, 1), &memory));
    assert_ok(preprocess_file(to, &p, file, size,
                              &(sample_context){.training = true, .random_key = key}));
    arena_release(&memory);
}

static long byte_of(float level) {
    return lroundf(level * 255);
}

TEST(the_centre_is_cropped_with_halves_rounded_to_even) {
    static const int firsts[] = {[2] = 0, [3] = 1, [4] = 2, [5] = 2, [6] = 2, [7] = 3, [8] = 4};
    for (int width = 2; width < COUNT_OF(firsts); width++) {
        float sample[3];
        write_png("a", (picture){width, 1, .rows = "\0\1\2\3\4\5\6\7"});
        prepare(sample, "a", OPTIONS(.preprocessing = PLAIN_RGB(1, 1)), 0);
        assert_int_equal(byte_of(sample[2]), firsts[width]);
    }
}

TEST(by_default_channels_are_normalized_as_for_imagenet) {
    float sample[3];
    write_png("a", (picture){1, 1, (uint8_t[]){200, 100, 50}, .type = PNG_COLOR_TYPE_RGB});
    prepare(sample, "a", &(trga_dataset_options){.size = 0}, 0);
    assert_close(sample[0], (200 / 255.0 - 0.485) / 0.229, 1e-6);
    assert_close(sample[1], (100 / 255.0 - 0.456) / 0.224, 1e-6);
    assert_close(sample[2], (50 / 255.0 - 0.406) / 0.225, 1e-6);
}

TEST(a_jpeg_that_the_decoder_shrinks_matches_the_same_image_as_a_png) {
    enum { WIDTH = 267, HEIGHT = 259, SIDE = 16 };
    static uint8_t waves[HEIGHT][WIDTH];
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            waves[y][x] = (uint8_t)(128 + 60 * sin(x / 25.0) + 60 * cos(y / 30.0));
        }
    }
    for (int o = 1; o <= 8; o++) {
        write_png("whole", (picture){WIDTH, HEIGHT, waves, .orientation = o});
        write_jpeg("shrunk", (picture){WIDTH, HEIGHT, waves, 1, .orientation = o});
        float whole[3][SIDE][SIDE];
        float shrunk[3][SIDE][SIDE];
        prepare(&whole[0][0][0], "whole", OPTIONS(.preprocessing = PLAIN_RGB(16, 16)), 0);
        prepare(&shrunk[0][0][0], "shrunk", OPTIONS(.preprocessing = PLAIN_RGB(16, 16)), 0);
        for (int y = 1; y < SIDE - 1; y++) { /* at an edge the filters reach unequally far */
            for (int x = 1; x < SIDE - 1; x++) {
                assert_true(labs(byte_of(whole[0][y][x]) - byte_of(shrunk[0][y][x])) <= 2);
            }
        }
    }
    image decoded;
    assert_ok(decode(&decoded, "shrunk", 8));
    assert_int_equal(decoded.width, 33);
    memory_free(decoded.pixels);
}

enum { RAMP = 32 };

/* Red counts columns from 1, and green rows, in steps of 7. */
static void write_ramp(void) {
    uint8_t ramp[RAMP][RAMP][3] = {{{0}}};
    for (int y = 0; y < RAMP; y++) {
        for (int x = 0; x < RAMP; x++) {
            ramp[y][x][0] = (uint8_t)(7 * (x + 1));
            ramp[y][x][1] = (uint8_t)(7 * (y + 1));
        }
    }
    write_png("ramp", (picture){RAMP, RAMP, ramp, .type = PNG_COLOR_TYPE_RGB});
}

TEST(crop_flip_shifts_by_up_to_four_in_32_over_black_and_mirrors) {
    write_ramp();
    bool seen[2][2][9] = {{{false}}};
    for (uint64_t key = 0; key < 200; key++) {
        float s[3][RAMP][RAMP];
        prepare(&s[0][0][0], "ramp",
                OPTIONS(.preprocessing = PLAIN_RGB(32, 32), .augment = TRGA_AUGMENT_CROP_FLIP),
                key);
        bool mirrored = s[0][16][15] > s[0][16][16];
        long dx = byte_of(s[0][16][mirrored ? 15 : 16]) / 7 - 17;
        long dy = byte_of(s[1][16][16]) / 7 - 17;
        assert_true(labs(dx) <= 4 && labs(dy) <= 4);
        seen[mirrored][0][dx + 4] = seen[mirrored][1][dy + 4] = true;
        for (int y = 0; y < RAMP; y++) {
            for (int x = 0; x < RAMP; x++) {
                bool inside = x + dx >= 0 && x + dx < RAMP && y + dy >= 0 && y + dy < RAMP;
                assert_int_equal(byte_of(s[0][y][mirrored ? RAMP - 1 - x : x]),
                                 inside ? 7 * (x + dx + 1) : 0);
            }
        }
    }
    assert_null(memchr(seen, false, sizeof seen));
}

TEST(a_random_resized_crop_keeps_to_its_areas_and_ratios) {
    write_ramp();
    double least = 1;
    double most = 0;
    for (uint64_t key = 0; key < 200; key++) {
        float s[3][RAMP][RAMP];
        prepare(&s[0][0][0], "ramp",
                OPTIONS(.preprocessing = PLAIN_RGB(32, 32), .augment = TRGA_AUGMENT_IMAGENET), key);
        double width = (double)labs(byte_of(s[0][0][RAMP - 1]) - byte_of(s[0][0][0])) / 7 + 1;
        double height = (double)(byte_of(s[1][RAMP - 1][0]) - byte_of(s[1][0][0])) / 7 + 1;
        assert_true((width - 0.5) / (height + 0.5) <= 4.0 / 3);
        assert_true((height - 0.5) / (width + 0.5) <= 4.0 / 3);
        assert_true((width + 0.5) * (height + 0.5) >= 0.08 * RAMP * RAMP);
        least = fmin(least, width * height / (RAMP * RAMP));
        most = fmax(most, width * height / (RAMP * RAMP));
    }
    assert_true(least < 0.12 && most > 0.9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_kind_of_png_becomes_bytes_of_gray_or_rgb),
        SCRATCH_TEST(jpegs_may_be_gray_progressive_or_cmyk),
        SCRATCH_TEST(each_exif_orientation_is_turned_upright),
        SCRATCH_TEST(a_cut_file_is_refused_wherever_it_is_cut),
        SCRATCH_TEST(too_many_pixels_are_refused_from_the_header),
        SCRATCH_TEST(resizing_gives_the_bytes_of_pillow),
        SCRATCH_TEST(the_centre_is_cropped_with_halves_rounded_to_even),
        SCRATCH_TEST(by_default_channels_are_normalized_as_for_imagenet),
        SCRATCH_TEST(a_jpeg_that_the_decoder_shrinks_matches_the_same_image_as_a_png),
        SCRATCH_TEST(crop_flip_shifts_by_up_to_four_in_32_over_black_and_mirrors),
        SCRATCH_TEST(a_random_resized_crop_keeps_to_its_areas_and_ratios),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
