/* One pass over the rows tells numbers from text, and a second measures each column. */
#include "data/readers/table_learn.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "data/readers/table_encoding.h"

enum {
    MOST_DISTINCT = 10000, /* values of one column that are told apart */
    FEW_DISTINCT = 20,     /* so few whole numbers are classes, and so few words no identifiers */
    STRAY_SHARE = 20       /* one word in so many cells is a slip in a column of numbers */
};

typedef struct word {
    const char *text, *key;
    double number; /* or NaN */
    int64_t count;
} word;

typedef struct profile {
    const char *name, *key;
    int position;

    int64_t numbers, words; /* cells of each kind */
    int64_t first_word_line;
    const char *first_word;
    bool is_numeric;

    int64_t present; /* cells that are not missing, in the rows that are kept */
    double value;    /* in the latest row */
    double previous, mean, squares;
    bool has_fraction, is_unordered;

    json_t *index; /* of `distinct`, by key */
    word *distinct;
    int distinct_count;
    bool has_too_many, has_warned;
} profile;

typedef struct survey {
    table_rows *rows;
    arena memory;
    profile *columns;
    int column_count;
    profile *target;
    bool may_classify, is_regression;
    int64_t row_count;
    tally identifiers, constants;
} survey;

cell_key table_label_key(const char *label) {
    cell_number number = cell_read_number(label);
    if (number.marks == MARK_NONE) {
        return cell_word_key(label);
    }
    bool is_comma = number.marks == MARK_COMMA || strchr(label, '.') == NULL;
    double value = is_comma ? number.with_comma : number.with_point;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    cell_key key;
    (void)snprintf(key.chars, sizeof key.chars, " %" PRIx64, bits); /* no word starts so */
    return fabs(value) < 0x1p53 ? key : cell_word_key(label);
}

trga_status table_without_rows(const table_rows *rows, int target) {
    if (rows->bad_lines.count > 0) {
        return FAIL(TRGA_ERROR_INVALID, "%s has no good rows; the first bad one: %s",
                    rows->file.path, rows->first_fault);
    }
    return FAIL(TRGA_ERROR_INVALID,
                "%s has no rows with a value in column \"%s\"; add them below the header",
                rows->file.path, rows->file.columns[target]);
}

/* ---- The first pass ------------------------------------------------------------------------- */

