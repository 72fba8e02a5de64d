/* Inputs for prediction from image files, and from files of arrays. */
#include <inttypes.h>

#include "base/log.h"
#include "base/shape.h"
#include "data/readers/array_source.h"
#include "data/readers/folder_walk.h"
#include "data/readers/image_source.h"
#include "data/readers/input_stream.h"
#include "formats/idx.h"
#include "formats/image.h"
#include "formats/npy.h"

typedef struct image_stream {
    input_stream base;
    input_source source;
    arena memory;
    preprocessing preprocessing;
    int64_t seen; /* samples, good or bad */

    /* Of image files. */
    folder_walk walk;
    int64_t skipped, other_formats;

    /* Of an array: all its samples or, while `descriptor` is open, room for one. */
    sample_array array;
    int descriptor;
    npy_header header;
    int64_t sample_count;
    file_path name;
} image_stream;

static const sample_context unaugmented = {.training = false};

/* ---- Image files ---------------------------------------------------------------------------- */

/* Sets the stream's name to the next file's path, or to NULL. */
static trga_status find_file(image_stream *s) {
    bool found = s->walk.relative == NULL && s->seen == 0;
    s->base.name = found ? s->source.path : NULL;
    while (s->base.name == NULL && s->walk.depth > 0) {
        TRY(walk_next(&found, &s->walk));
        s->other_formats += found && path_ends_in(s->walk.relative, OTHER_IMAGE_ENDINGS);
        if (found && path_ends_in(s->walk.relative, IMAGE_ENDINGS)) {
            s->base.name = s->walk.path.chars;
        }
    }
    return TRGA_OK;
}

static trga_status read_file(float *sample, const image_stream *s) {
    char *bytes = NULL;
    size_t size = 0;
    TRY(file_read(&bytes, &size, s->base.name, IMAGE_LARGEST_FILE));
    trga_status status =
        preprocess_file(sample, &s->preprocessing, (const uint8_t *)bytes, size, &unaugmented);
    memory_free(bytes);
    if (status != TRGA_OK) {
        error_prefix("%s", s->base.name);
    }
    return status;
}

static trga_status end_files(const image_stream *s) {
    warn_of_other_formats(s->source.path, s->other_formats);
    if (s->skipped > 0) {
        log_line(TRGA_LOG_WARNING, "%s: skipped %" PRId64 " of %" PRId64 " images", s->source.path,
                 s->skipped, s->seen);
    }
    return s->seen > 0
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "%s holds no JPEG or PNG image; name a folder that does",
                      s->source.path);
}

static trga_status next_file(input_stream *stream, float *sample, bool *ended) {
    image_stream *s = (image_stream *)stream;
    for (;; s->skipped++) {
        TRY(find_file(s));
        *ended = stream->name == NULL;
        if (*ended) {
            return end_files(s);
        }
        s->seen++;
        trga_status status = read_file(sample, s);
        if (status == TRGA_OK || status == TRGA_ERROR_MEMORY || !s->source.skip_bad) {
            return advise_on_bad_image(status);
        }
        log_line(TRGA_LOG_WARNING, "skipped %s", trga_error_message());
    }
}

/* ---- Arrays --------------------------------------------------------------------------------- */

static trga_status next_of_array(input_stream *stream, float *sample, bool *ended) {
    image_stream *s = (image_stream *)stream;
    *ended = s->seen == s->sample_count;
    if (*ended) {
        return TRGA_OK;
    }
    int64_t index = s->seen++;
    s->name = path_format("%s[%" PRId64 "]", s->source.path, index);
    stream->name = s->name.chars;
    size_t stride = sample_array_stride(&s->array);
    sample_array one = s->array;
    one.count = 1;
    if (s->descriptor >= 0) {
        TRY(file_read_at(s->descriptor, s->source.path, one.elements, stride,
                         s->header.size + (uint64_t)index * stride));
    } else {
        one.elements += (size_t)index * stride;
    }
    TRY(array_check_finite(&one, s->source.path, index));
    return preprocess_array(sample, &s->preprocessing, &one, 0, &unaugmented);
}

