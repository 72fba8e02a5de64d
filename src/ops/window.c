#include "ops/window.h"

#include <inttypes.h>

trga_status window_slide(trga_shape *image, const window *w) {
    if (image->rank != 4 || image->dims[1] <= 0 || image->dims[2] <= 0 || image->dims[3] <= 0) {
        return FAIL(TRGA_ERROR_INVALID, "the input is %s, not [batch, channels, height, width]",
                    shape_text(image).chars);
    }
    trga_shape result = *image;
    for (int axis = 0; axis < 2; axis++) {
        if (w->kernel[axis] < 1 || w->stride[axis] < 1 || w->dilation[axis] < 1 ||
            w->padding[axis] < 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "kernel, stride and dilation must be positive, and padding not negative");
        }
        int64_t length = image->dims[2 + axis];
        int64_t reach = w->dilation[axis] * (w->kernel[axis] - 1) + 1;
        int64_t room = length + 2 * w->padding[axis] - reach;
        int64_t count =
            (room + w->stride[axis] + (w->ceil_mode ? w->stride[axis] - 1 : 0)) / w->stride[axis];
        if (w->ceil_mode && window_source(w, axis, count - 1, 0) >= length) {
            count--; /* a window may not begin beyond the image */
        }
        if (count < 1) {
            return FAIL(TRGA_ERROR_INVALID,
                        "a %" PRId64 "x%" PRId64 " window does not fit in the image %s",
                        w->kernel[0], w->kernel[1], shape_text(image).chars);
        }
        result.dims[2 + axis] = count;
    }
    *image = result;
    return TRGA_OK;
}
