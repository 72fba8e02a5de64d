#include "formats/csv.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/csv_cell.h"

/* ---- Finding the header --------------------------------------------------------------------- */

enum { SAMPLED_RECORDS = 100 };

static const char delimiters[] = "\t;,|";

/* Of a record. */
typedef struct outline {
    int64_t line;
    int count;
    int span;   /* the cells up to the last that is filled */
    int filled; /* those that are not empty */
    bool has_known_column;
    bool is_sound;
} outline;

static outline outline_of(const csv_record *record) {
    outline o = {.line = record->line, .count = record->count, .is_sound = record->fault == NULL};
    for (int i = 0; i < record->count; i++) {
        o.filled += record->cells[i][0] != '\0';
        o.span = record->cells[i][0] != '\0' ? i + 1 : o.span;
    }
    return o;
}

static bool fits(const outline *row, int column_count) {
    return row->is_sound && row->count >= column_count && row->span <= column_count;
}

/* The top of the file, as one delimiter cuts it. */
typedef struct sample {
    outline records[SAMPLED_RECORDS];
    int count;
    char declared; /* the delimiter that Excel's first line, "sep=;", names */
} sample;

static char declared_delimiter(const csv_record *record, char delimiter) {
    const char *first = record->cells[0];
    if (record->line != 1 || strncasecmp(first, "sep=", 4) != 0 || strlen(first) > 5) {
        return '\0';
    }
    const char *named = first[4] != '\0' ? &first[4] : &delimiter;
    return (char)((first[4] != '\0' || record->count > 1) && *named != '"' ? *named : '\0');
}

/* A limit that is passed further down ends the sample; under the right delimiter, reading the rows
 * finds it again. */
static trga_status take_sample(sample *s, csv_file *file, char delimiter, const char *known) {
    cell_key known_key = cell_name_key(known != NULL ? known : "");
    *s = (sample){.count = 0};
    TRY(csv_records_start(file->records, delimiter));
    while (s->count < SAMPLED_RECORDS) {
        csv_record record;
        trga_status status = csv_records_next(&record, file->records);
        if (status != TRGA_OK || record.line == 0) {
            return s->count > 0 ? TRGA_OK : status;
        }
        if (declared_delimiter(&record, delimiter) != '\0') {
            s->declared = declared_delimiter(&record, delimiter);
            continue;
        }
        outline o = outline_of(&record);
        for (int i = 0; known_key.chars[0] != '\0' && i < record.count; i++) {
            o.has_known_column |=
                strcmp(cell_name_key(record.cells[i]).chars, known_key.chars) == 0;
        }
        s->records[s->count] = o;
        s->count += o.filled > 0;
    }
    return TRGA_OK;
}

/* The median of the filled cells. */
static int usual_filled(const sample *s) {
    int usual = 0;
    for (int i = 0; i < s->count; i++) {
        int as_full = 0;
        for (int j = 0; j < s->count; j++) {
            as_full += s->records[j].filled >= s->records[i].filled;
        }
        usual = 2 * as_full >= s->count ? (int)max_i64(usual, s->records[i].filled) : usual;
    }
    return usual;
}

/* Titles, export details and rows of group names fill fewer cells than the table's rows do. */
static int find_header(const sample *s) {
    int usual = usual_filled(s);
    for (int i = 0; i < s->count; i++) {
        const outline *o = &s->records[i];
        if (o->has_known_column && 2 * o->span > usual) {
            return i;
        }
    }
    int first = 0;
    for (; first < s->count - 1; first++) {
        const outline *o = &s->records[first];
        if (o->span >= usual && o->filled >= usual - 1) {
            break;
        }
    }
    return first;
}

/* A header with the known column outweighs any number of rows that fit. */
static int score(const sample *s, int header) {
    const outline *names = &s->records[header];
    int total = names->has_known_column ? 2 * SAMPLED_RECORDS : 0;
    for (int i = header; names->span > 1 && i < s->count; i++) {
        total += fits(&s->records[i], names->span);
    }
    return total;
}

