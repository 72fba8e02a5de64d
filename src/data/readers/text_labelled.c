/* Labelled text. A row is held as its tokens, and is framed and padded as it is read. */
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "data/readers/table_learn.h"
#include "data/readers/text_sample.h"
#include "data/readers/text_source.h"
#include "data/readers/text_table.h"

/* What the dataset keeps. */
typedef struct labelled_text {
    trga_tokenizer *tokenizer;
    arena memory;
    text_sample *samples;
    int count;
} labelled_text;

typedef struct loading {
    labelled_text *held;
    text_settings settings;
    text_table table;
    table_target target;
    text_encoder encoder;
    uint64_t identity;
} loading;

static trga_status read_sample(const trga_dataset *source, void *const *fields, int64_t index,
                               const sample_context *context) {
    (void)context;
    const labelled_text *held = source->state;
    text_sample_write(fields, source->fields[INPUT_IDS].shape.dims[0], &held->samples[index],
                      held->tokenizer);
    return TRGA_OK;
}

static int64_t sample_length(const trga_dataset *source, int64_t index) {
    const labelled_text *held = source->state;
    return max_i64(text_sample_length(&held->samples[index]), 1);
}

static void release_held(void *state) {
    labelled_text *held = state;
    trga_tokenizer_free(held->tokenizer);
    arena_release(&held->memory);
    memory_free(held);
}

/* What the model or the options say of the target stands, and the rest comes from the file. */
static trga_status prepare_target(loading *l) {
    text_settings *s = &l->settings;
    table_target *t = &l->target;
    t->position = l->table.target;
    t->is_regression = s->task == TRGA_TASK_REGRESSION;
    t->mean = s->target_mean;
    t->std = s->target_std;
    if (t->is_regression && t->classes.names != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "%s: a regression has no classes; leave them out",
                    l->table.rows.file.path);
    }
    if (t->is_regression ? t->std == 0 : t->classes.count == 0) {
        TRY(table_learn_target(t, &l->table.rows, s->task));
        TRY(table_rows_rewind(&l->table.rows));
    }
    s->task = t->is_regression ? TRGA_TASK_REGRESSION : TRGA_TASK_CLASSIFICATION;
    s->target_mean = t->mean;
    s->target_std = t->std;
    return table_target_index(t, &l->table.rows);
}

static trga_status load_row(loading *l) {
    float target = NAN;
    TRY(table_target_read(&target, &l->target, &l->table.rows));
    if (isnan(target) || l->table.rows.is_bad) {
        return TRGA_OK;
    }
    TRY(table_target_keep(&l->target, &l->table.rows, target));
    const char *const *texts = l->table.texts;
    for (int i = 0; i < 2 && texts[i] != NULL; i++) {
        l->identity = XXH3_64bits_withSeed(texts[i], strlen(texts[i]), l->identity);
    }
    text_sample *sample = ARENA_APPEND(&l->held->memory, l->held->samples, l->held->count);
    return sample != NULL ? text_encode(sample, &l->encoder, texts, &l->held->memory)
                          : TRGA_ERROR_MEMORY;
}

static trga_status load(loading *l, const char *path, const trga_dataset_options *options) {
    text_settings *s = &l->settings;
    TRY(text_table_open(&l->table, path, s, true, options->skip_bad));
    for (int i = 0; i < 2; i++) {
        s->texts[i] =
            s->texts[i] != NULL ? s->texts[i] : text_table_column(&l->table, l->table.columns[i]);
    }
    s->target = s->target != NULL ? s->target : text_table_column(&l->table, l->table.target);
    TRY(text_encoder_init(&l->encoder, options->tokenizer, s->seq_len));
    l->held->tokenizer = tokenizer_retain(options->tokenizer);
    TRY(prepare_target(l));
    TRY(text_table_next(&l->table));
    while (l->table.rows.row.line != 0) {
        TRY(load_row(l));
        TRY(text_table_next(&l->table));
    }
    TRY(table_target_report(&l->target, &l->table.rows));
    text_encoder_report(&l->encoder, path);
    return TRGA_OK;
}

/* The dataset takes over what is held. */
static trga_status create(trga_dataset **created, const char *path, loading *l) {
    TRY(text_dataset_create(created, path, l->settings.seq_len, table_target_field(&l->target),
                            l->held->count));
    trga_dataset *data = *created;
    data->identity = l->identity;
    data->read = read_sample;
    data->length = sample_length;
    data->release = release_held;
    data->state = l->held;
    l->held = NULL;
    TRY(table_target_assign(data, &l->target));
    return text_settings_assign(data, &l->settings, l->encoder.tokenizer);
}

trga_status labelled_text_open(trga_dataset **data, const char *path, text_settings settings,
                               const trga_dataset_options *options, const class_list *classes) {
    loading l = {.settings = settings, .target = {.classes = *classes}};
    TRY(ALLOCATE(l.held, 1));
    trga_status status = load(&l, path, options);
    if (status == TRGA_OK) {
        status = create(data, path, &l);
    }
    if (l.held != NULL) {
        release_held(l.held);
    }
    text_encoder_release(&l.encoder);
    table_target_release(&l.target);
    table_rows_close(&l.table.rows);
    return status;
}
