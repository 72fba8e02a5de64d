/* Running text for language models. Samples are consecutive blocks of a corpus's tokens. */
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/philox.h"
#include "data/readers/corpus.h"
#include "data/readers/folder_walk.h"
#include "data/readers/table_source.h"
#include "data/readers/text_sample.h"
#include "data/readers/text_source.h"
#include "data/readers/text_table.h"
#include "triga/graph.h"

/* Of a block's tokens, and of those chosen, in percent (Devlin et al., 2019). */
enum { CHOSEN = 15, MASKED = 80, REPLACED = 10 };

typedef struct running_text {
    token_map tokens;
    const token_frame *frame;
    int64_t seq_len, room;
    trga_tokenizer *tokenizer;
    int64_t input_count; /* for TRGA_TASK_LM, the last token is only a target */
} running_text;

static text_sample block(const running_text *r, int64_t index) {
    int64_t first = index * r->room;
    return (text_sample){
        r->frame, r->tokens.ids + first, {(int32_t)min_i64(r->room, r->input_count - first), 0}};
}

static int64_t block_length(const trga_dataset *source, int64_t index) {
    const running_text *r = source->state;
    text_sample sample = block(r, index);
    return text_sample_length(&sample);
}

static trga_status read_shifted(const trga_dataset *source, void *const *fields, int64_t index,
                                const sample_context *context) {
    (void)context;
    const running_text *r = source->state;
    text_sample sample = block(r, index);
    text_sample_write(fields, r->seq_len, &sample, r->tokenizer);
    int64_t *labels = fields[TEXT_TARGET];
    for (int64_t i = 0; i < r->seq_len; i++) {
        labels[i] = i < sample.counts[0] ? sample.ids[i + 1] : TRGA_IGNORE_LABEL;
    }
    return TRGA_OK;
}

static int64_t below(int64_t limit, uint32_t bits) {
    return (int64_t)(((uint64_t)bits * (uint64_t)limit) >> 32);
}

/* A special token in mid-text would give itself away, so it is the next one that is not. */
static int64_t random_token(const trga_tokenizer *tokenizer, uint32_t bits) {
    int64_t size = trga_tokenizer_size(tokenizer);
    int64_t id = below(size, bits);
    while (tokenizer_is_special(tokenizer, id)) {
        id = (id + 1) % size;
    }
    return id;
}

/* Every set of the right size is equally likely (Knuth's selection sampling). It has at least one
 * token, so that a batch has a loss. Outside training, it depends on the block alone. */
static trga_status read_masked(const trga_dataset *source, void *const *fields, int64_t index,
                               const sample_context *context) {
    const running_text *r = source->state;
    text_sample sample = block(r, index);
    text_sample_write(fields, r->seq_len, &sample, r->tokenizer);
    int64_t *ids = fields[INPUT_IDS];
    int64_t *labels = fields[TEXT_TARGET];
    int64_t length = text_sample_length(&sample);
    int64_t candidates = 0;
    for (int64_t i = 0; i < r->seq_len; i++) {
        labels[i] =
            i < length && !tokenizer_is_special(r->tokenizer, ids[i]) ? ids[i] : TRGA_IGNORE_LABEL;
        candidates += labels[i] != TRGA_IGNORE_LABEL;
    }
    uint64_t key =
        context->training ? context->random_key : philox_key(0, RANDOM_AUGMENT, (uint64_t)index);
    int64_t owed = max_i64((candidates * CHOSEN + 50) / 100, 1);
    for (int64_t i = 0; i < length; i++) {
        if (labels[i] == TRGA_IGNORE_LABEL) {
            continue;
        }
        philox_block bits = philox(key, philox_counter((uint64_t)i, 0));
        if (below(candidates--, bits.words[0]) >= owed) {
            labels[i] = TRGA_IGNORE_LABEL;
            continue;
        }
        owed--;
        int64_t fate = below(100, bits.words[1]);
        if (fate < MASKED) {
            ids[i] = tokenizer_role_id(r->tokenizer, TOKEN_MASK);
        } else if (fate < MASKED + REPLACED) {
            ids[i] = random_token(r->tokenizer, bits.words[2]);
        }
    }
    return TRGA_OK;
}

static void release_running(void *state) {
    running_text *r = state;
    corpus_unmap(&r->tokens);
    trga_tokenizer_free(r->tokenizer);
    memory_free(r);
}

/* ---- The files ------------------------------------------------------------------------------ */

typedef struct listing {
    corpus corpus;
    text_settings settings;
    bool has_table;
    arena memory;
    folder_walk walk;
} listing;

/* The first table decides the column for all. */
static trga_status choose_column(listing *l, const char *path) {
    text_table table;
    trga_status status = text_table_open(&table, path, &l->settings, false, false);
    if (status == TRGA_OK) {
        l->settings.texts[0] =
            arena_copy_string(&l->memory, text_table_column(&table, table.columns[0]));
        status = l->settings.texts[0] != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
    }
    table_rows_close(&table.rows);
    return status;
}

