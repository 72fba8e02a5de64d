/* Unlabelled inputs for prediction, read one at a time and in order, in constant memory. */
#ifndef TRIGA_DATA_READERS_INPUT_STREAM_H
#define TRIGA_DATA_READERS_INPUT_STREAM_H

#include "data/readers/text_settings.h"

/* A reader's own struct begins with this one. Its strings are valid until the next call. */
typedef struct input_stream {
    /* Writes the next sample as the model takes it, or sets `ended`. Text goes in `texts`. */
    trga_status (*next)(struct input_stream *stream, float *sample, bool *ended);
    void (*close)(struct input_stream *stream);

    const char *name; /* of the latest sample: its path, or its file and line */

    /* Of a table: the header, from when it is open, and the latest row, in UTF-8. */
    int column_count;
    const char *const *columns;
    const char *const *cells;

    const char *texts[2]; /* the second may be NULL */
} input_stream;

typedef struct input_source {
    const char *path;
    const char *preprocessing; /* the model's */
    trga_shape sample_shape;
    bool skip_bad;
} input_source;

/* An image, a folder of them at any depth, or an array file. */
trga_status image_stream_open(input_stream **opened, const input_source *source);

trga_status table_stream_open(input_stream **opened, const input_source *source);

/* A table's rows, or another file's lines. Borrows `source`. */
trga_status text_inputs_open(input_stream **opened, const input_source *source,
                             const text_settings *settings);

#endif
