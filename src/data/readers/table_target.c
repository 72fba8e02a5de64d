#include "data/readers/table_target.h"

#include <inttypes.h>
#include <math.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "data/readers/table_encoding.h"
#include "data/readers/table_learn.h"

enum { MOST_ROWS = 1 << 30 };

trga_status table_target_index(table_target *t, const table_rows *rows) {
    t->labels = json_object();
    for (int64_t i = 0; t->classes.names != NULL && i < t->classes.count; i++) {
        const char *name = t->classes.names[i];
        cell_key key = table_label_key(name);
        if (json_object_get(t->labels, key.chars) != NULL) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: the class \"%s\" is named twice, apart from letter case and spaces; "
                        "rename one",
                        t->classes.path != NULL ? t->classes.path : rows->file.path, name);
        }
        TRY(json_put(t->labels, key.chars, json_integer(i)));
        t->are_names_numbers |= cell_read_number(name).marks != MARK_NONE;
    }
    return TRGA_OK;
}

/* A class's name or, where no name is a number, its number. NaN if there is none. */
static trga_status read_label(float *label, const table_target *t, table_rows *rows) {
    const char *cell = rows->row.cells[t->position];
    const json_t *named = json_object_get(t->labels, table_label_key(cell).chars);
    *label = named != NULL ? (float)json_integer_value(named) : NAN;
    if (named != NULL || cell_is_missing(cell, t->are_names_numbers)) {
        return TRGA_OK;
    }
    cell_number number = cell_read_number(cell);
    double index = number.marks == MARK_COMMA ? number.with_comma : number.with_point;
    if (!t->are_names_numbers && number.marks != MARK_NONE && index == floor(index) && index >= 0 &&
        index < (double)t->classes.count) {
        *label = (float)index;
        return TRGA_OK;
    }
    tally names = {.count = 0};
    for (int64_t i = 0; t->classes.names != NULL && i < min_i64(t->classes.count, 200); i++) {
        tally_add(&names, "\"%s\"", t->classes.names[i]);
    }
    return table_rows_reject(
        rows, "\"%.60s\" in column \"%s\" is not one of the %" PRId64 " classes (%s); correct it",
        cell, rows->file.columns[t->position], t->classes.count,
        names.count > 0 ? names.list : "whole numbers from 0");
}

trga_status table_target_read(float *value, table_target *t, table_rows *rows) {
    TRY(t->is_regression ? table_read_standardized(value, rows, t->position, t->mean, t->std)
                         : read_label(value, t, rows));
    if (isnan(*value) && !rows->is_bad) {
        tally_add(&t->unlabelled, "line %" PRId64, rows->row.line);
    }
    return TRGA_OK;
}

trga_status table_target_report(const table_target *t, const table_rows *rows) {
    if (t->count == 0) {
        return table_without_rows(rows, t->position);
    }
    table_rows_report(rows);
    tally_log(&t->unlabelled, TRGA_LOG_WARNING, rows->file.path,
              "rows without a target are left out");
    return TRGA_OK;
}

trga_field table_target_field(const table_target *t) {
    const trga_field value =
        TRGA_FIELD(.name = "target", .is_target = true, .dtype = TRGA_F32, .shape = TRGA_SHAPE(1));
    const trga_field label = TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64);
    return t->is_regression ? value : label;
}

trga_status table_target_keep(table_target *t, const table_rows *rows, float value) {
    if (t->count == MOST_ROWS) {
        return FAIL(TRGA_ERROR_INVALID, "%s has more than the limit of %d rows; keep fewer",
                    rows->file.path, MOST_ROWS);
    }
    float *slot = ARENA_APPEND(&t->memory, t->values, t->count);
    TRY(slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *slot = value;
    return TRGA_OK;
}

trga_status table_target_assign(trga_dataset *data, const table_target *t) {
    trga_field *field = &data->fields[data->field_count - 1];
    void *targets = arena_allocate(&data->memory, (size_t)t->count, field_bytes(field));
    TRY(targets != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    dtype_convert(targets, field->dtype, t->values, TRGA_F32, t->count);
    field->data = targets;
    return t->is_regression ? TRGA_OK : classes_assign(data, &t->classes);
}

void table_target_release(table_target *t) {
    json_decref(t->labels);
    arena_release(&t->memory);
}
