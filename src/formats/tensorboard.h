/* TensorBoard's event files: Event messages, each framed as a TFRecord. Nothing here allocates. */
#ifndef TRIGA_FORMATS_TENSORBOARD_H
#define TRIGA_FORMATS_TENSORBOARD_H

#include "base/error.h"

enum { MOST_EVENT_SCALARS = 8, LONGEST_EVENT_TAG = 32 };

typedef struct event_scalar {
    const char *tag;
    double value; /* stored as a float */
} event_scalar;

typedef struct event_record {
    uint8_t bytes[64 + MOST_EVENT_SCALARS * (LONGEST_EVENT_TAG + 16)];
    size_t size;
} event_record;

/* `time` is in seconds since 1970, and does not change the size. A file begins with the first. */
event_record events_version(double time);
event_record events_scalars(double time, int64_t step, const event_scalar *scalars, int count);

/* Where the last whole record ends among the file's first `size` bytes. */
trga_status events_whole_size(uint64_t *whole, int descriptor, const char *path, uint64_t size);

#endif
