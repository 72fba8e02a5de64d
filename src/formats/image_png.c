/* PNG, through libpng, which reports a failure by jumping out. Gamma and transparency are ignored,
 * as Pillow ignores them. */
#include <png.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "formats/image_codec.h"

/* After the signature, each chunk is a length, a type, its data and a checksum. */
enum { SIGNATURE = 8, CHUNK_HEAD = 8, CHUNK_FRAME = 12 };

static void on_error(png_structp png, png_const_charp reason) {
    error_set("its PNG data cannot be decoded (%s)", reason);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp reason) {
    (void)png;
    (void)reason;
}

static void on_read(png_structp png, png_bytep data, size_t size) {
    byte_cursor *in = png_get_io_ptr(png);
    if (size > (size_t)(in->end - in->at)) {
        png_error(png, "it is truncated");
    }
    memcpy(data, in->at, size);
    in->at += size;
}

/* The chunk may follow the pixels, where libpng would find it only by decoding them. */
static int find_orientation(const decoding *d) {
    for (size_t at = SIGNATURE; d->size - at >= CHUNK_FRAME;) {
        size_t length = png_get_uint_32(d->file + at);
        if (length > d->size - at - CHUNK_FRAME) {
            break;
        }
        if (memcmp(d->file + at + 4, "eXIf", 4) == 0) {
            return exif_orientation(d->file + at + CHUNK_HEAD, length);
        }
        at += CHUNK_FRAME + length;
    }
    return 0;
}

static trga_status read_pixels(png_structp png, png_infop info, image *stored) {
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY) {
        png_set_scale_16(png);
    } else {
        png_set_strip_16(png);
    }
    png_set_expand(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    size_t row_bytes = png_get_rowbytes(png, info);
    stored->channels = png_get_channels(png, info);
    TRY(ALLOCATE(stored->pixels, row_bytes * (size_t)stored->height));
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < (size_t)stored->height; y++) {
            png_read_row(png, stored->pixels + y * row_bytes, NULL);
        }
    }
    return TRGA_OK;
}

static trga_status read_file(png_structp png, png_infop info, decoding *d) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL,
                                -1); /* skips text and profiles */
    png_read_info(png, info);
    d->orientation = find_orientation(d);
    TRY(decoding_set_size(d, png_get_image_width(png, info), png_get_image_height(png, info)));
    return d->shrink > 0 ? read_pixels(png, info, &d->stored) : TRGA_OK;
}

static trga_status read_guarded(png_structp png, png_infop info, decoding *d) {
    if (setjmp(png_jmpbuf(png)) != 0) {
        return TRGA_ERROR_INVALID;
    }
    return read_file(png, info, d);
}

trga_status decode_png(decoding *d) {
    byte_cursor in = {d->file, d->file + d->size};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &in, on_read);
    trga_status status = info != NULL
                             ? read_guarded(png, info, d)
                             : FAIL(TRGA_ERROR_MEMORY, "out of memory: cannot start to decode");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
