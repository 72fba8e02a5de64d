/* Writes JPEG and PNG files, and archives of files. */
#ifndef TRIGA_TESTS_IMAGE_FILES_H
#define TRIGA_TESTS_IMAGE_FILES_H

#include <archive.h>
#include <archive_entry.h>
#include <png.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include "support/scratch.h"

typedef struct picture {
    int width, height;
    const void *rows; /* as the file holds them, one after another */
    int type;         /* a PNG's colour type, or a JPEG's number of channels */
    int depth;        /* of a PNG; 0 means 8 */
    bool interlaced;  /* or progressive */
    int orientation;
} picture;

enum { EXIF_LABEL = 6, EXIF_SIZE = 32, EXIF_VALUE = 25 };
#define EXIF "Exif\0\0MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0\0\0\0\0\0\0\0"

static inline FILE *create_file(const char *path) {
    scratch_write_text(path, "");
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    return file;
}

/* A palette has black, a transparent red, and {1, 2, 3}. */
static inline void write_png(const char *path, picture p) {
    FILE *file = create_file(path);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    png_set_IHDR(png, info, (png_uint_32)p.width, (png_uint_32)p.height, p.depth > 0 ? p.depth : 8,
                 p.type, p.interlaced, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (p.type == PNG_COLOR_TYPE_PALETTE) {
        png_set_PLTE(png, info, (const png_color[]){{0, 0, 0}, {255, 0, 0}, {1, 2, 3}}, 3);
        png_set_tRNS(png, info, (const png_byte[]){255, 0}, 2, NULL);
    }
    png_write_info(png, info);
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--) {
        for (size_t y = 0; y < (size_t)p.height; y++) {
            png_write_row(png, (const uint8_t *)p.rows + y * png_get_rowbytes(png, info));
        }
    }
    uint8_t exif[] = EXIF;
    exif[EXIF_VALUE] = (uint8_t)p.orientation;
    if (p.orientation > 0) {
        png_write_chunk(png, (png_const_bytep) "eXIf", exif + EXIF_LABEL, EXIF_SIZE - EXIF_LABEL);
    }
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    assert_int_equal(fclose(file), 0);
}

static inline void write_jpeg(const char *path, picture p) {
    FILE *file = create_file(path);
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_width = (JDIMENSION)p.width;
    jpeg.image_height = (JDIMENSION)p.height;
    jpeg.input_components = p.type;
    jpeg.in_color_space = p.type == 1 ? JCS_GRAYSCALE : p.type == 3 ? JCS_RGB : JCS_CMYK;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (p.interlaced) {
        jpeg_simple_progression(&jpeg);
    }
    jpeg_start_compress(&jpeg, TRUE);
    uint8_t exif[] = EXIF;
    exif[EXIF_VALUE] = (uint8_t)p.orientation;
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, EXIF_SIZE);
    for (size_t y = 0; y < (size_t)p.height; y++) {
        JSAMPROW row = (JSAMPROW)p.rows + y * (size_t)p.width * (size_t)p.type;
        (void)jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    assert_int_equal(fclose(file), 0);
}

/* One gray pixel. */
static inline void write_dot(const char *path, uint8_t shade) {
    write_png(path, (picture){1, 1, .rows = &shade});
}

/* Of the kind that its name says. Each member is a name and the file that has its contents, or NULL
 * for a link; they end with a NULL name. */
#define WRITE_ARCHIVE(path, ...) write_archive(path, (const char *const[]){__VA_ARGS__, NULL})
static inline void write_archive(const char *path, const char *const *members) {
    struct archive *archive = archive_write_new();
    scratch_write_text(path, "");
    assert_int_equal(strstr(path, ".npz") != NULL
                         ? archive_write_set_format_zip(archive)
                         : archive_write_set_format_filter_by_ext(archive, path),
                     ARCHIVE_OK);
    assert_int_equal(archive_write_open_filename(archive, path), ARCHIVE_OK);
    for (; members[0] != NULL; members += 2) {
        size_t size = 0;
        const char *bytes = members[1] != NULL ? scratch_read(members[1], &size) : "";
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, members[0]);
        archive_entry_set_filetype(entry, members[1] != NULL ? AE_IFREG : AE_IFLNK);
        archive_entry_set_symlink(entry, members[1] != NULL ? NULL : "dot.png");
        archive_entry_set_size(entry, (la_int64_t)size);
        assert_true(archive_write_header(archive, entry) >= ARCHIVE_WARN);
        assert_int_equal(archive_write_data(archive, bytes, size), size);
        archive_entry_free(entry);
    }
    assert_int_equal(archive_write_free(archive), ARCHIVE_OK);
}

#endif
