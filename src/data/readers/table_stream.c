/* A table's rows as a trained model takes them, one at a time. */
#include <inttypes.h>

#include "base/file.h"
#include "base/shape.h"
#include "data/readers/input_stream.h"
#include "data/readers/table_encoding.h"

typedef struct table_stream {
    input_stream stream;
    char *path;
    table_encoding encoding;
    table_rows rows;
    float *codes;
    file_path name;
} table_stream;

static trga_status next_row(input_stream *stream, float *sample, bool *ended) {
    table_stream *t = (table_stream *)stream;
    do {
        TRY(table_rows_next(&t->rows));
        *ended = t->rows.row.line == 0;
        if (*ended) {
            table_rows_report(&t->rows);
            t->rows.bad_lines.count = 0;
            return TRGA_OK;
        }
        TRY(table_encoding_read(t->codes, &t->encoding, &t->rows));
    } while (t->rows.is_bad);
    table_encoding_expand(sample, &t->encoding, t->codes);
    t->name = path_format("%s:%" PRId64, t->path, t->rows.row.line);
    stream->name = t->name.chars;
    stream->cells = t->rows.row.cells;
    return TRGA_OK;
}

static void close_table(input_stream *stream) {
    table_stream *t = (table_stream *)stream;
    table_rows_close(&t->rows);
    table_encoding_release(&t->encoding);
    memory_free(t->codes);
    memory_free(t->path);
    memory_free(t);
}

static trga_status start(table_stream *t, const input_source *source) {
    trga_status status = table_encoding_parse(&t->encoding, source->preprocessing);
    if (status != TRGA_OK) {
        error_prefix("%s", source->path);
        return status;
    }
    if (shape_elements(&source->sample_shape) != t->encoding.feature_count) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model takes samples of shape %s, but its preprocessing makes %" PRId64
                    " features; use the one that the model was saved with",
                    shape_text(&source->sample_shape).chars, t->encoding.feature_count);
    }
    t->path = memory_copy_string(source->path);
    TRY(t->path != NULL ? ALLOCATE(t->codes, t->encoding.column_count) : TRGA_ERROR_MEMORY);
    TRY(table_rows_open(&t->rows, t->path, t->encoding.columns[0].name, TEXT_DATA,
                        source->skip_bad));
    t->stream = (input_stream){.next = next_row,
                               .close = close_table,
                               .name = t->path,
                               .column_count = t->rows.file.column_count,
                               .columns = t->rows.file.columns};
    return table_encoding_bind(&t->encoding, &t->rows.file);
}

trga_status table_stream_open(input_stream **opened, const input_source *source) {
    *opened = NULL;
    table_stream *t = NULL;
    TRY(ALLOCATE(t, 1));
    trga_status status = start(t, source);
    if (status != TRGA_OK) {
        close_table(&t->stream);
        return status;
    }
    *opened = &t->stream;
    return TRGA_OK;
}
