/* A row is held as one code for each column, and becomes features as it is read. */
#include "data/readers/table_source.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/numbers.h"
#include "data/readers/table_encoding.h"
#include "data/readers/table_learn.h"

enum { FEATURES, TARGET, FIELD_COUNT };
enum { MOST_ROWS = 1 << 30 };

/* What the dataset keeps. */
typedef struct table {
    table_encoding encoding;
    arena memory;
    float **rows; /* the codes, then the target: a class is exact in a float up to MOST_CLASSES */
    int row_count;
} table;

typedef struct loading {
    table *table;
    table_rows rows;
    int target;
    const char *preprocessing;
    class_list classes;
    json_t *labels; /* a class's number by its table_label_key */
    bool are_names_numbers;
    float *codes;
    tally unlabelled;
    uint64_t identity;
} loading;

static bool take_suffix(const char *path, size_t *length, const char *suffix) {
    size_t size = strlen(suffix);
    bool is_there = *length > size && strncasecmp(path + *length - size, suffix, size) == 0;
    *length -= is_there ? size : 0;
    return is_there;
}

bool table_recognizes(const char *path) {
    static const char *const suffixes[] = {".csv", ".tsv", ".tab", ".psv", ".txt"};
    size_t length = strlen(path);
    (void)take_suffix(path, &length, ".gz");
    for (int i = 0; i < COUNT_OF(suffixes); i++) {
        if (take_suffix(path, &length, suffixes[i])) {
            return !path_is_folder(path);
        }
    }
    return false;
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

/* ---- Labels --------------------------------------------------------------------------------- */

static trga_status index_classes(loading *l) {
    for (int64_t i = 0; l->classes.names != NULL && i < l->classes.count; i++) {
        const char *name = l->classes.names[i];
        cell_key key = table_label_key(name);
        if (json_object_get(l->labels, key.chars) != NULL) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: the class \"%s\" is named twice, apart from letter case and spaces; "
                        "rename one",
                        l->classes.path != NULL ? l->classes.path : l->rows.file.path, name);
        }
        TRY(json_put(l->labels, key.chars, json_integer(i)));
        l->are_names_numbers |= cell_read_number(name).marks != MARK_NONE;
    }
    return TRGA_OK;
}

/* A class's name or, where no name is a number, its number. NaN if there is none. */
static trga_status read_label(float *label, loading *l) {
    const char *cell = l->rows.row.cells[l->target];
    const json_t *named = json_object_get(l->labels, table_label_key(cell).chars);
    *label = named != NULL ? (float)json_integer_value(named) : NAN;
    if (named != NULL || cell_is_missing(cell, l->are_names_numbers)) {
        return TRGA_OK;
    }
    cell_number number = cell_read_number(cell);
    double index = number.marks == MARK_COMMA ? number.with_comma : number.with_point;
    if (!l->are_names_numbers && number.marks != MARK_NONE && index == floor(index) && index >= 0 &&
        index < (double)l->classes.count) {
        *label = (float)index;
        return TRGA_OK;
    }
    tally names = {.count = 0};
    for (int64_t i = 0; l->classes.names != NULL && i < min_i64(l->classes.count, 200); i++) {
        tally_add(&names, "\"%s\"", l->classes.names[i]);
    }
    return table_rows_reject(&l->rows,
                             "\"%.60s\" in column \"%s\" is not one of the %" PRId64
                             " classes (%s); correct it",
                             cell, l->rows.file.columns[l->target], l->classes.count,
                             names.count > 0 ? names.list : "whole numbers from 0");
}

/* ---- Loading -------------------------------------------------------------------------------- */

