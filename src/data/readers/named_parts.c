#include "data/readers/named_parts.h"

#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "data/readers/folder_walk.h"
#include "data/readers/image_index.h"
#include "data/readers/table_source.h"
#include "data/readers/text_source.h"
#include "formats/csv.h"
#include "formats/csv_cell.h"

typedef struct parts {
    const char *folder;
    bool takes_plain_text, has_folder;
    file_path paths[SPLIT_COUNT], rivals[SPLIT_COUNT]; /* empty if there are none */
} parts;

/* By any word between dots, as in wiki.train.raw. */
static data_split split_in(const char *name) {
    data_split split = SPLIT_NONE;
    for (size_t length = 0; split == SPLIT_NONE && *name != '\0';
         name += length + (name[length] == '.')) {
        length = strcspn(name, ".");
        split =
            length == 3 && strncasecmp(name, "dev", 3) == 0 ? SPLIT_VAL : split_named(name, length);
    }
    return split;
}

static trga_status consider(const char *name, void *user) {
    parts *p = user;
    if (path_is_hidden(name)) {
        return TRGA_OK;
    }
    file_path path = path_join(p->folder, name);
    bool is_folder = path_is_folder(path.chars);
    bool is_plain = is_folder || text_file_ends_in(name, PLAIN_TEXT_ENDINGS);
    p->has_folder |= is_folder;
    if (is_plain ? p->takes_plain_text : text_file_ends_in(name, TABLE_ENDINGS)) {
        data_split split = split_in(name);
        p->rivals[split] = p->paths[split];
        p->paths[split] = path;
    }
    return TRGA_OK;
}

static bool has(const parts *p, data_split split) {
    return p->paths[split].chars[0] != '\0';
}

bool holds_training_table(const char *folder) {
    parts p = {.folder = folder};
    return path_is_folder(folder) && folder_list(folder, consider, &p) == TRGA_OK &&
           has(&p, SPLIT_TRAIN) && !p.has_folder;
}

/* Benchmarks publish their test rows without the target's column, or with -1 or nothing in it. */
static trga_status find_labels(bool *lacks, csv_file *file, const char *path, const char *target) {
    int column = 0;
    *lacks = false;
    TRY(csv_open(file, path, NULL, TEXT_PROSE));
    *lacks = true;
    TRY(csv_find_column(&column, file, target));
    for (csv_record row; *lacks;) {
        TRY(csv_next(&row, file));
        if (row.line == 0) {
            break;
        }
        *lacks = row.fault != NULL || cell_is_missing(row.cells[column], true) ||
                 strcmp(row.cells[column], "-1") == 0;
    }
    return TRGA_OK;
}

static trga_status lacks_labels(bool *lacks, const char *path, const trga_dataset *training) {
    json_t *json = NULL;
    TRY(json_decode_if_any(&json, training->preprocessing));
    const char *target = json_string_value(json_object_get(json, "target"));
    csv_file file = {.path = NULL};
    trga_status status = target != NULL ? find_labels(lacks, &file, path, target) : TRGA_OK;
    csv_close(&file);
    json_decref(json);
    return only_out_of_memory(status);
}

static trga_status check_single(const parts *p, data_split split) {
    if (p->rivals[split].chars[0] != '\0') {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has both %s and %s; name the files to use with --data and --val-data",
                    p->folder, path_name(p->rivals[split].chars), path_name(p->paths[split].chars));
    }
    return TRGA_OK;
}

trga_status named_parts_open(trga_dataset **training, trga_dataset **validation, const char *source,
                             const trga_dataset_options *options, const class_list *classes,
                             part_reader read) {
    parts p = {.folder = source, .takes_plain_text = options->tokenizer != NULL};
    TRY(path_is_folder(source) ? folder_list(source, consider, &p) : TRGA_OK);
    if (!has(&p, SPLIT_TRAIN)) {
        return read(training, source, options, classes);
    }
    TRY(check_single(&p, SPLIT_TRAIN));
    TRY(read(training, p.paths[SPLIT_TRAIN].chars, options, classes));
    data_split held_out = has(&p, SPLIT_VAL) ? SPLIT_VAL : SPLIT_TEST;
    if (validation == NULL || !has(&p, held_out)) {
        return TRGA_OK;
    }
    TRY(check_single(&p, held_out));
    const char *path = p.paths[held_out].chars;
    bool is_unlabelled = false;
    TRY(held_out == SPLIT_TEST ? lacks_labels(&is_unlabelled, path, *training) : TRGA_OK);
    if (is_unlabelled) {
        log_line(TRGA_LOG_INFO, "%s has no labels, so it is not used", path);
        return TRGA_OK;
    }
    trga_dataset_options alike = *options;
    alike.preprocessing = (*training)->preprocessing;
    return read(validation, path, &alike,
                &(class_list){(*training)->class_count, (*training)->class_names, classes->path});
}
