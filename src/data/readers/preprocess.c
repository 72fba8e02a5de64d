/* Applies a preprocessing: chooses what part of an image to keep, resizes it, and scales its bytes.
 * Sizes and offsets are rounded as torchvision rounds them. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/philox.h"
#include "base/shape.h"
#include "data/readers/preprocessing.h"
#include "formats/image.h"

typedef struct framing {
    resample_axis x, y;
    bool mirrors;
} framing;

/* ---- Framing -------------------------------------------------------------------------------- */

/* Halves go to the even neighbour, as in Python. */
static int64_t round_even(double number) {
    return (int64_t)nearbyint(number);
}

/* From 0 to `most`. */
static int64_t random_up_to(uint32_t word, int64_t most) {
    return (int64_t)(philox_unit(word) * (double)(most + 1));
}

static resample_axis fill_with(range crop, int64_t size) {
    return (resample_axis){crop, size, {0, size}, .shrink = 1};
}

static resample_axis centre_of(int64_t length, int64_t short_side, int64_t resize, int64_t size) {
    int64_t resized = resize * length / short_side;
    int64_t margin = round_even((double)(resized - size) / 2);
    return (resample_axis){{0, length}, resized, {margin, size}, .shrink = 1};
}

/* An image with no margin to crop from is given a black one, of 4 pixels in 32. */
static void shift_at_random(resample_axis *axis, const preprocessing *p, uint32_t word) {
    int64_t size = axis->window.count;
    int64_t padding = p->resize == size ? size / 8 : 0;
    axis->window.first = random_up_to(word, axis->resized + 2 * padding - size) - padding;
}

/* From 8% of the area to all of it, with sides between 3:4 and 4:3; after ten misses, the centre.
 */
static framing crop_at_random(int64_t width, int64_t height, int64_t size, uint64_t key) {
    const double least_area = 0.08;
    const double most_ratio = 4.0 / 3.0;
    for (uint64_t attempt = 1; attempt <= 10; attempt++) {
        philox_block bits = philox(key, philox_counter(attempt, 0));
        double share = least_area + (1 - least_area) * philox_unit(bits.words[0]);
        double area = share * (double)(width * height);
        double ratio = pow(most_ratio, 2 * philox_unit(bits.words[1]) - 1);
        int64_t w = round_even(sqrt(area * ratio));
        int64_t h = round_even(sqrt(area / ratio));
        if (w > 0 && w <= width && h > 0 && h <= height) {
            return (framing){
                .x = fill_with((range){random_up_to(bits.words[2], width - w), w}, size),
                .y = fill_with((range){random_up_to(bits.words[3], height - h), h}, size)};
        }
    }
    int64_t w = min_i64(width, round_even((double)height * most_ratio));
    int64_t h = min_i64(height, round_even((double)width * most_ratio));
    return (framing){.x = fill_with((range){(width - w) / 2, w}, size),
                     .y = fill_with((range){(height - h) / 2, h}, size)};
}

static framing choose_framing(const preprocessing *p, int64_t width, int64_t height,
                              const sample_context *context) {
    if (p->resize == 0) {
        return (framing){.x = fill_with((range){0, width}, p->shape.dims[2]),
                         .y = fill_with((range){0, height}, p->shape.dims[1])};
    }
    int64_t size = p->shape.dims[1];
    int64_t short_side = min_i64(width, height);
    framing f = {.x = centre_of(width, short_side, p->resize, size),
                 .y = centre_of(height, short_side, p->resize, size)};
    if (!context->training || p->augment == TRGA_AUGMENT_NONE) {
        return f;
    }
    philox_block bits = philox(context->random_key, philox_counter(0, 0));
    if (p->augment == TRGA_AUGMENT_CROP_FLIP) {
        shift_at_random(&f.x, p, bits.words[0]);
        shift_at_random(&f.y, p, bits.words[1]);
    } else {
        f = crop_at_random(width, height, size, context->random_key);
    }
    f.mirrors = (bits.words[2] & 1) != 0;
    return f;
}

/* ---- Pixels --------------------------------------------------------------------------------- */

/* By the weights of ITU-R 601, in Pillow's fixed point. */
static pixel_view make_gray(uint8_t *to, const pixel_view *rgb) {
    for (int64_t y = 0; y < rgb->height; y++) {
        for (int64_t x = 0; x < rgb->width; x++) {
            const uint8_t *red = rgb->pixels + y * rgb->y_step + x * rgb->x_step;
            int sum =
                red[0] * 19595 + red[rgb->channel_step] * 38470 + red[2 * rgb->channel_step] * 7471;
            to[y * rgb->width + x] = (uint8_t)((sum + 0x8000) >> 16);
        }
    }
    return (pixel_view){to, rgb->width, rgb->height, 1, .x_step = 1, .y_step = rgb->width};
}

