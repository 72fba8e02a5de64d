#include "data/readers/table_rows.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

void tally_add(tally *t, const char *format, ...) {
    char item[100];
    va_list arguments;
    va_start(arguments, format);
    text_format_line(item, sizeof item, format, arguments);
    va_end(arguments);
    size_t room = sizeof t->list - sizeof item - sizeof ", , ...";
    if (strlen(t->list) < room) {
        text_append(t->list, sizeof t->list, "%s%s", t->count > 0 ? ", " : "", item);
    } else if (strcmp(t->list + strlen(t->list) - 3, "...") != 0) {
        text_append(t->list, sizeof t->list, ", ...");
    }
    t->count++;
}

void tally_log(const tally *t, trga_log_level level, const char *path, const char *what) {
    if (t->count > 0) {
        log_line(level, "%s: %s (%" PRId64 "): %s", path, what, t->count, t->list);
    }
}

trga_status table_rows_open(table_rows *rows, const char *path, const char *known_column,
                            text_mode mode, bool skip_bad) {
    *rows = (table_rows){.skip_bad = skip_bad, .known_column = known_column, .mode = mode};
    TRY(csv_open(&rows->file, path, known_column, mode));
    if (rows->file.title_line > 0) {
        log_line(TRGA_LOG_INFO, "%s: the header is line %" PRId64 "; what is above it is ignored",
                 path, rows->file.header_line);
    }
    return TRGA_OK;
}

void table_rows_close(table_rows *rows) {
    csv_close(&rows->file);
    memory_free(rows->marks);
}

trga_status table_rows_rewind(table_rows *rows) {
    rows->bad_lines = (tally){.count = 0};
    return csv_rewind(&rows->file);
}

trga_status table_rows_reject(table_rows *rows, const char *format, ...) {
    char fault[sizeof rows->first_fault];
    va_list arguments;
    va_start(arguments, format);
    text_format_line(fault, sizeof fault, format, arguments);
    va_end(arguments);
    if (!rows->skip_bad) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: line %" PRId64 ": %s, or leave out such rows with --skip-bad",
                    rows->file.path, rows->row.line, fault);
    }
    if (rows->bad_lines.count == 0) {
        memcpy(rows->first_fault, fault, sizeof fault);
    }
    if (!rows->is_bad) {
        tally_add(&rows->bad_lines, "line %" PRId64, rows->row.line);
    }
    rows->is_bad = true;
    return TRGA_OK;
}

void table_rows_report(const table_rows *rows) {
    if (rows->bad_lines.count > 0) {
        log_line(TRGA_LOG_WARNING, "%s: bad rows are left out (%" PRId64 "): %s. The first: %s",
                 rows->file.path, rows->bad_lines.count, rows->bad_lines.list, rows->first_fault);
    }
}

trga_status table_rows_next(table_rows *rows) {
    do {
        rows->is_bad = false;
        TRY(csv_next(&rows->row, &rows->file));
        if (rows->row.fault != NULL) {
            TRY(table_rows_reject(rows, "%s", rows->row.fault));
        }
    } while (rows->is_bad);
    return TRGA_OK;
}

trga_status table_rows_each(table_rows *rows, trga_status (*visit)(void *user), void *user) {
    TRY(table_rows_rewind(rows));
    TRY(table_rows_next(rows));
    while (rows->row.line != 0) {
        TRY(visit(user));
        TRY(table_rows_next(rows));
    }
    return TRGA_OK;
}

/* Reads the file a second time, for the numbers that only one decimal mark explains. */
static trga_status gather_marks(table_rows *rows, csv_file *again) {
    TRY(csv_open(again, rows->file.path, rows->known_column, rows->mode));
    TRY(ALLOCATE(rows->marks, rows->file.column_count));
    csv_record row;
    do {
        TRY(csv_next(&row, again));
        for (int i = 0; row.fault == NULL && i < row.count && i < rows->file.column_count; i++) {
            decimal_marks marks = cell_read_number(row.cells[i]).marks;
            rows->marks[i] |= marks != MARK_EITHER ? marks : MARK_NONE;
            rows->all_marks |= rows->marks[i];
        }
    } while (row.line != 0);
    return TRGA_OK;
}

/* For a number such as 1,234: the mark of its column, or else of the file, or else the one that
 * goes with the delimiter. A tab goes with either, so only a point is taken on trust. */
static trga_status choose_mark(decimal_marks *mark, table_rows *rows, int column) {
    if (rows->marks == NULL) {
        csv_file again;
        trga_status status = gather_marks(rows, &again);
        csv_close(&again);
        TRY(status);
    }
    *mark = rows->marks[column] != MARK_NONE ? rows->marks[column] : rows->all_marks;
    char delimiter = rows->file.delimiter;
    bool has_comma = strchr(rows->row.cells[column], ',') != NULL;
    if (rows->marks[column] == MARK_NONE && (*mark == MARK_NONE || *mark == MARK_EITHER)) {
        if (delimiter == ',' || (delimiter != ';' && !has_comma)) {
            *mark = MARK_POINT;
        } else if (delimiter == ';' && has_comma) {
            *mark = MARK_COMMA;
        }
    }
    return TRGA_OK;
}

trga_status table_rows_number(double *value, table_rows *rows, int column) {
    const char *cell = rows->row.cells[column];
    const char *name = rows->file.columns[column];
    cell_number number = cell_read_number(cell);
    decimal_marks mark = number.marks;
    *value = NAN;
    if (mark == MARK_NONE) {
        return cell_is_missing(cell, true)
                   ? TRGA_OK
                   : table_rows_reject(rows,
                                       "\"%.60s\" in column \"%s\" is not a number; correct it, "
                                       "empty the cell if the value is missing",
                                       cell, name);
    }
    if (cell_number_is_ambiguous(number)) {
        TRY(choose_mark(&mark, rows, column));
        if (mark != MARK_POINT && mark != MARK_COMMA) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 ": \"%s\" in column \"%s\" may have decimals or a "
                        "thousands separator; save the file with one decimal mark and no thousands "
                        "separators, or with a fourth decimal",
                        rows->file.path, rows->row.line, cell, name);
        }
    }
    *value = mark == MARK_COMMA ? number.with_comma : number.with_point;
    return TRGA_OK;
}
