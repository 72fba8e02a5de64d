/* Text gathers in one share for each core. When all are full, they are tokenized at once. */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "data/readers/corpus.h"
#include "data/readers/text_table.h"
#include "data/tokenizers/buffers.h"

enum { PIECE_BYTES = 64 << 10, SHARE_BYTES = 1 << 20, LONGEST_WORD = 64 << 20, MOST_SHARES = 64 };

typedef struct share {
    const trga_tokenizer *tokenizer;
    text_buffer text; /* with a NUL between documents */
    tokenizer_scratch *scratch;
    token_list tokens;
    saved_error error;
} share;

typedef struct tokenizing {
    const corpus *corpus;
    token_sink take;
    void *user;
    share shares[MOST_SHARES];
    int share_count, filling;
    text_buffer rest; /* on its way from one share to the next */
    size_t due;       /* the length at which to look for the end of the share being filled */
    char last;        /* the latest byte of text, or NUL before the first */
    bool is_new_document;
    const char *path;
    uint64_t skipped;
} tokenizing;

static trga_status add_end_of_text(share *s) {
    int32_t id = tokenizer_role_id(s->tokenizer, TOKEN_END_OF_TEXT);
    if (id != NO_TOKEN) {
        TRY(RESERVE(&s->tokens, ids, 1));
        s->tokens.ids[s->tokens.count++] = id;
    }
    return TRGA_OK;
}

static trga_status tokenize_share(share *s) {
    TRY(s->scratch == NULL ? tokenizer_scratch_create(&s->scratch, s->tokenizer) : TRGA_OK);
    s->tokens.count = 0;
    for (size_t at = 0; at < s->text.count; at++) {
        size_t length = strnlen(s->text.chars + at, s->text.count - at);
        TRY(tokenizer_append(&s->tokens, s->tokenizer, s->scratch, s->text.chars + at, length));
        at += length;
        TRY(at < s->text.count ? add_end_of_text(s) : TRGA_OK);
    }
    return TRGA_OK;
}

static void *run_share(void *argument) {
    share *s = argument;
    error_save(&s->error, tokenize_share(s));
    return NULL;
}

/* A share whose thread cannot start is done by this one. */
static trga_status flush(tokenizing *t, int count) {
    pthread_t threads[MOST_SHARES];
    int started = 0;
    while (started < count - 1 &&
           thread_start(&threads[started], run_share, &t->shares[started]) == TRGA_OK) {
        started++;
    }
    for (int i = started; i < count; i++) {
        run_share(&t->shares[i]);
    }
    for (int i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
    }
    for (share *s = t->shares; s < t->shares + count; s++) {
        TRY(error_restore(&s->error));
        TRY(t->take(s->tokens.ids, s->tokens.count, t->user));
        s->text.count = 0;
    }
    return TRGA_OK;
}

/* Ends the share where that changes no token, and begins the next with the rest. */
static trga_status end_share(tokenizing *t) {
    share *s = &t->shares[t->filling];
    size_t document = s->text.count;
    while (document > 0 && s->text.chars[document - 1] != '\0') {
        document--;
    }
    size_t cut = document + tokenizer_last_cut(s->tokenizer, s->text.chars + document,
                                               s->text.count - document);
    size_t rest = s->text.count - cut;
    if (rest >= LONGEST_WORD) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has over %s without a break between words; is it a text file?", t->path,
                    text_bytes(LONGEST_WORD).chars);
    }
    t->due = (size_t)max_i64(SHARE_BYTES, 2 * (int64_t)rest);
    t->rest.count = 0;
    TRY(buffer_append(&t->rest, (span){s->text.chars + cut, rest}));
    s->text.count = cut;
    t->filling = (t->filling + 1) % t->share_count;
    TRY(t->filling == 0 ? flush(t, t->share_count) : TRGA_OK);
    return buffer_append(&t->shares[t->filling].text, buffer_span(&t->rest));
}

/* Where no token ends a text, a line end keeps two documents' words apart. */
static trga_status add_text(tokenizing *t, const char *text, size_t length) {
    if (length == 0) {
        return TRGA_OK;
    }
    text_buffer *buffer = &t->shares[t->filling].text;
    if (t->is_new_document && t->last != '\0') {
        bool has_end = t->last == '\n' ||
                       tokenizer_role_id(t->corpus->tokenizer, TOKEN_END_OF_TEXT) != NO_TOKEN;
        TRY(buffer_append(buffer, has_end ? (span){"", 1} : (span){"\n", 2}));
    }
    t->is_new_document = false;
    t->last = text[length - 1];
    TRY(buffer_append(buffer, (span){text, length}));
    return buffer->count >= t->due ? end_share(t) : TRGA_OK;
}

static trga_status add_lines(tokenizing *t, text_stream *stream) {
    tally bad = {.count = 0};
    text_line line;
    t->is_new_document = true;
    do {
        TRY(text_stream_next(&line, stream));
        if (line.is_text) {
            TRY(add_text(t, line.chars, line.length));
        } else if (t->corpus->skip_bad) {
            tally_add(&bad, "line %" PRId64, line.number);
        } else {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 ": " NOT_TEXT
                        ", or leave out such lines with --skip-bad",
                        t->path, line.number);
        }
    } while (line.length > 0);
    tally_log(&bad, TRGA_LOG_WARNING, t->path, "lines that are not text are left out");
    t->skipped += (uint64_t)bad.count;
    return TRGA_OK;
}

static trga_status add_rows(tokenizing *t, text_table *table, const char *column) {
    TRY(text_table_open(table, t->path, &(text_settings){.texts = {column}}, false,
                        t->corpus->skip_bad));
    TRY(text_table_next(table));
    while (table->rows.row.line != 0) {
        t->is_new_document = true;
        TRY(add_text(t, table->texts[0], strlen(table->texts[0])));
        TRY(text_table_next(table));
    }
    table_rows_report(&table->rows);
    t->skipped += (uint64_t)table->rows.bad_lines.count;
    return TRGA_OK;
}

static trga_status add_file(tokenizing *t, const corpus_file *file) {
    t->path = file->path;
    if (file->column != NULL) {
        text_table table;
        trga_status status = add_rows(t, &table, file->column);
        table_rows_close(&table.rows);
        return status;
    }
    text_stream *stream = NULL;
    TRY(text_stream_open(&stream, file->path, PIECE_BYTES, TEXT_PIECES));
    trga_status status = add_lines(t, stream);
    text_stream_close(stream);
    return status;
}

static trga_status tokenize(tokenizing *t) {
    for (int i = 0; i < t->share_count; i++) {
        t->shares[i].tokenizer = t->corpus->tokenizer;
    }
    for (int i = 0; i < t->corpus->file_count; i++) {
        TRY(add_file(t, &t->corpus->files[i]));
    }
    return flush(t, t->filling + 1);
}

trga_status corpus_tokenize(uint64_t *skipped, const corpus *c, token_sink take, void *user) {
    tokenizing *t = NULL;
    TRY(ALLOCATE(t, 1));
    t->corpus = c;
    t->take = take;
    t->user = user;
    t->due = SHARE_BYTES;
    t->share_count = (int)min_i64(system_core_count(), MOST_SHARES);
    trga_status status = tokenize(t);
    *skipped = t->skipped;
    for (share *s = t->shares; s < t->shares + t->share_count; s++) {
        memory_free(s->text.chars);
        tokenizer_scratch_free(s->scratch);
        token_list_release(&s->tokens);
    }
    memory_free(t->rest.chars);
    memory_free(t);
    return status;
}
