/* Chooses an image's decoder, and turns the result upright. */
#include "formats/image.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "formats/image_codec.h"

/* ---- Orientation ---------------------------------------------------------------------------- */

enum { TIFF_HEADER = 8, TIFF_ENTRY = 12, TIFF_SHORT = 3, TIFF_LONG = 4, TAG_ORIENTATION = 0x112 };

static uint32_t tiff_number(const uint8_t *tiff, size_t at, size_t bytes) {
    uint32_t number = 0;
    for (size_t i = 0; i < bytes; i++) {
        number = number << 8 | tiff[at + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    }
    return number;
}

int exif_orientation(const uint8_t *tiff, size_t size) {
    if (size < TIFF_HEADER || (memcmp(tiff, "II", 2) != 0 && memcmp(tiff, "MM", 2) != 0)) {
        return 0;
    }
    size_t at = tiff_number(tiff, 4, 4);
    if (at > size - 2) {
        return 0;
    }
    uint32_t count = tiff_number(tiff, at, 2);
    for (at += 2; count > 0 && size - at >= TIFF_ENTRY; count--, at += TIFF_ENTRY) {
        uint32_t type = tiff_number(tiff, at + 2, 2);
        if (tiff_number(tiff, at, 2) == TAG_ORIENTATION &&
            (type == TIFF_SHORT || type == TIFF_LONG)) {
            uint32_t value = tiff_number(tiff, at + 8, type == TIFF_SHORT ? 2 : 4);
            return value <= 8 ? (int)value : 0;
        }
    }
    return 0;
}

/* Which of the stored image's axes are read backwards, and whether they change places. */
static const struct turn {
    bool reverses_x, reverses_y, transposes;
} turns[9] = {
    [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false},
    [5] = {false, false, true}, [6] = {false, true, true}, [7] = {true, true, true},
    [8] = {true, false, true},
};

static image upright_size(const decoding *d) {
    struct turn turn = turns[d->orientation];
    image s = d->stored;
    int x_overhang = turn.reverses_x ? s.width * s.shrink - d->width : 0;
    int y_overhang = turn.reverses_y ? s.height * s.shrink - d->height : 0;
    return turn.transposes
               ? (image){s.height, s.width, s.channels, NULL, s.shrink, y_overhang, x_overhang}
               : (image){s.width, s.height, s.channels, NULL, s.shrink, x_overhang, y_overhang};
}

static void copy_turned(uint8_t *to, const image *upright, const image *stored, struct turn turn) {
    for (int y = 0; y < upright->height; y++) {
        for (int x = 0; x < upright->width; x++) {
            ptrdiff_t column = turn.transposes ? y : x;
            ptrdiff_t row = turn.transposes ? x : y;
            column = turn.reverses_x ? stored->width - 1 - column : column;
            row = turn.reverses_y ? stored->height - 1 - row : row;
            const uint8_t *from =
                stored->pixels + (row * stored->width + column) * stored->channels;
            for (int c = 0; c < stored->channels; c++) {
                *to++ = from[c];
            }
        }
    }
}

static trga_status take_upright(image *upright, decoding *d) {
    *upright = upright_size(d);
    if (d->orientation <= 1) {
        upright->pixels = d->stored.pixels;
        d->stored.pixels = NULL;
        return TRGA_OK;
    }
    TRY(ALLOCATE(upright->pixels, upright->width * upright->height * upright->channels));
    copy_turned(upright->pixels, upright, &d->stored, turns[d->orientation]);
    return TRGA_OK;
}

/* ---- Decoding ------------------------------------------------------------------------------- */

trga_status decoding_set_size(decoding *d, uint32_t width, uint32_t height) {
    if (width > IMAGE_LONGEST_SIDE || height > IMAGE_LONGEST_SIDE ||
        (uint64_t)width * height > IMAGE_MOST_PIXELS) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it claims %" PRIu32 " by %" PRIu32 " pixels, past the limit of %d in all and "
                    "%d to a side",
                    width, height, IMAGE_MOST_PIXELS, IMAGE_LONGEST_SIDE);
    }
    d->width = (int)width;
    d->height = (int)height;
    d->stored = (image){.width = d->width, .height = d->height, .shrink = 1};
    return TRGA_OK;
}

static bool begins_with(const decoding *d, const char *magic) {
    return d->size >= strlen(magic) && memcmp(d->file, magic, strlen(magic)) == 0;
}

static trga_status decode(decoding *d) {
    if (begins_with(d, "\xFF\xD8\xFF")) {
        return decode_jpeg(d);
    }
    if (begins_with(d, "\x89PNG\r\n\x1A\n")) {
        return decode_png(d);
    }
    return FAIL(TRGA_ERROR_INVALID, "%s",
                d->size == 0 ? "it is empty" : "its contents are neither JPEG nor PNG");
}

trga_status image_measure(image *measured, const uint8_t *file, size_t size) {
    decoding d = {.file = file, .size = size};
    TRY(decode(&d));
    *measured = upright_size(&d);
    return TRGA_OK;
}

trga_status image_decode(image *decoded, const uint8_t *file, size_t size, int shrink) {
    decoding d = {.file = file, .size = size, .shrink = shrink};
    *decoded = (image){0};
    trga_status status = decode(&d);
    if (status == TRGA_OK) {
        status = take_upright(decoded, &d);
    }
    memory_free(d.stored.pixels);
    return status;
}
