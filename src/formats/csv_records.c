#include "formats/csv_records.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "formats/csv_cell.h"

struct csv_records {
    const char *path;
    text_stream *text;
    char delimiter;
    text_mode mode;
    bool ignores_quotes;
    bool has_bare_quote; /* which a writer that quotes would not have left */

    /* Whole lines that are in no record yet, and a NUL, are at `start` in the window. */
    size_t start, end;
    int64_t line;      /* the first of them */
    bool last_is_text; /* if not, no more are read until it is in a record */

    /* The record being cut. */
    size_t at; /* from `start` */
    char *out;
    int count;
    const char *fault;

    char window[CSV_LONGEST_RECORD + 2];
    char chars[CSV_LONGEST_RECORD + 2];
    const char *cells[CSV_MOST_CELLS];
};

trga_status csv_records_open(csv_records **opened, const char *path, text_mode mode) {
    TRY(ALLOCATE(*opened, 1));
    (*opened)->path = path;
    (*opened)->mode = mode;
    trga_status status = text_stream_open(&(*opened)->text, path, CSV_LONGEST_RECORD, mode);
    if (status != TRGA_OK) {
        memory_free(*opened);
        *opened = NULL;
    }
    return status;
}

void csv_records_close(csv_records *records) {
    if (records != NULL) {
        text_stream_close(records->text);
        memory_free(records);
    }
}

trga_status csv_records_start(csv_records *r, char delimiter) {
    r->delimiter = delimiter;
    r->start = r->end = 0;
    r->window[0] = '\0';
    r->line = 1;
    r->last_is_text = true;
    return text_stream_rewind(r->text);
}

static char peek(const csv_records *r) {
    return r->window[r->start + r->at];
}

/* Adds a line to the window if the record has used it up. */
static trga_status extend(csv_records *r) {
    if (peek(r) != '\0' || !r->last_is_text) {
        return TRGA_OK;
    }
    text_line line;
    TRY(text_stream_next(&line, r->text));
    if (r->at + line.length > CSV_LONGEST_RECORD + 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: line %" PRId64 " opens a quote that is not closed within the limit of %s; "
                    "close or remove it",
                    r->path, r->line, text_bytes(CSV_LONGEST_RECORD).chars);
    }
    if (r->start > 0) {
        memmove(r->window, r->window + r->start, r->at);
        r->start = 0;
    }
    memcpy(r->window + r->at, line.chars, line.length + 1);
    r->end = r->at + line.length;
    r->last_is_text = line.is_text;
    return TRGA_OK;
}

static bool ends_cell(const csv_records *r) {
    return peek(r) == r->delimiter || peek(r) == '\n' || peek(r) == '\0';
}

static void skip_spaces(csv_records *r) {
    while (!ends_cell(r) && (peek(r) == ' ' || peek(r) == '\t')) {
        r->at++;
    }
}

/* Lines that a bad quote ran over are cut one by one, so that none is scanned again and again. */
static trga_status cut_quoted(csv_records *r) {
    for (r->at++;; r->at++) {
        TRY(extend(r));
        if (peek(r) == '\0' || (peek(r) == '\n' && r->start + r->at + 1 < r->end)) {
            r->fault = "it opens a quote that is never closed; close or remove it";
            return TRGA_OK;
        }
        if (peek(r) == '"') {
            r->at++;
            if (peek(r) != '"') {
                break;
            }
        }
        *r->out++ = peek(r);
    }
    skip_spaces(r);
    if (!ends_cell(r)) {
        r->fault = "a quoted field goes on after its closing quote; close the quote where the "
                   "field ends, and double each quote inside it";
    }
    return TRGA_OK;
}

/* Leaves `at` on the record's line end. */
static trga_status cut_record(csv_records *r, bool has_quotes) {
    r->out = r->chars;
    r->count = 0;
    r->fault = NULL;
    for (r->at = 0;; r->at++) {
        if (r->count == CSV_MOST_CELLS) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 " has more than the limit of %d fields; keep fewer",
                        r->path, r->line, CSV_MOST_CELLS);
        }
        char *cell = r->out;
        skip_spaces(r);
        if (has_quotes && peek(r) == '"') {
            TRY(cut_quoted(r));
        }
        for (; !ends_cell(r); r->at++) {
            r->has_bare_quote |= peek(r) == '"';
            *r->out++ = peek(r);
        }
        *r->out++ = '\0';
        r->cells[r->count++] = cell_trim(cell);
        if (r->fault != NULL || peek(r) != r->delimiter) {
            return TRGA_OK;
        }
    }
}

trga_status csv_records_next(csv_record *record, csv_records *r) {
    *record = (csv_record){.cells = r->cells};
    r->at = 0;
    TRY(extend(r));
    if (peek(r) == '\0') {
        return TRGA_OK;
    }
    TRY(cut_record(r, !r->ignores_quotes));
    if (r->fault != NULL) {
        /* Tab-separated files are often written without quoting, so there a quote is just text. */
        record->fault = r->delimiter != '\t' ? r->fault : NULL;
        TRY(cut_record(r, false));
    }
    record->line = r->line;
    record->count = r->count;
    for (size_t i = 0; i < r->at; i++) {
        r->line += r->window[r->start + i] == '\n';
    }
    r->line++;
    r->start += r->at + (peek(r) == '\n');
    if (r->start == r->end && !r->last_is_text) {
        record->fault =
            r->mode != TEXT_DATA
                ? NOT_TEXT
                : "it holds a control character, or bytes that are not text; remove them, "
                  "and save the file as UTF-8";
        r->last_is_text = true;
    }
    return TRGA_OK;
}

/* Whether a record of several lines is rather that many rows, whose quotes happen to pair up. */
static bool is_several_rows(const csv_record *record) {
    int64_t line_ends = 0;
    int64_t tabs = 0;
    for (int i = 0; i < record->count; i++) {
        for (const char *c = record->cells[i]; *c != '\0'; c++) {
            line_ends += *c == '\n';
            tabs += *c == '\t';
        }
    }
    return tabs > 0 && tabs == line_ends * (record->count - 1);
}

/* A quote that runs past the limit is bare too. Other failures are met again with the rows. */
void csv_records_judge_quotes(csv_records *r) {
    csv_record record;
    r->has_bare_quote = false;
    do {
        r->ignores_quotes = csv_records_next(&record, r) != TRGA_OK || r->has_bare_quote ||
                            is_several_rows(&record);
    } while (!r->ignores_quotes && record.line != 0);
}