/* Samples that lie in the file as they will in memory are read one at a time. */
static trga_status open_npy(image_stream *s) {
    uint64_t size = 0;
    TRY(file_open(&s->descriptor, &size, s->source.path));
    npy_input input = npy_input_of_file(&s->descriptor, size);
    trga_status status = npy_read_header(&s->header, &input);
    if (status == TRGA_OK && (s->header.is_big_endian || s->header.is_column_major)) {
        status = npy_read(&s->array, &input);
        file_close(s->descriptor);
        s->descriptor = -1;
    } else if (status == TRGA_OK) {
        s->array = (sample_array){s->header.dtype, s->header.shape.dims[0],
                                  .shape = shape_without(&s->header.shape, 0)};
        s->array.size = sample_array_stride(&s->array);
        status = sample_array_allocate(&s->array);
    }
    if (status != TRGA_OK) {
        error_prefix("%s", s->source.path);
    }
    return status;
}

static trga_status open_array(image_stream *s) {
    const char *path = s->source.path;
    TRY(path_ends_in(path, ".npy") ? open_npy(s) : idx_read(&s->array, path));
    s->sample_count = s->array.count;
    s->base.next = next_of_array;
    const trga_shape *wanted = &s->preprocessing.shape;
    pixel_view view;
    bool can_resize = array_pixels(&view, &s->array, 0) && holds_an_image(wanted);
    bool can_copy =
        s->preprocessing.divide_by > 0 && shape_elements(&s->array.shape) == shape_elements(wanted);
    if (!can_resize && !can_copy) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has samples of %s %s, but the model takes %s%s; its first dimension must "
                    "count such samples",
                    path, trga_dtype_name(s->array.dtype), shape_text(&s->array.shape).chars,
                    s->preprocessing.divide_by > 0 ? "" : "images of U8, to make ",
                    shape_text(wanted).chars);
    }
    return TRGA_OK;
}

/* ---- Opening -------------------------------------------------------------------------------- */

static void close_stream(input_stream *stream) {
    image_stream *s = (image_stream *)stream;
    walk_end(&s->walk);
    file_close(s->descriptor);
    memory_free(s->array.contents);
    arena_release(&s->memory);
    memory_free(s);
}

/* A model that does not say is taken to want what training would give it by default. */
static trga_status choose_preprocessing(image_stream *s) {
    const trga_shape *shape = &s->source.sample_shape;
    trga_dataset_options options = {.preprocessing = s->source.preprocessing};
    bool takes_rgb = holds_an_image(shape) && shape->dims[0] == 3;
    if (options.preprocessing == NULL && takes_rgb) {
        options.image_size = (int)min_i64(shape->dims[1], LARGEST_IMAGE_SIZE);
    }
    TRY(preprocessing_create(&s->preprocessing, &options, takes_rgb ? NULL : DIVIDE_BY_255, shape,
                             &s->memory));
    if (!shape_equal(&s->preprocessing.shape, shape)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model takes samples of %s, but its preprocessing makes %s; save it with "
                    "the preprocessing that it was trained with",
                    shape_text(shape).chars, shape_text(&s->preprocessing.shape).chars);
    }
    return TRGA_OK;
}

static trga_status begin(image_stream *s) {
    s->source.path = arena_copy_string(&s->memory, s->source.path);
    const char *path = s->source.path;
    TRY(path != NULL ? choose_preprocessing(s) : TRGA_ERROR_MEMORY);
    bool is_folder = path_is_folder(path);
    if (!is_folder && (path_ends_in(path, ".npy") || idx_recognizes(path))) {
        return open_array(s);
    }
    if (!is_folder && path_ends_in(path, ".npz .bin " TAR_ENDINGS)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is an archive; name images, a folder of them, or an .npy or IDX file",
                    path);
    }
    if (!holds_an_image(&s->preprocessing.shape)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: the model takes samples of %s, which are not images; name an .npy file",
                    path, shape_text(&s->preprocessing.shape).chars);
    }
    return is_folder ? walk_begin(&s->walk, path) : TRGA_OK;
}

trga_status image_stream_open(input_stream **opened, const input_source *source) {
    *opened = NULL;
    image_stream *s = NULL;
    TRY(ALLOCATE(s, 1));
    s->base = (input_stream){.next = next_file, .close = close_stream};
    s->source = *source;
    s->descriptor = -1;
    trga_status status = begin(s);
    if (status != TRGA_OK) {
        close_stream(&s->base);
        return status;
    }
    *opened = &s->base;
    return TRGA_OK;
}