static trga_status count_kinds(void *user) {
    survey *s = user;
    const csv_record *row = &s->rows->row;
    if (cell_is_missing(row->cells[s->target->position], false)) {
        return TRGA_OK;
    }
    for (profile *p = s->columns; p < s->columns + s->column_count; p++) {
        const char *cell = row->cells[p->position];
        if (cell_read_number(cell).marks != MARK_NONE) {
            p->numbers++;
        } else if (!cell_is_missing(cell, true) && p->words++ == 0) {
            p->first_word_line = row->line;
            p->first_word = arena_copy_string(&s->memory, cell);
            TRY(p->first_word != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
        }
    }
    return TRGA_OK;
}

/* Stray words leave a column numeric, so that their rows are rejected. */
static void decide_kind(profile *p, const char *path) {
    bool are_strays = p->words <= 2 || p->words * STRAY_SHARE <= p->numbers + p->words;
    p->is_numeric = p->numbers > 0 && p->numbers >= p->words && are_strays;
    if (!p->is_numeric && p->numbers > 0 && 4 * p->numbers >= p->words) {
        log_line(TRGA_LOG_WARNING,
                 "%s: column \"%s\" is read as text, since it has %" PRId64 " words beside %" PRId64
                 " numbers, first \"%.60s\" on line %" PRId64
                 "; if they mean a missing number, empty those cells",
                 path, p->name, p->words, p->numbers, p->first_word, p->first_word_line);
    }
}

/* ---- The second pass ------------------------------------------------------------------------ */

/* A class that is a number is named alike however its file writes it. */
static const char *copy_spelling(survey *s, const char *cell, double number) {
    char *text = arena_copy_string(&s->memory, cell);
    if (text == NULL || isnan(number) || strspn(cell, "-0123456789.,") < strlen(cell)) {
        return text;
    }
    char *mark = strpbrk(text, ".,");
    if (mark != NULL && mark > text && strpbrk(mark + 1, ".,") == NULL) {
        char *end = mark + strlen(mark);
        while (end[-1] == '0') {
            end--;
        }
        *mark = '.';
        end[end == mark + 1 ? -1 : 0] = '\0';
    }
    return text;
}

static trga_status count_word(survey *s, profile *p, const char *cell) {
    cell_key key = p == s->target ? table_label_key(cell) : cell_word_key(cell);
    const json_t *known = json_object_get(p->index, key.chars);
    if (known != NULL) {
        word *w = &p->distinct[json_integer_value(known)];
        w->count++;
        if (!p->has_warned && isnan(w->number) && strcmp(w->text, cell) != 0) {
            p->has_warned = true;
            log_line(TRGA_LOG_INFO,
                     "%s: line %" PRId64 ": \"%.60s\" in column \"%s\" counts as \"%.60s\"",
                     s->rows->file.path, s->rows->row.line, cell, p->name, w->text);
        }
        return TRGA_OK;
    }
    p->has_too_many = p->distinct_count == MOST_DISTINCT;
    p->index = p->index != NULL ? p->index : json_object();
    TRY(json_put(p->index, key.chars, json_integer(p->distinct_count)));
    word *w = ARENA_APPEND(&s->memory, p->distinct, p->distinct_count);
    TRY(w != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    cell_number number = cell_read_number(cell);
    w->number = p != s->target || number.marks == MARK_NONE ? NAN
                : number.marks == MARK_COMMA                ? number.with_comma
                                                            : number.with_point;
    w->count = 1;
    w->text = copy_spelling(s, cell, w->number);
    w->key = arena_copy_string(&s->memory, key.chars);
    return w->text != NULL && w->key != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* Welford's method, which loses nothing to a large mean. */
static void count_number(profile *p) {
    double deviation = p->value - p->mean;
    p->mean += deviation / (double)p->present;
    p->squares += deviation * (p->value - p->mean);
    p->has_fraction |= p->value != floor(p->value);
    p->is_unordered |= p->present > 1 && p->value <= p->previous;
    p->previous = p->value;
}

static trga_status measure(void *user) {
    survey *s = user;
    const char *const *cells = s->rows->row.cells;
    if (cell_is_missing(cells[s->target->position], s->target->is_numeric)) {
        return TRGA_OK;
    }
    for (profile *p = s->columns; p < s->columns + s->column_count && !s->rows->is_bad; p++) {
        TRY(p->is_numeric ? table_rows_number(&p->value, s->rows, p->position) : TRGA_OK);
    }
    if (s->rows->is_bad) {
        return TRGA_OK;
    }
    s->row_count++;
    for (profile *p = s->columns; p < s->columns + s->column_count; p++) {
        if (p->is_numeric ? isnan(p->value) : cell_is_missing(cells[p->position], false)) {
            continue;
        }
        p->present++;
        if (p->is_numeric) {
            count_number(p);
        }
        if (!p->has_too_many && (p == s->target ? s->may_classify : !p->is_numeric)) {
            TRY(count_word(s, p, cells[p->position]));
        }
    }
    return TRGA_OK;
}

/* ---- The result ----------------------------------------------------------------------------- */

/* Numbers come first, by value. */
static int by_key(const void *first, const void *second) {
    const word *a = first;
    const word *b = second;
    if (isnan(a->number) && isnan(b->number)) {
        return strcmp(a->key, b->key);
    }
    return isnan(a->number)   ? 1
           : isnan(b->number) ? -1
                              : (a->number > b->number) - (a->number < b->number);
}

static int by_falling_count(const void *first, const void *second) {
    const word *a = first;
    const word *b = second;
    return a->count != b->count ? (a->count < b->count) - (a->count > b->count) : by_key(a, b);
}

static int by_name(const void *first, const void *second) {
    const profile *a = first;
    const profile *b = second;
    return strcmp(a->key, b->key) != 0 ? strcmp(a->key, b->key) : strcmp(a->name, b->name);
}

static double std_of(const profile *p) {
    double std = sqrt(p->squares / (double)p->present);
    return std > 0 ? std : 1;
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* Row numbers would give away the target of a table that is sorted by it. */
static bool is_identifier(const profile *p) {
    if (!p->is_numeric) {
        return p->has_too_many ||
               (p->distinct_count > FEW_DISTINCT && 2 * p->distinct_count > p->present);
    }
    bool is_named_so =
        ends_with(p->key, "id") || strcmp(p->key, "index") == 0 || strcmp(p->key, "unnamed:0") == 0;
    return !p->has_fraction && (strcmp(p->key, "id") == 0 || (is_named_so && !p->is_unordered));
}

static trga_status describe_categories(json_t *column, profile *p, const char *path) {
    int count = p->distinct_count;
    if (count > MOST_CATEGORIES) {
        log_line(TRGA_LOG_INFO,
                 "%s: column \"%s\" has %d categories; all but the %d most common count as missing",
                 path, p->name, count, MOST_CATEGORIES);
        qsort(p->distinct, (size_t)count, sizeof(word), by_falling_count);
        count = MOST_CATEGORIES;
        TRY(json_put(column, "has_others", json_true()));
    }
    qsort(p->distinct, (size_t)count, sizeof(word), by_key);
    json_t *list = json_array();
    TRY(json_put(column, "categories", list));
    for (int i = 0; i < count; i++) {
        if (json_array_append_new(list, json_string(p->distinct[i].text)) != 0) {
            return json_out_of_memory();
        }
    }
    return TRGA_OK;
}

static trga_status describe_column(json_t *list, survey *s, profile *p) {
    bool has_missing = p->present < s->row_count;
    bool varies = p->is_numeric ? p->squares > 0 : p->distinct_count > 1;
    if (p->present == 0 || !(varies || has_missing)) {
        tally_add(&s->constants, "\"%s\"", p->name);
        return TRGA_OK;
    }
    if (is_identifier(p)) {
        tally_add(&s->identifiers, "\"%s\"", p->name);
        return TRGA_OK;
    }
    json_t *column = json_pack("{s:s}", "name", p->name);
    if (json_array_append_new(list, column) != 0) {
        return json_out_of_memory();
    }
    if (!p->is_numeric) {
        return describe_categories(column, p, s->rows->file.path);
    }
    TRY(json_put(column, "mean", json_real(p->mean)));
    TRY(json_put(column, "std", json_real(std_of(p))));
    return has_missing ? json_put(column, "flag_missing", json_true()) : TRGA_OK;
}

static trga_status describe(json_t *json, survey *s) {
    const char *path = s->rows->file.path;
    TRY(json_put(json, "kind", json_string("table")));
    TRY(json_put(json, "target", json_string(s->target->name)));
    if (s->is_regression) {
        TRY(json_put(json, "target_mean", json_real(s->target->mean)));
        TRY(json_put(json, "target_std", json_real(std_of(s->target))));
    }
    json_t *list = json_array();
    TRY(json_put(json, "columns", list));
    for (profile *p = s->columns; p < s->columns + s->column_count; p++) {
        TRY(p != s->target ? describe_column(list, s, p) : TRGA_OK);
    }
    tally_log(&s->identifiers, TRGA_LOG_WARNING, path,
              "columns that look like identifiers or free text are not used");
    tally_log(&s->constants, TRGA_LOG_INFO, path, "columns that never vary are not used");
    if (json_array_size(list) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has no column to predict \"%s\" from; add one of numbers or categories",
                    path, s->target->name);
    }
    return TRGA_OK;
}

static trga_status list_classes(class_list *classes, const survey *s, trga_task task,
                                arena *memory) {
    profile *p = s->target;
    const char *path = s->rows->file.path;
    if (p->has_too_many || (task == TRGA_TASK_INFER && !p->is_numeric && is_identifier(p))) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: column \"%s\" has %s%d different values in %" PRId64
                    " rows, too many for classes; choose another target, or say which --task it is",
                    path, p->name, p->has_too_many ? "over " : "",
                    p->distinct_count - p->has_too_many, p->present);
    }
    if (p->distinct_count < 2) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: column \"%s\" is \"%s\" in every row; add rows of another class", path,
                    p->name, p->distinct[0].text);
    }
    qsort(p->distinct, (size_t)p->distinct_count, sizeof(word), by_key);
    const char **names = arena_allocate(memory, (size_t)p->distinct_count, sizeof *names);
    tally lone = {.count = 0};
    for (int i = 0; names != NULL && i < p->distinct_count; i++) {
        if (p->distinct[i].count == 1) {
            tally_add(&lone, "\"%s\"", p->distinct[i].text);
        }
        names[i] = arena_copy_string(memory, p->distinct[i].text);
        TRY(names[i] != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    tally_log(&lone, TRGA_LOG_WARNING, path, "classes with just one row may be mistyped");
    *classes = (class_list){.count = p->distinct_count, .names = names};
    return names != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static trga_task infer_task(const survey *s) {
    const profile *p = s->target;
    if (!p->is_numeric) {
        return TRGA_TASK_CLASSIFICATION;
    }
    bool repeat = p->distinct_count <= 2 || 2 * p->distinct_count <= p->present;
    bool are_classes = !p->has_fraction && p->distinct_count <= FEW_DISTINCT && repeat;
    if (!p->has_fraction && p->distinct_count > 2) {
        log_line(TRGA_LOG_INFO, "%s: the whole numbers of \"%s\" are taken as %s",
                 s->rows->file.path, p->name,
                 are_classes ? "classes; if they are amounts, use --task regression"
                             : "amounts; if they are classes, use --task classification");
    }
    return are_classes ? TRGA_TASK_CLASSIFICATION : TRGA_TASK_REGRESSION;
}

/* Columns are kept in order of name, so that their order in the file does not matter. */
static trga_status list_columns(survey *s, int target) {
    const csv_file *file = &s->rows->file;
    s->columns = arena_allocate(&s->memory, (size_t)file->column_count, sizeof *s->columns);
    TRY(s->columns != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    tally nameless = {.count = 0};
    for (int i = 0; i < file->column_count; i++) {
        if (file->columns[i][0] == '\0' && i != target) {
            tally_add(&nameless, "column %d", i + 1);
            continue;
        }
        profile *p = &s->columns[s->column_count++];
        p->name = file->columns[i];
        TRY(csv_find_column(&p->position, file, p->name));
        p->key = arena_copy_string(&s->memory, cell_name_key(p->name).chars);
        TRY(p->key != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    tally_log(&nameless, TRGA_LOG_INFO, file->path, "columns without a name are not used");
    qsort(s->columns, (size_t)s->column_count, sizeof *s->columns, by_name);
    s->target = s->columns;
    while (s->target->position != target) {
        s->target++;
    }
    return TRGA_OK;
}

static trga_status learn(class_list *classes, survey *s, trga_task task, arena *memory) {
    TRY(table_rows_each(s->rows, count_kinds, s));
    for (profile *p = s->columns; p < s->columns + s->column_count; p++) {
        if (p != s->target || task == TRGA_TASK_INFER) {
            decide_kind(p, s->rows->file.path);
        } else {
            p->is_numeric = task == TRGA_TASK_REGRESSION;
        }
    }
    s->may_classify = task != TRGA_TASK_REGRESSION && classes->count == 0;
    TRY(table_rows_each(s->rows, measure, s));
    if (s->row_count == 0) {
        return table_without_rows(s->rows, s->target->position);
    }
    s->is_regression = (task != TRGA_TASK_INFER ? task : infer_task(s)) == TRGA_TASK_REGRESSION;
    return s->may_classify && !s->is_regression ? list_classes(classes, s, task, memory) : TRGA_OK;
}

static void survey_release(survey *s) {
    for (int i = 0; i < s->column_count; i++) {
        json_decref(s->columns[i].index);
    }
    arena_release(&s->memory);
}

trga_status table_learn_target(table_target *target, table_rows *rows, trga_task task) {
    profile column = {.name = rows->file.columns[target->position], .position = target->position};
    survey s = {.rows = rows, .columns = &column, .column_count = 1, .target = &column};
    trga_status status = learn(&target->classes, &s, task, &target->memory);
    target->is_regression = s.is_regression;
    target->mean = column.mean;
    target->std = std_of(&column);
    survey_release(&s);
    return status;
}

trga_status table_learn(const char **preprocessing, class_list *classes, table_rows *rows,
                        int target, trga_task task, arena *memory) {
    survey s = {.rows = rows};
    json_t *json = json_object();
    char *text = NULL;
    trga_status status = list_columns(&s, target);
    if (status == TRGA_OK) {
        status = learn(classes, &s, task, memory);
    }
    if (status == TRGA_OK) {
        status = describe(json, &s);
    }
    if (status == TRGA_OK) {
        status = json_print(&text, json, JSON_COMPACT);
    }
    if (status == TRGA_OK) {
        *preprocessing = arena_copy_string(memory, text);
        status = *preprocessing != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
    }
    memory_free(text);
    json_decref(json);
    survey_release(&s);
    return status;
}
