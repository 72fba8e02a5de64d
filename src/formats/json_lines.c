#include "formats/json_lines.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "formats/csv_cell.h"
#include "formats/json.h"

enum { LONGEST_DOCUMENT = 16 << 20, SAMPLED_OBJECTS = 1000 };

const char absent_cell[] = "";

struct json_lines {
    const char *path;
    text_mode mode;
    text_stream *text;
    json_t *columns; /* a column's number by its key */
    int column_count;

    /* The latest line. */
    int64_t line;
    json_t *object; /* NULL if it has a fault */
    short_text fault;
    arena memory;
    const char *cells[CSV_MOST_CELLS];
};

/* Python writes a missing number as NaN, which is not JSON. It becomes an empty string. */
static void empty_nans(char *text) {
    bool in_string = false;
    for (char *c = text; *c != '\0'; c++) {
        if (!in_string && strncmp(c, "NaN", 3) == 0) {
            c[0] = ' ';
            c[1] = c[2] = '"';
        }
        in_string ^= *c == '"';
        c += in_string && *c == '\\' && c[1] != '\0';
    }
}

/* Leaves an object or a fault. */
static trga_status parse(json_lines *j, const text_line *line) {
    if (!line->is_text) {
        text_append(j->fault.chars, sizeof j->fault.chars, NOT_TEXT);
        return TRGA_OK;
    }
    json_fault fault;
    TRY(json_decode(&j->object, &fault, line->chars, line->length));
    if (j->object == NULL) {
        char *lenient = arena_copy_string(&j->memory, line->chars);
        TRY(lenient != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
        empty_nans(lenient);
        TRY(json_decode(&j->object, &fault, lenient, strlen(lenient)));
    }
    if (j->object == NULL && strcmp(fault.cause, JSON_HOLDS_NUL) == 0) {
        text_append(j->fault.chars, sizeof j->fault.chars,
                    "it holds " JSON_HOLDS_NUL "; remove it");
    } else if (!json_is_object(j->object)) {
        text_append(j->fault.chars, sizeof j->fault.chars,
                    "it is not a JSON object (it %s%s); write one whole object on each line",
                    j->object == NULL ? "has " : "is ",
                    j->object == NULL          ? fault.cause
                    : json_is_array(j->object) ? "an array"
                                               : "one value");
        json_decref(j->object);
        j->object = NULL;
    }
    return TRGA_OK;
}

static trga_status advance(json_lines *j) {
    json_decref(j->object);
    j->object = NULL;
    j->fault.chars[0] = '\0';
    arena_release(&j->memory);
    text_line line;
    do {
        TRY(text_stream_next(&line, j->text));
    } while (line.length > 0 && strspn(line.chars, " \t\n") == line.length);
    j->line = line.length > 0 ? line.number : 0;
    return line.length > 0 ? parse(j, &line) : TRGA_OK;
}

static trga_status add_keys(json_lines *j) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(j->object, key, value) {
        if (key[0] == '\0' || json_object_get(j->columns, key) != NULL) {
            continue;
        }
        if (j->column_count == CSV_MOST_CELLS) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 " passes the limit of %d different keys; keep fewer",
                        j->path, j->line, CSV_MOST_CELLS);
        }
        TRY(json_put(j->columns, key, json_integer(j->column_count++)));
    }
    return TRGA_OK;
}

static trga_status find_keys(csv_record *keys, json_lines *j) {
    TRY(advance(j));
    *keys = (csv_record){.line = j->line, .cells = j->cells};
    short_text first_fault = j->fault;
    for (int64_t seen = 0; j->line != 0 && (j->mode == TEXT_DATA || seen < SAMPLED_OBJECTS);
         seen++) {
        TRY(add_keys(j));
        TRY(advance(j));
    }
    if (j->column_count == 0) {
        return first_fault.chars[0] != '\0'
                   ? FAIL(TRGA_ERROR_INVALID, "%s: line %" PRId64 ": %s", j->path, keys->line,
                          first_fault.chars)
                   : FAIL(TRGA_ERROR_INVALID,
                          "%s is empty; write an object with named values on each line", j->path);
    }
    const char *key = NULL;
    json_t *number = NULL;
    json_object_foreach(j->columns, key, number) {
        j->cells[keys->count++] = key;
    }
    return json_lines_rewind(j);
}

trga_status json_lines_open(json_lines **opened, csv_record *keys, const char *path,
                            text_mode mode) {
    TRY(ALLOCATE(*opened, 1));
    json_lines *j = *opened;
    j->path = path;
    j->mode = mode;
    j->columns = json_object();
    TRY(text_stream_open(&j->text, path, mode == TEXT_DATA ? CSV_LONGEST_RECORD : LONGEST_DOCUMENT,
                         mode));
    return find_keys(keys, j);
}

void json_lines_close(json_lines *lines) {
    if (lines != NULL) {
        text_stream_close(lines->text);
        json_decref(lines->columns);
        json_decref(lines->object);
        arena_release(&lines->memory);
        memory_free(lines);
    }
}

trga_status json_lines_rewind(json_lines *lines) {
    return text_stream_rewind(lines->text);
}

/* Prose keeps the spaces at its ends. With 15 digits, a number such as 0.1 stays as it was written.
 */
static trga_status make_cell(const char **cell, json_lines *j, const json_t *value) {
    if (json_is_null(value) || (json_is_string(value) && j->mode != TEXT_DATA)) {
        *cell = json_is_null(value) ? "" : json_string_value(value);
        return TRGA_OK;
    }
    size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15);
    char *text = NULL;
    if (json_is_string(value)) {
        text = arena_copy_string(&j->memory, json_string_value(value));
    } else {
        size_t length = json_dumpb(value, NULL, 0, flags);
        text = arena_allocate(&j->memory, length + 1, 1);
        (void)json_dumpb(value, text, text != NULL ? length : 0, flags);
    }
    TRY(text != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *cell = cell_trim(text);
    return TRGA_OK;
}

trga_status json_lines_next(csv_record *row, json_lines *j) {
    TRY(advance(j));
    *row = (csv_record){.line = j->line, .cells = j->cells};
    if (j->object == NULL) {
        row->fault = j->line != 0 ? j->fault.chars : NULL;
        return TRGA_OK;
    }
    for (; row->count < j->column_count; row->count++) {
        j->cells[row->count] = absent_cell;
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(j->object, key, value) {
        const json_t *column = json_object_get(j->columns, key);
        TRY(column != NULL ? make_cell(&j->cells[json_integer_value(column)], j, value) : TRGA_OK);
    }
    return TRGA_OK;
}
