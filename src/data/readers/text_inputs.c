/* Texts for prediction: the rows of a table, or the lines of any other file. */
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "data/readers/input_stream.h"
#include "data/readers/table_source.h"
#include "data/readers/text_table.h"

typedef struct text_inputs {
    input_stream stream;
    const input_source *source;
    text_table table;
    text_stream *lines; /* in place of the table */
    char *line;
    tally bad_lines;
    file_path name;
} text_inputs;

/* NOLINTNEXTLINE(readability-non-const-parameter): other streams write the sample */
static trga_status next_row(input_stream *stream, float *sample, bool *ended) {
    (void)sample;
    text_inputs *t = (text_inputs *)stream;
    TRY(text_table_next(&t->table));
    *ended = t->table.rows.row.line == 0;
    if (*ended) {
        table_rows_report(&t->table.rows);
    }
    t->name = path_format("%s:%" PRId64, t->source->path, t->table.rows.row.line);
    stream->cells = t->table.rows.row.cells;
    memcpy((void *)stream->texts, (const void *)t->table.texts, sizeof stream->texts);
    return TRGA_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): other streams write the sample */
static trga_status next_line(input_stream *stream, float *sample, bool *ended) {
    (void)sample;
    text_inputs *t = (text_inputs *)stream;
    const char *path = t->source->path;
    text_line line;
    TRY(text_stream_next(&line, t->lines));
    while (!line.is_text) {
        if (!t->source->skip_bad) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 ": " NOT_TEXT
                        ", or leave out such lines with --skip-bad",
                        path, line.number);
        }
        tally_add(&t->bad_lines, "line %" PRId64, line.number);
        TRY(text_stream_next(&line, t->lines));
    }
    *ended = line.length == 0;
    if (*ended) {
        tally_log(&t->bad_lines, TRGA_LOG_WARNING, path, "lines that are not text are left out");
    }
    size_t length = strcspn(line.chars, "\n");
    memcpy(t->line, line.chars, length);
    t->line[length] = '\0';
    t->name = path_format("%s:%" PRId64, path, line.number);
    return TRGA_OK;
}

static void close_inputs(input_stream *stream) {
    text_inputs *t = (text_inputs *)stream;
    table_rows_close(&t->table.rows);
    text_stream_close(t->lines);
    memory_free(t->line);
    memory_free(t);
}

static trga_status start(text_inputs *t, const text_settings *s) {
    const char *path = t->source->path;
    t->stream = (input_stream){.close = close_inputs, .name = t->name.chars};
    if (text_file_ends_in(path, TABLE_ENDINGS) ||
        (s->texts[0] != NULL && csv_begins_as_table(path, s->texts[0]))) {
        TRY(text_table_open(&t->table, path, s, false, t->source->skip_bad));
        t->stream.next = next_row;
        t->stream.column_count = t->table.rows.file.column_count;
        t->stream.columns = t->table.rows.file.columns;
        return TRGA_OK;
    }
    if (s->texts[1] != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has one text per line, but the model takes pairs; give it a table with a "
                    "column \"%s\"",
                    path, s->texts[1]);
    }
    TRY(ALLOCATE(t->line, CSV_LONGEST_RECORD + 1));
    t->stream.next = next_line;
    t->stream.texts[0] = t->line;
    return text_stream_open(&t->lines, path, CSV_LONGEST_RECORD, TEXT_PROSE);
}

trga_status text_inputs_open(input_stream **opened, const input_source *source,
                             const text_settings *settings) {
    *opened = NULL;
    text_inputs *t = NULL;
    TRY(ALLOCATE(t, 1));
    t->source = source;
    trga_status status = start(t, settings);
    if (status != TRGA_OK) {
        close_inputs(&t->stream);
        return status;
    }
    *opened = &t->stream;
    return TRGA_OK;
}