static trga_status find_dialect(csv_file *file, const char *known) {
    sample s;
    int best = -1;
    for (const char *delimiter = delimiters; *delimiter != '\0'; delimiter++) {
        TRY(take_sample(&s, file, *delimiter, known));
        char declared = s.declared;
        if (declared != '\0') {
            TRY(take_sample(&s, file, declared, known));
        }
        int header = find_header(&s);
        if (s.count == 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s is empty; a table needs a line of column names, and rows below it",
                        file->path);
        }
        if (score(&s, header) > best) {
            best = score(&s, header);
            file->delimiter = (char)(declared != '\0' ? declared : *delimiter);
            file->header_line = s.records[header].line;
            file->title_line = header > 0 ? s.records[0].line : 0;
        }
    }
    return TRGA_OK;
}

static trga_status seek_header(csv_record *header, csv_file *file) {
    TRY(csv_records_start(file->records, file->delimiter));
    do {
        TRY(csv_records_next(header, file->records));
    } while (header->line != 0 && header->line < file->header_line);
    return TRGA_OK;
}

static trga_status index_column(json_t *index, const char *name, int column) {
    return json_put(index, name, json_integer(json_object_get(index, name) == NULL ? column : -1));
}

static trga_status name_columns(csv_file *file, const csv_record *header) {
    file->column_count = outline_of(header).span;
    file->columns = arena_allocate(&file->memory, (size_t)file->column_count, sizeof(char *));
    for (int i = 0; file->columns != NULL && i < file->column_count; i++) {
        file->columns[i] = arena_copy_string(&file->memory, header->cells[i]);
        TRY(file->columns[i] != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
        TRY(index_column(file->by_name, header->cells[i], i));
        TRY(index_column(file->by_key, cell_name_key(header->cells[i]).chars, i));
    }
    return file->columns != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

trga_status csv_open(csv_file *file, const char *path, const char *known_column, text_mode mode) {
    *file = (csv_file){.path = path, .by_name = json_object(), .by_key = json_object()};
    csv_record header;
    if (json_lines_recognizes(path)) {
        TRY(json_lines_open(&file->objects, &header, path, mode));
        file->delimiter = ','; /* which goes with a decimal point */
        file->header_line = header.line;
        return name_columns(file, &header);
    }
    TRY(csv_records_open(&file->records, path, mode));
    TRY(find_dialect(file, known_column));
    if (mode != TEXT_DATA && file->delimiter == '\t') {
        TRY(seek_header(&header, file));
        csv_records_judge_quotes(file->records);
    }
    TRY(seek_header(&header, file));
    if (header.fault != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "%s: line %" PRId64 ": %s", path, header.line,
                    header.fault);
    }
    return name_columns(file, &header);
}

void csv_close(csv_file *file) {
    csv_records_close(file->records);
    json_lines_close(file->objects);
    json_decref(file->by_name);
    json_decref(file->by_key);
    arena_release(&file->memory);
}

/* ---- Rows ----------------------------------------------------------------------------------- */

trga_status csv_rewind(csv_file *file) {
    csv_record header;
    return file->objects != NULL ? json_lines_rewind(file->objects) : seek_header(&header, file);
}

/* As where files were joined end to end. */
static bool repeats_header(const csv_record *row, const csv_file *file) {
    for (int i = 0; i < file->column_count; i++) {
        if (strcmp(row->cells[i], file->columns[i]) != 0 ||
            cell_read_number(row->cells[i]).marks != MARK_NONE) {
            return false;
        }
    }
    return file->column_count > 1;
}

trga_status csv_next(csv_record *row, csv_file *file) {
    if (file->objects != NULL) {
        return json_lines_next(row, file->objects);
    }
    outline o;
    do {
        TRY(csv_records_next(row, file->records));
        o = outline_of(row);
    } while (row->line != 0 && o.is_sound &&
             (o.filled == 0 || (fits(&o, file->column_count) && repeats_header(row, file))));

    if (row->line != 0 && o.is_sound && !fits(&o, file->column_count)) {
        bool is_short = o.count < file->column_count;
        (void)snprintf(file->fault, sizeof file->fault,
                       "it has %d field%s, but the header on line %" PRId64 " has %d; %s",
                       is_short ? o.count : o.span, o.count == 1 ? "" : "s", file->header_line,
                       file->column_count,
                       is_short ? "complete or remove the row"
                                : "name every column, and quote fields that hold the delimiter");
        row->fault = file->fault;
    }
    return TRGA_OK;
}

bool csv_begins_as_table(const char *path, const char *known_column) {
    csv_file file;
    int column = 0;
    bool is_table =
        csv_open(&file, path, known_column, TEXT_DATA) == TRGA_OK && file.column_count > 1 &&
        (known_column == NULL || csv_find_column(&column, &file, known_column) == TRGA_OK);
    int balance = file.title_line > 0 ? -SAMPLED_RECORDS / 10 : 1;
    csv_record row;
    for (int i = 0;
         is_table && i < SAMPLED_RECORDS && csv_next(&row, &file) == TRGA_OK && row.line != 0;
         i++) {
        balance += row.fault == NULL ? 1 : -4;
    }
    csv_close(&file);
    return is_table && balance > 0;
}

/* ---- Columns by name ------------------------------------------------------------------------ */

static int64_t edit_distance(const char *a, const char *b) {
    int64_t length = (int64_t)strlen(b);
    int64_t row[LONGEST_KEY + 1];
    for (int64_t j = 0; j <= length; j++) {
        row[j] = j;
    }
    for (; *a != '\0'; a++) {
        int64_t diagonal = row[0]++;
        for (int64_t j = 1; j <= length; j++) {
            int64_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = min_i64(replaced, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static const char *nearest_column(const csv_file *file, const cell_key *key) {
    const char *nearest = NULL;
    int64_t least = ((int64_t)strlen(key->chars) + 1) / 3 + 1;
    for (int i = 0; i < file->column_count; i++) {
        int64_t distance = edit_distance(key->chars, cell_name_key(file->columns[i]).chars);
        if (distance < least) {
            least = distance;
            nearest = file->columns[i];
        }
    }
    return nearest;
}

void csv_list_columns(char *list, size_t size, const csv_file *file) {
    enum { ROOM_FOR_ONE = 100 };
    int i = 0;
    for (; i < file->column_count && strlen(list) + ROOM_FOR_ONE < size; i++) {
        text_append(list, size, "%s\"%.64s\"", i > 0 ? ", " : "", file->columns[i]);
    }
    if (i < file->column_count) {
        text_append(list, size, " and %d more", file->column_count - i);
    }
}

trga_status csv_find_column(int *column, const csv_file *file, const char *name) {
    cell_key key = cell_name_key(name);
    const json_t *found = json_object_get(file->by_name, name);
    found = found != NULL ? found : json_object_get(file->by_key, key.chars);
    *column = (int)json_integer_value(found);
    if (*column < 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: line %" PRId64 " has more than one column named \"%s\"; rename the others",
                    file->path, file->header_line, name);
    }
    if (found != NULL) {
        return TRGA_OK;
    }
    char advice[ERROR_MESSAGE_SIZE / 2] = "";
    const char *nearest = nearest_column(file, &key);
    if (nearest != NULL) {
        text_append(advice, sizeof advice, "did you mean \"%.64s\"? ", nearest);
    }
    text_append(advice, sizeof advice, "%s ", nearest != NULL ? "The" : "the");
    if (file->objects != NULL) {
        text_append(advice, sizeof advice, "keys are ");
    } else {
        text_append(advice, sizeof advice, "header, on line %" PRId64 ", has ", file->header_line);
    }
    csv_list_columns(advice, sizeof advice, file);
    return FAIL(TRGA_ERROR_INVALID, "%s has no column \"%s\"; %s", file->path, name, advice);
}