static trga_status list_file(listing *l, const char *path) {
    bool is_table = text_file_ends_in(path, TABLE_ENDINGS);
    TRY(is_table && l->settings.texts[0] == NULL ? choose_column(l, path) : TRGA_OK);
    l->has_table |= is_table;
    corpus_file *file = ARENA_APPEND(&l->memory, l->corpus.files, l->corpus.file_count);
    TRY(file != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *file =
        (corpus_file){arena_copy_string(&l->memory, path), is_table ? l->settings.texts[0] : NULL};
    return file->path != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* A .json file among others is more often metadata than text. */
static bool is_named_as_text(const char *path) {
    return text_file_ends_in(path, PLAIN_TEXT_ENDINGS " " TABLE_ENDINGS) &&
           !text_file_ends_in(path, ".json");
}

static trga_status list_folder(listing *l, const char *path) {
    tally others = {.count = 0};
    bool found = false;
    TRY(walk_begin(&l->walk, path));
    TRY(walk_next(&found, &l->walk));
    while (found) {
        if (is_named_as_text(l->walk.relative)) {
            TRY(list_file(l, l->walk.path.chars));
        } else {
            tally_add(&others, "%s", l->walk.relative);
        }
        TRY(walk_next(&found, &l->walk));
    }
    if (l->corpus.file_count == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s holds no text; name files with one of the endings " PLAIN_TEXT_ENDINGS
                    ", or give it tables in .csv, .tsv or .jsonl files",
                    path);
    }
    tally_log(&others, TRGA_LOG_WARNING, path, "files that are not named as text are left out");
    return TRGA_OK;
}

/* ---- The dataset ---------------------------------------------------------------------------- */

/* Where no task was asked for, labels that go unused are likely a slip. */
static void warn_of_labels(const listing *l) {
    const char *first = l->corpus.files[0].path;
    if (csv_begins_as_table(first, "label")) {
        log_line(TRGA_LOG_WARNING,
                 "%s has a column \"label\", but is read as running text; to classify, name one "
                 "table that ends in .csv, .tsv or .jsonl, and otherwise give --task",
                 first);
    }
}

static trga_status load(running_text *r, listing *l, const trga_dataset_options *options) {
    const char *path = l->corpus.name;
    bool is_masked = l->settings.task == TRGA_TASK_MLM;
    if (is_masked && tokenizer_role_id(r->tokenizer, TOKEN_MASK) == NO_TOKEN) {
        return FAIL(TRGA_ERROR_INVALID, "the tokenizer has no mask token, which --task mlm needs; "
                                        "use --task lm, or a tokenizer like BERT's");
    }
    static const token_frame bare = {.part_count = 1, .parts = {{.id = FRAME_FIRST}}};
    r->frame = is_masked ? tokenizer_frame(r->tokenizer, false) : &bare;
    r->seq_len = l->settings.seq_len;
    TRY(text_room(&r->room, r->frame, r->seq_len));
    TRY(path_is_folder(path) ? list_folder(l, path) : list_file(l, path));
    if (options->text != NULL && !l->has_table) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is read as plain text, where --text has no use; leave it out", path);
    }
    if (options->task == TRGA_TASK_INFER && options->preprocessing == NULL) {
        warn_of_labels(l);
    }
    TRY(corpus_map(&r->tokens, &l->corpus));
    r->input_count = r->tokens.count - !is_masked;
    if (r->input_count < 1) {
        return FAIL(TRGA_ERROR_INVALID, "%s has %s, too little to learn from; give it more text",
                    path, r->tokens.count == 0 ? "no tokens" : "one token");
    }
    return TRGA_OK;
}

static trga_status create(trga_dataset **created, running_text *r, const listing *l) {
    const trga_field labels = TRGA_FIELD(.name = "labels", .is_target = true, .dtype = TRGA_I64,
                                         .shape = TRGA_SHAPE(r->seq_len));
    TRY(text_dataset_create(created, l->corpus.name, r->seq_len, labels,
                            ceil_div(r->input_count, r->room)));
    trga_dataset *data = *created;
    data->identity = r->tokens.hash;
    data->is_running = true;
    data->read = l->settings.task == TRGA_TASK_MLM ? read_masked : read_shifted;
    data->length = block_length;
    data->release = release_running;
    data->state = r;
    return text_settings_assign(data, &l->settings, r->tokenizer);
}

trga_status running_text_open(trga_dataset **data, const char *path, text_settings settings,
                              const trga_dataset_options *options) {
    *data = NULL;
    running_text *r = NULL;
    TRY(ALLOCATE(r, 1));
    r->tokenizer = tokenizer_retain(options->tokenizer);
    listing l = {.corpus = {.name = path, .tokenizer = r->tokenizer, .skip_bad = options->skip_bad},
                 .settings = settings};
    trga_status status = load(r, &l, options);
    if (status == TRGA_OK) {
        status = create(data, r, &l);
    }
    if (*data == NULL) {
        release_running(r);
    }
    walk_end(&l.walk);
    arena_release(&l.memory);
    return status;
}
