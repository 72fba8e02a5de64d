/* JPEG, through libjpeg, which reports a failure by jumping out. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/memory.h"
#include "formats/image_codec.h"

/* Each scan of a progressive file costs a pass over the image, however few bytes it has. */
enum { MOST_SCANS = 100 };

typedef struct jpeg_job {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
} jpeg_job;

static void on_error(j_common_ptr jpeg) {
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    error_set("its JPEG data cannot be decoded (%s)", reason);
    longjmp(((jpeg_job *)jpeg)->escape, 1);
}

/* Like Pillow, it puts up with every flaw that libjpeg can, but for a file that ends early. */
static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF) {
        error_set("its JPEG data is truncated");
        longjmp(((jpeg_job *)jpeg)->escape, 1);
    }
}

static void on_progress(j_common_ptr jpeg) {
    jpeg_job *job = (jpeg_job *)jpeg;
    if (job->jpeg.input_scan_number > MOST_SCANS) {
        error_set("its JPEG data has more than the limit of %d scans", MOST_SCANS);
        longjmp(job->escape, 1);
    }
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg) {
    static const char label[6] = "Exif\0";
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m != NULL; m = m->next) {
        if (m->data_length >= sizeof label && memcmp(m->data, label, sizeof label) == 0) {
            return exif_orientation(m->data + sizeof label, m->data_length - sizeof label);
        }
    }
    return 0;
}

/* In place. The file holds 255 less each ink, as Adobe's programs write it. */
static void convert_cmyk(image *picture) {
    size_t count = (size_t)picture->width * (size_t)picture->height;
    for (size_t i = 0; i < count; i++) {
        int white = picture->pixels[4 * i + 3];
        for (size_t c = 0; c < 3; c++) {
            int ink = 255 - picture->pixels[4 * i + c];
            picture->pixels[3 * i + c] = (uint8_t)(white - (ink * white + 127) / 255);
        }
    }
    picture->channels = 3;
}

static trga_status read_pixels(struct jpeg_decompress_struct *jpeg, decoding *d) {
    int channels = jpeg->num_components;
    jpeg->out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 4 ? JCS_CMYK : JCS_RGB;
    jpeg->scale_num = 1;
    jpeg->scale_denom = d->shrink >= 8 ? 8 : d->shrink >= 4 ? 4 : d->shrink >= 2 ? 2 : 1;
    (void)jpeg_start_decompress(jpeg);

    size_t row_bytes = (size_t)jpeg->output_width * (size_t)jpeg->output_components;
    d->stored = (image){.width = (int)jpeg->output_width,
                        .height = (int)jpeg->output_height,
                        .channels = jpeg->output_components,
                        .pixels = memory_allocate_aligned(row_bytes * jpeg->output_height),
                        .shrink = (int)jpeg->scale_denom};
    if (d->stored.pixels == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = d->stored.pixels + jpeg->output_scanline * row_bytes;
        (void)jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (channels == 4) {
        convert_cmyk(&d->stored);
    }
    return TRGA_OK;
}

static trga_status read_file(jpeg_job *job, decoding *d) {
    struct jpeg_decompress_struct *jpeg = &job->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &job->progress;
    jpeg_mem_src(jpeg, d->file, d->size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    (void)jpeg_read_header(jpeg, TRUE);
    d->orientation = find_orientation(jpeg);
    TRY(decoding_set_size(d, jpeg->image_width, jpeg->image_height));
    return d->shrink > 0 ? read_pixels(jpeg, d) : TRGA_OK;
}

static trga_status read_guarded(jpeg_job *job, decoding *d) {
    if (setjmp(job->escape) != 0) {
        return job->errors.msg_code == JERR_OUT_OF_MEMORY ? TRGA_ERROR_MEMORY : TRGA_ERROR_INVALID;
    }
    return read_file(job, d);
}

trga_status decode_jpeg(decoding *d) {
    jpeg_job job = {.progress.progress_monitor = on_progress};
    job.jpeg.err = jpeg_std_error(&job.errors);
    job.errors.error_exit = on_error;
    job.errors.emit_message = on_message;
    trga_status status = read_guarded(&job, d);
    jpeg_destroy_decompress(&job.jpeg);
    return status;
}