/* One plane serves every channel. */
static void write_levels(void *to, bool as_bytes, const preprocessing *p, const uint8_t *planes,
                         int64_t plane_count, bool mirrors) {
    int64_t height = p->shape.dims[1];
    int64_t width = p->shape.dims[2];
    uint8_t *restrict bytes = to;
    float *restrict floats = to;
    for (int64_t c = 0; c < p->shape.dims[0]; c++) {
        for (int64_t y = 0; y < height; y++) {
            const uint8_t *row = planes + (c % plane_count * height + y) * width;
            for (int64_t x = 0; as_bytes && x < width; x++) {
                *bytes++ = row[mirrors ? width - 1 - x : x];
            }
            for (int64_t x = 0; !as_bytes && x < width; x++) {
                *floats++ = p->levels[c][row[mirrors ? width - 1 - x : x]];
            }
        }
    }
}

static trga_status render(void *to, bool as_bytes, const preprocessing *p, pixel_view from,
                          framing f) {
    bool needs_gray = from.channels > p->shape.dims[0];
    int64_t plane_bytes = shape_elements(&p->shape);
    uint8_t *planes = NULL;
    TRY(ALLOCATE(planes, plane_bytes + (needs_gray ? from.width * from.height : 0)));
    if (needs_gray) {
        from = make_gray(planes + plane_bytes, &from);
    }
    trga_status status = resample(planes, &from, f.x, f.y, p->filter);
    if (status == TRGA_OK) {
        write_levels(to, as_bytes, p, planes, from.channels, f.mirrors);
    }
    memory_free(planes);
    return status;
}

/* ---- Files ---------------------------------------------------------------------------------- */

/* A decoder shrinks with a cruder filter, whose traces vanish if ours still halves the result. */
static int64_t harmless_shrink(resample_axis axis) {
    return axis.crop.count / (2 * axis.resized);
}

trga_status preprocess_file(void *to, const preprocessing *p, const uint8_t *file, size_t size,
                            const sample_context *context) {
    image whole;
    image decoded;
    TRY(image_measure(&whole, file, size));
    framing f = choose_framing(p, whole.width, whole.height, context);
    int64_t shrink = min_i64(harmless_shrink(f.x), harmless_shrink(f.y));
    TRY(image_decode(&decoded, file, size, (int)max_i64(shrink, 1)));
    f.x.shrink = f.y.shrink = decoded.shrink;
    f.x.crop.first += decoded.left;
    f.y.crop.first += decoded.top;
    pixel_view view = {decoded.pixels,
                       decoded.width,
                       decoded.height,
                       decoded.channels,
                       .x_step = decoded.channels,
                       .y_step = (int64_t)decoded.channels * decoded.width,
                       .channel_step = 1};
    trga_status status = render(to, context->wants_bytes, p, view, f);
    memory_free(decoded.pixels);
    return status;
}

/* ---- Arrays --------------------------------------------------------------------------------- */

bool array_pixels(pixel_view *view, const sample_array *array, int64_t index) {
    trga_shape shape = array->shape.rank == 2 ? shape_with(&array->shape, 0, 1) : array->shape;
    const int64_t *dims = shape.dims;
    const uint8_t *pixels = array->elements + (size_t)index * sample_array_stride(array);
    if (array->dtype != TRGA_U8 || shape.rank != 3) {
        return false;
    }
    if (holds_an_image(&shape)) {
        *view = (pixel_view){pixels, dims[2], dims[1], dims[0], 1, dims[2], dims[1] * dims[2]};
    } else {
        *view = (pixel_view){pixels, dims[1], dims[0], dims[2], dims[2], dims[1] * dims[2], 1};
    }
    return (view->channels == 1 || view->channels == 3) &&
           max_i64(view->width, view->height) <= IMAGE_LONGEST_SIDE;
}

trga_status preprocess_array(void *to, const preprocessing *p, const sample_array *array,
                             int64_t index, const sample_context *context) {
    int64_t count = shape_elements(&p->shape);
    pixel_view view;
    if ((p->divide_by == 0 || count != shape_elements(&array->shape)) &&
        array_pixels(&view, array, index)) {
        return render(to, context->wants_bytes, p, view,
                      choose_framing(p, view.width, view.height, context));
    }
    const uint8_t *from = array->elements + (size_t)index * sample_array_stride(array);
    if (context->wants_bytes) {
        memcpy(to, from, (size_t)count);
        return TRGA_OK;
    }
    float *floats = to;
    if (array->dtype == TRGA_U8) {
        for (int64_t i = 0; i < count; i++) {
            floats[i] = p->levels[0][from[i]];
        }
        return TRGA_OK;
    }
    dtype_convert(to, TRGA_F32, from, array->dtype, count);
    for (int64_t i = 0; i < count; i++) {
        floats[i] /= p->divide_by;
    }
    return TRGA_OK;
}