static trga_status load_row(void *user) {
    loading *l = user;
    table *t = l->table;
    const table_encoding *e = &t->encoding;
    float *target = &l->codes[e->column_count];
    TRY(e->is_regression
            ? table_read_standardized(target, &l->rows, l->target, e->target_mean, e->target_std)
            : read_label(target, l));
    if (isnan(*target) && !l->rows.is_bad) {
        tally_add(&l->unlabelled, "line %" PRId64, l->rows.row.line);
        return TRGA_OK;
    }
    TRY(table_encoding_read(l->codes, &t->encoding, &l->rows));
    if (l->rows.is_bad) {
        return TRGA_OK;
    }
    if (t->row_count == MOST_ROWS) {
        return FAIL(TRGA_ERROR_INVALID, "%s has more than the limit of %d rows; keep fewer",
                    l->rows.file.path, MOST_ROWS);
    }
    size_t bytes = (size_t)(e->column_count + 1) * sizeof(float);
    float *codes = arena_copy(&t->memory, l->codes, 1, bytes);
    float **slot = ARENA_APPEND(&t->memory, t->rows, t->row_count);
    TRY(codes != NULL && slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *slot = codes;
    l->identity = XXH3_64bits_withSeed(codes, bytes, l->identity);
    return TRGA_OK;
}

static trga_status learn(loading *l, const char *path, const trga_dataset_options *options) {
    TRY(table_rows_open(&l->rows, path, options->target, options->skip_bad));
    if (options->target == NULL) {
        char list[ERROR_MESSAGE_SIZE / 2] = "";
        csv_list_columns(list, sizeof list, &l->rows.file);
        return FAIL(TRGA_ERROR_INVALID, "%s: name the column to predict with --target, one of %s",
                    path, list);
    }
    TRY(csv_find_column(&l->target, &l->rows.file, options->target));
    trga_task task = l->classes.count > 0 ? TRGA_TASK_CLASSIFICATION : options->task;
    TRY(table_learn(&l->preprocessing, &l->classes, &l->rows, l->target, task, &l->table->memory));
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
    TRY(table_rows_open(&l->rows, path, target, options->skip_bad));
    TRY(csv_find_column(&l->target, &l->rows.file, target));
    int own = 0; /* a file without the model's target may hold it under another name */
    if (csv_find_column(&own, &l->rows.file, e->target) == TRGA_OK && own != l->target) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: the model predicts \"%s\", not \"%s\"; train a new one for that", path,
                    e->target, target);
    }
    if (e->is_regression || l->classes.count > 0) {
        return TRGA_OK;
    }
    const char *unused = NULL; /* only the classes come from the file */
    return table_learn(&unused, &l->classes, &l->rows, l->target, TRGA_TASK_CLASSIFICATION,
                       &l->table->memory);
}

static trga_status load(loading *l, const char *path, const trga_dataset_options *options) {
    table_encoding *e = &l->table->encoding;
    TRY(l->preprocessing != NULL ? follow_model(l, path, options) : learn(l, path, options));
    if (e->is_regression ? l->classes.names != NULL : options->task == TRGA_TASK_REGRESSION) {
        return FAIL(TRGA_ERROR_INVALID, "%s: a regression has no classes; leave them out", path);
    }
    TRY(table_encoding_bind(e, &l->rows.file));
    for (int i = 0; i < e->column_count; i++) {
        if (e->columns[i].position == l->target) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: \"%s\" is one of the model's inputs, so it cannot be its target", path,
                        e->columns[i].name);
        }
    }
    TRY(index_classes(l));
    TRY(ALLOCATE(l->codes, e->column_count + 1));
    l->identity = (uint64_t)e->feature_count;
    TRY(table_rows_each(&l->rows, load_row, l));
    if (l->table->row_count == 0) {
        return table_without_rows(&l->rows, l->target);
    }
    table_rows_report(&l->rows);
    tally_log(&l->unlabelled, TRGA_LOG_WARNING, path, "rows without a target are left out");
    return TRGA_OK;
}

static trga_status fill(trga_dataset *data, const loading *l) {
    const table *t = l->table;
    trga_field *field = &data->fields[TARGET];
    void *targets = arena_allocate(&data->memory, (size_t)data->size, field_bytes(field));
    data->preprocessing = arena_copy_string(&data->memory, l->preprocessing);
    TRY(targets != NULL && data->preprocessing != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    for (int i = 0; i < t->row_count; i++) {
        float target = t->rows[i][t->encoding.column_count];
        if (t->encoding.is_regression) {
            ((float *)targets)[i] = target;
        } else {
            ((int64_t *)targets)[i] = (int64_t)target;
        }
    }
    field->data = targets;
    data->identity = l->identity;
    data->read = read_features;
    return t->encoding.is_regression ? TRGA_OK : classes_assign(data, &l->classes);
}

static trga_status create(trga_dataset **created, const char *path, const loading *l) {
    const table_encoding *e = &l->table->encoding;
    const trga_field value =
        TRGA_FIELD(.name = "target", .is_target = true, .dtype = TRGA_F32, .shape = TRGA_SHAPE(1));
    const trga_field label = TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64);
    const trga_field fields[FIELD_COUNT] = {
        [FEATURES] = TRGA_FIELD(.name = "features", .dtype = TRGA_F32,
                                .shape = TRGA_SHAPE(e->feature_count)),
        [TARGET] = e->is_regression ? value : label,
    };
    TRY(dataset_create(created, path, fields, FIELD_COUNT, l->table->row_count));
    return fill(*created, l);
}

trga_status table_source_open(trga_dataset **training, const char *path,
                              const trga_dataset_options *options, const class_list *classes) {
    *training = NULL;
    if (options->task < TRGA_TASK_INFER || options->task > TRGA_TASK_REGRESSION) {
        return FAIL(TRGA_ERROR_INVALID, "`task` is %d, which is not a trga_task", options->task);
    }
    table *t = NULL;
    TRY(ALLOCATE(t, 1));
    loading l = {.table = t,
                 .preprocessing = options->preprocessing,
                 .classes = *classes,
                 .labels = json_object()};
    trga_status status = load(&l, path, options);
    if (status == TRGA_OK) {
        status = create(training, path, &l);
    }
    table_rows_close(&l.rows);
    json_decref(l.labels);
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
