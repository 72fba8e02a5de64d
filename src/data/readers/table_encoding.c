#include "data/readers/table_encoding.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/log.h"

static trga_status malformed(const char *what) {
    return FAIL(TRGA_ERROR_INVALID,
                "the table's preprocessing needs %s; use the one that the model was saved with",
                what);
}

static trga_status parse_categories(table_column *column, const json_t *list) {
    if (json_array_size(list) < 1 || json_array_size(list) > MOST_CATEGORIES) {
        return malformed("a \"mean\" and a positive \"std\", or a short list of \"categories\", "
                         "for each column");
    }
    column->width = (int)json_array_size(list);
    column->categories = json_object();
    for (int i = 0; i < column->width; i++) {
        const char *category = json_string_value(json_array_get(list, (size_t)i));
        if (category == NULL) {
            return malformed("\"categories\" that are strings");
        }
        TRY(json_put(column->categories, cell_word_key(category).chars, json_integer(i)));
    }
    return TRGA_OK;
}

static trga_status parse_column(table_column *column, json_t *json) {
    json_t *categories = NULL;
    bool flags_missing = false;
    if (!JSON_TAKE(json, {"name", .text = &column->name}, {"mean", true, .number = &column->mean},
                   {"std", true, .number = &column->std},
                   {"flag_missing", true, .truth = &flags_missing},
                   {"categories", true, .any = &categories},
                   {"has_others", true, .truth = &column->has_others})) {
        return malformed("a \"name\" for each column, and values of the right types");
    }
    column->width = 1 + flags_missing;
    return categories == NULL && column->std > 0 ? TRGA_OK : parse_categories(column, categories);
}

trga_status table_encoding_parse(table_encoding *e, const char *preprocessing) {
    *e = (table_encoding){.json = NULL};
    if (preprocessing != NULL) {
        TRY(json_parse(&e->json, JSON_OBJECT, preprocessing, strlen(preprocessing),
                       "the preprocessing"));
    }
    const char *kind = json_string_value(json_object_get(e->json, "kind"));
    if (kind == NULL || strcmp(kind, "table") != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model was not trained on a table; give it data of its own kind");
    }
    json_t *columns = NULL;
    e->is_regression = json_object_get(e->json, "target_std") != NULL;
    if (!JSON_TAKE(e->json, {"target", .text = &e->target}, {"columns", .any = &columns},
                   {"target_mean", true, .number = &e->target_mean},
                   {"target_std", true, .number = &e->target_std}) ||
        json_array_size(columns) == 0 || (e->is_regression && e->target_std <= 0)) {
        return malformed("a \"target\", \"columns\" and, for a regression, a positive "
                         "\"target_std\"");
    }
    TRY(ALLOCATE(e->columns, json_array_size(columns)));
    e->column_count = (int)json_array_size(columns);
    for (int i = 0; i < e->column_count; i++) {
        TRY(parse_column(&e->columns[i], json_array_get(columns, (size_t)i)));
        e->feature_count += e->columns[i].width;
    }
    return TRGA_OK;
}

void table_encoding_release(table_encoding *encoding) {
    for (int i = 0; i < encoding->column_count; i++) {
        json_decref(encoding->columns[i].categories);
    }
    memory_free(encoding->columns);
    json_decref(encoding->json);
}

static trga_status bind(table_encoding *e, const csv_file *file, const char **claims) {
    for (table_column *column = e->columns; column < e->columns + e->column_count; column++) {
        TRY(csv_find_column(&column->position, file, column->name));
        if (claims[column->position] != NULL) {
            return FAIL(
                TRGA_ERROR_INVALID,
                "%s has one column for both \"%s\" and \"%s\"; spell each as the model does",
                file->path, claims[column->position], column->name);
        }
        claims[column->position] = column->name;
    }
    return TRGA_OK;
}

trga_status table_encoding_bind(table_encoding *encoding, const csv_file *file) {
    const char **claims = NULL;
    TRY(ALLOCATE(claims, file->column_count));
    trga_status status = bind(encoding, file, claims);
    memory_free(claims);
    return status;
}

trga_status table_read_standardized(float *code, table_rows *rows, int position, double mean,
                                    double std) {
    double value = 0;
    TRY(table_rows_number(&value, rows, position));
    *code = (float)((value - mean) / std);
    return isinf(*code) ? table_rows_reject(rows,
                                            "%s in column \"%s\" is too far from the values that "
                                            "the model knows; correct it",
                                            rows->row.cells[position], rows->file.columns[position])
                        : TRGA_OK;
}

static float read_category(const table_column *column, const char *cell) {
    const json_t *known = json_object_get(column->categories, cell_word_key(cell).chars);
    return known != NULL ? (float)json_integer_value(known) : NAN;
}

/* Of a cell without a code, if training met none like it. */
static void warn_once(table_column *column, const table_rows *rows) {
    const char *cell = rows->row.cells[column->position];
    if (column->categories == NULL && column->width == 1) {
        column->has_warned = true;
        log_line(TRGA_LOG_WARNING,
                 "%s: line %" PRId64 ": column \"%s\" has no value, which the model has not seen; "
                 "the mean stands in for it, here and below",
                 rows->file.path, rows->row.line, column->name);
    } else if (column->categories != NULL && !column->has_others && !cell_is_missing(cell, false)) {
        column->has_warned = true;
        log_line(TRGA_LOG_WARNING,
                 "%s: line %" PRId64 ": the model has not seen \"%.60s\" in column \"%s\"; it, and "
                 "any other new value there, counts as missing",
                 rows->file.path, rows->row.line, cell, column->name);
    }
}

trga_status table_encoding_read(float *codes, table_encoding *encoding, table_rows *rows) {
    for (int i = 0; i < encoding->column_count && !rows->is_bad; i++) {
        const table_column *c = &encoding->columns[i];
        if (c->categories != NULL) {
            codes[i] = read_category(c, rows->row.cells[c->position]);
        } else {
            TRY(table_read_standardized(&codes[i], rows, c->position, c->mean, c->std));
        }
    }
    for (int i = 0; i < encoding->column_count && !rows->is_bad; i++) {
        if (isnan(codes[i]) && !encoding->columns[i].has_warned) {
            warn_once(&encoding->columns[i], rows);
        }
    }
    return TRGA_OK;
}

void table_encoding_expand(float *features, const table_encoding *encoding, const float *codes) {
    memset(features, 0, (size_t)encoding->feature_count * sizeof *features);
    for (int i = 0; i < encoding->column_count; i++) {
        const table_column *column = &encoding->columns[i];
        bool is_number = column->categories == NULL;
        if (!isnan(codes[i])) {
            features[is_number ? 0 : (int)codes[i]] = is_number ? codes[i] : 1;
        } else if (is_number && column->width == 2) {
            features[1] = 1;
        }
        features += column->width;
    }
}
