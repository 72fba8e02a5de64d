#include "data/readers/text_table.h"

#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/text.h"

/* As cell_name_key spells them. */
static const char *const usual_pairs[][2] = {
    {"sentence1", "sentence2"}, {"sentencea", "sentenceb"}, {"text1", "text2"},
    {"texta", "textb"},         {"text", "textpair"},       {"premise", "hypothesis"},
    {"question1", "question2"}, {"question", "sentence"},   {"question", "passage"}};
static const char *const usual_texts[] = {"text",   "sentence", "content", "document", "body",
                                          "review", "comment",  "message", "tweet"};
static const char *const usual_targets[] = {"labels",   "goldlabel", "target",      "class",
                                            "category", "sentiment", "isduplicate", "score"};

enum { NONE = -1, SEVERAL = -2 };

const char *text_table_column(const text_table *t, int position) {
    return position >= 0 ? t->rows.file.columns[position] : NULL;
}

static bool is_free(const text_table *t, int column) {
    return column != t->columns[0] && column != t->columns[1] && column != t->target &&
           t->rows.file.columns[column][0] != '\0';
}

/* The one free column that has one of these names or, without names, the one free column. */
static int only_column(const text_table *t, const char *const *keys, int count) {
    int found = NONE;
    for (int column = 0; column < t->rows.file.column_count; column++) {
        cell_key key = cell_name_key(t->rows.file.columns[column]);
        bool is_named = keys == NULL;
        for (int i = 0; i < count; i++) {
            is_named |= strcmp(key.chars, keys[i]) == 0;
        }
        if (is_named && is_free(t, column)) {
            found = found == NONE ? column : SEVERAL;
        }
    }
    return found;
}

static void infer_pair(text_table *t) {
    int pair[2] = {NONE, NONE};
    for (int i = 0; i < COUNT_OF(usual_pairs); i++) {
        int first = only_column(t, &usual_pairs[i][0], 1);
        int second = only_column(t, &usual_pairs[i][1], 1);
        if (first >= 0 && second >= 0) {
            pair[0] = pair[0] == NONE ? first : SEVERAL;
            pair[1] = second;
        }
    }
    memcpy(t->columns, pair, sizeof pair);
}

/* By their usual names, and then by there being no other column left. */
static void infer(text_table *t, bool takes_pairs, bool needs_target) {
    if (takes_pairs && t->columns[0] == NONE && t->columns[1] == NONE) {
        infer_pair(t);
    }
    if (t->columns[0] == NONE) {
        t->columns[0] = only_column(t, usual_texts, COUNT_OF(usual_texts));
    }
    if (needs_target && t->target == NONE) {
        t->target = only_column(t, (const char *const[]){"label"}, 1);
    }
    if (needs_target && t->target == NONE) {
        t->target = only_column(t, usual_targets, COUNT_OF(usual_targets));
    }
    if (t->columns[0] == NONE) {
        t->columns[0] = only_column(t, NULL, 0);
    }
    if (needs_target && t->target == NONE && t->columns[0] >= 0) {
        t->target = only_column(t, NULL, 0);
    }
}

static trga_status ask_for_columns(const text_table *t, bool lacks_target) {
    bool lacks_text = t->columns[0] < 0;
    char list[ERROR_MESSAGE_SIZE / 2] = "";
    csv_list_columns(list, sizeof list, &t->rows.file);
    return FAIL(TRGA_ERROR_INVALID, "%s: name %s%s%s; its columns are %s", t->rows.file.path,
                lacks_text ? "the column of text with --text" : "",
                lacks_text && lacks_target ? " and " : "",
                lacks_target ? "the column to predict with --target" : "", list);
}

static void announce(const text_table *t) {
    short_text more = {""};
    if (t->columns[1] >= 0) {
        text_append(more.chars, sizeof more.chars, " paired with \"%.64s\"",
                    text_table_column(t, t->columns[1]));
    }
    if (t->target >= 0) {
        text_append(more.chars, sizeof more.chars, ", and the target is \"%.64s\"",
                    text_table_column(t, t->target));
    }
    log_line(TRGA_LOG_INFO, "%s: the text is \"%.64s\"%s", t->rows.file.path,
             text_table_column(t, t->columns[0]), more.chars);
}

trga_status text_table_open(text_table *t, const char *path, const text_settings *s,
                            bool needs_target, bool skip_bad) {
    *t = (text_table){.columns = {NONE, NONE}, .target = NONE};
    TRY(table_rows_open(&t->rows, path, s->texts[0] != NULL ? s->texts[0] : s->target, TEXT_PROSE,
                        skip_bad));
    for (int i = 0; i < 2; i++) {
        TRY(s->texts[i] != NULL ? csv_find_column(&t->columns[i], &t->rows.file, s->texts[i])
                                : TRGA_OK);
    }
    if (needs_target && s->target != NULL) {
        TRY(csv_find_column(&t->target, &t->rows.file, s->target));
        if (t->target == t->columns[0] || t->target == t->columns[1]) {
            return FAIL(TRGA_ERROR_INVALID, "%s: \"%s\" is the text, so it cannot be the target",
                        path, s->target);
        }
    }
    if (t->columns[0] >= 0 && (t->target >= 0 || !needs_target)) {
        return TRGA_OK;
    }
    infer(t, !task_is_language(s->task), needs_target);
    if (t->columns[0] < 0 || (needs_target && t->target < 0)) {
        return ask_for_columns(t, needs_target && t->target < 0);
    }
    announce(t);
    return TRGA_OK;
}

trga_status text_table_next(text_table *t) {
    do {
        TRY(table_rows_next(&t->rows));
        for (int i = 0; i < 2 && t->rows.row.line != 0; i++) {
            t->texts[i] = t->columns[i] >= 0 ? t->rows.row.cells[t->columns[i]] : NULL;
            if (t->texts[i] == absent_cell) {
                TRY(table_rows_reject(&t->rows, "it has no key \"%.64s\"; add it",
                                      text_table_column(t, t->columns[i])));
            }
        }
    } while (t->rows.is_bad);
    return TRGA_OK;
}
