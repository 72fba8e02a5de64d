/* A row is held as one code for each column, and becomes features as it is read. */
#include "data/readers/table_source.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "data/readers/table_encoding.h"
#include "data/readers/table_learn.h"
#include "data/readers/table_target.h"

enum { FEATURES, TARGET, FIELD_COUNT };

/* What the dataset keeps. */
typedef struct table {
    table_encoding encoding;
    arena memory;
    float **rows; /* the codes, then the target */
    int row_count;
} table;

typedef struct loading {
    table *table;
    table_rows rows;
    table_target target;
    const char *preprocessing;
    float *codes;
    uint64_t identity;
} loading;

bool table_recognizes(const char *path) {
    return !path_is_folder(path) && text_file_ends_in(path, TABLE_ENDINGS " .txt");
}

static trga_status read_features(const trga_dataset *source, void *const *fields, int64_t index,
                                 const sample_context *context) {
    (void)context;
    const table *t = source->state;
    table_encoding_expand(fields[FEATURES], &t->encoding, t->rows[index]);
    return TRGA_OK;
}

static void release_table(void *state) {
    table *t = state;
    table_encoding_release(&t->encoding);
    arena_release(&t->memory);
    memory_free(t);
}

/* ---- Loading -------------------------------------------------------------------------------- */

static trga_status load_row(void *user) {
    loading *l = user;
    table *t = l->table;
    const table_encoding *e = &t->encoding;
    float *target = &l->codes[e->column_count];
    TRY(table_target_read(target, &l->target, &l->rows));
    if (isnan(*target) && !l->rows.is_bad) {
        return TRGA_OK;
    }
    TRY(table_encoding_read(l->codes, &t->encoding, &l->rows));
    if (l->rows.is_bad) {
        return TRGA_OK;
    }
    TRY(table_target_keep(&l->target, &l->rows, *target));
    size_t bytes = (size_t)(e->column_count + 1) * sizeof(float);
    float *codes = arena_copy(&t->memory, l->codes, 1, bytes);
    float **slot = ARENA_APPEND(&t->memory, t->rows, t->row_count);
    TRY(codes != NULL && slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *slot = codes;
    l->identity = XXH3_64bits_withSeed(codes, bytes, l->identity);
    return TRGA_OK;
}

static trga_status learn(loading *l, const char *path, const trga_dataset_options *options) {
    TRY(table_rows_open(&l->rows, path, options->target, TEXT_DATA, options->skip_bad));
    if (options->target == NULL) {
        char list[ERROR_MESSAGE_SIZE / 2] = "";
        csv_list_columns(list, sizeof list, &l->rows.file);
        return FAIL(TRGA_ERROR_INVALID, "%s: name the column to predict with --target, one of %s",
                    path, list);
    }
    TRY(csv_find_column(&l->target.position, &l->rows.file, options->target));
    trga_task task = l->target.classes.count > 0 ? TRGA_TASK_CLASSIFICATION : options->task;
    TRY(table_learn(&l->preprocessing, &l->target.classes, &l->rows, l->target.position, task,
                    &l->table->memory));
    return table_encoding_parse(&l->table->encoding, l->preprocessing);
}

static trga_status follow_model(loading *l, const char *path, const trga_dataset_options *options) {
    table_encoding *e = &l->table->encoding;
    trga_status status = table_encoding_parse(e, l->preprocessing);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
        return status;
    }
    if (options->task == (e->is_regression ? TRGA_TASK_CLASSIFICATION : TRGA_TASK_REGRESSION)) {
        return FAIL(TRGA_ERROR_INVALID, "%s: the model is for %s; leave out --task", path,
                    e->is_regression ? "regression" : "classification");
    }
    const char *target = options->target != NULL ? options->target : e->target;
    TRY(table_rows_open(&l->rows, path, target, TEXT_DATA, options->skip_bad));
    TRY(csv_find_column(&l->target.position, &l->rows.file, target));
    int own = 0; /* a file without the model's target may hold it under another name */
    if (csv_find_column(&own, &l->rows.file, e->target) == TRGA_OK && own != l->target.position) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: the model predicts \"%s\", not \"%s\"; train a new one for that", path,
                    e->target, target);
    }
    if (e->is_regression || l->target.classes.count > 0) {
        return TRGA_OK;
    }
    return table_learn_target(&l->target, &l->rows, TRGA_TASK_CLASSIFICATION);
}

static trga_status load(loading *l, const char *path, const trga_dataset_options *options) {
    table_encoding *e = &l->table->encoding;
    TRY(l->preprocessing != NULL ? follow_model(l, path, options) : learn(l, path, options));
    if (e->is_regression ? l->target.classes.names != NULL
                         : options->task == TRGA_TASK_REGRESSION) {
        return FAIL(TRGA_ERROR_INVALID, "%s: a regression has no classes; leave them out", path);
    }
    TRY(table_encoding_bind(e, &l->rows.file));
    for (int i = 0; i < e->column_count; i++) {
        if (e->columns[i].position == l->target.position) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: \"%s\" is one of the model's inputs, so it cannot be its target", path,
                        e->columns[i].name);
        }
    }
    l->target.is_regression = e->is_regression;
    l->target.mean = e->target_mean;
    l->target.std = e->target_std;
    TRY(table_target_index(&l->target, &l->rows));
    TRY(ALLOCATE(l->codes, e->column_count + 1));
    l->identity = (uint64_t)e->feature_count;
    TRY(table_rows_each(&l->rows, load_row, l));
    return table_target_report(&l->target, &l->rows);
}

static trga_status create(trga_dataset **created, const char *path, const loading *l) {
    const table_encoding *e = &l->table->encoding;
    const trga_field fields[FIELD_COUNT] = {
        [FEATURES] = TRGA_FIELD(.name = "features", .dtype = TRGA_F32,
                                .shape = TRGA_SHAPE(e->feature_count)),
        [TARGET] = table_target_field(&l->target),
    };
    TRY(dataset_create(created, path, fields, FIELD_COUNT, l->table->row_count));
    trga_dataset *data = *created;
    data->identity = l->identity;
    data->read = read_features;
    data->preprocessing = arena_copy_string(&data->memory, l->preprocessing);
    return data->preprocessing != NULL ? table_target_assign(data, &l->target) : TRGA_ERROR_MEMORY;
}

trga_status table_source_open(trga_dataset **training, const char *path,
                              const trga_dataset_options *options, const class_list *classes) {
    *training = NULL;
    if (options->task < TRGA_TASK_INFER || options->task > TRGA_TASK_REGRESSION) {
        return FAIL(TRGA_ERROR_INVALID, "`task` is %d, which is not a trga_task", options->task);
    }
    table *t = NULL;
    TRY(ALLOCATE(t, 1));
    loading l = {
        .table = t, .preprocessing = options->preprocessing, .target = {.classes = *classes}};
    trga_status status = load(&l, path, options);
    if (status == TRGA_OK) {
        status = create(training, path, &l);
    }
    table_rows_close(&l.rows);
    table_target_release(&l.target);
    memory_free(l.codes);
    if (status != TRGA_OK) {
        trga_dataset_free(*training);
        *training = NULL;
        release_table(t);
        return status;
    }
    (*training)->state = t;
    (*training)->release = release_table;
    return TRGA_OK;
}
