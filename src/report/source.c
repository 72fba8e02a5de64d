#include "report/source.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "formats/run_files.h"
#include "formats/text_file.h"

enum { LONGEST_LOG_LINE = 1 << 20 };

const char *const curve_keys[CURVE_KINDS] = {"loss",      "val_loss",   "val_accuracy", "lr",
                                             "grad_norm", "loss_scale", "samples_per_s"};

/* ---- Logs ----------------------------------------------------------------------------------- */

static const char *skip_blanks(const char *at, const char *end) {
    while (at < end && (*at == ' ' || *at == '\t' || *at == '\r')) {
        at++;
    }
    return at;
}

static bool is_key(const char *key, const char *end, const char *name) {
    return (size_t)(end - key) == strlen(name) && memcmp(key, name, strlen(name)) == 0;
}

/* A line is a flat object, so its numbers are found without a parser, which would take ten times as
 * long. `end` is its closing brace, at which any number ends. */
static void read_line(source *s, const char *at, const char *end) {
    double step = NAN;
    double figures[CURVE_KINDS];
    for (int kind = 0; kind < CURVE_KINDS; kind++) {
        figures[kind] = NAN;
    }
    while ((at = memchr(at, '"', (size_t)(end - at))) != NULL) {
        const char *key = at + 1;
        const char *key_end = memchr(key, '"', (size_t)(end - key));
        if (key_end == NULL) {
            return;
        }
        at = skip_blanks(key_end + 1, end);
        double *figure = is_key(key, key_end, "step") ? &step : NULL;
        for (int kind = 0; figure == NULL && kind < CURVE_KINDS; kind++) {
            figure = is_key(key, key_end, curve_keys[kind]) ? &figures[kind] : NULL;
        }
        if (figure != NULL && *at == ':') {
            char *after = NULL;
            double number = strtod(at + 1, &after);
            *figure = after > at + 1 ? number : NAN;
        }
    }
    for (int kind = 0; isfinite(step) && kind < CURVE_KINDS; kind++) {
        curve_add(&s->curves[kind], step, figures[kind] * (kind == CURVE_VAL_ACCURACY ? 100 : 1));
        s->latest[kind] = isnan(figures[kind]) ? s->latest[kind] : figures[kind];
    }
    s->latest_step = fmax(s->latest_step, step);
}

/* A line that has been cut short, as the last of a live run may be, is passed over. */
static trga_status read_lines(source *s, text_stream *lines, const char *path) {
    for (int64_t count = 0;; count++) {
        text_line line;
        TRY(text_stream_next(&line, lines));
        if (line.length == 0) {
            return count <= 1 || !isnan(s->latest_step)
                       ? TRGA_OK
                       : FAIL(TRGA_ERROR_INVALID, "%s has no line like {\"step\": 1, ...}", path);
        }
        const char *end = line.chars + line.length - 1;
        while (end > line.chars && strchr(" \t\r\n", *end) != NULL) {
            end--;
        }
        if (*end == '}') {
            read_line(s, line.chars, end);
        }
    }
}

static trga_status read_log(source *s, const char *path) {
    text_stream *lines = NULL;
    trga_status status = text_stream_open(&lines, path, LONGEST_LOG_LINE, TEXT_PIECES);
    status = status == TRGA_OK ? read_lines(s, lines, path) : status;
    text_stream_close(lines);
    return status;
}

/* ---- Folders -------------------------------------------------------------------------------- */

/* A run is still worth plotting without any one of its files. */
static trga_status go_on_without(trga_status status) {
    if (status != TRGA_OK && status != TRGA_ERROR_MEMORY) {
        log_line(TRGA_LOG_WARNING, "left out of the report: %s", trga_error_message());
        return TRGA_OK;
    }
    return status;
}

static trga_status read_run(source *s, const char *folder) {
    file_path config = path_join(folder, RUN_CONFIG_FILE);
    file_path summary = path_join(folder, RUN_SUMMARY_FILE);
    file_path speed = path_join(folder, RUN_SPEED_FILE);
    s->latest_step = NAN;
    for (int kind = 0; kind < CURVE_KINDS; kind++) {
        s->latest[kind] = NAN;
    }
    TRY(path_exists(config.chars)
            ? go_on_without(json_read_saved_object(&s->config, config.chars, LARGEST_RUN_JSON))
            : TRGA_OK);
    TRY(path_exists(summary.chars)
            ? go_on_without(json_read_saved_object(&s->summary, summary.chars, LARGEST_RUN_JSON))
            : TRGA_OK);
    TRY(go_on_without(read_log(s, path_join(folder, RUN_METRICS_FILE).chars)));
    return path_exists(speed.chars) ? go_on_without(read_log(s, speed.chars)) : TRGA_OK;
}

trga_status source_read(source *read, const char *folder, arena *memory) {
    char *name = arena_copy_string(memory, folder);
    TRY(name != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    for (size_t length = strlen(name); length > 1 && name[length - 1] == '/'; length--) {
        name[length - 1] = '\0';
    }
    read->name = name;
    if (!path_is_folder(name)) {
        return FAIL(TRGA_ERROR_INVALID, "%s %s; name the folder of a run or of a study", name,
                    path_exists(name) ? "is not a folder" : "does not exist");
    }
    if (path_exists(path_join(name, RUN_METRICS_FILE).chars)) {
        return read_run(read, name);
    }
    file_path study = path_join(name, STUDY_FILE);
    if (!path_exists(study.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has no " RUN_METRICS_FILE " or " STUDY_FILE
                    "; name the --out of `triga train`, or of a study by `triga bench`",
                    name);
    }
    TRY(json_read_saved_object(&read->study, study.chars, LARGEST_RUN_JSON));
    size_t cells = json_array_size(json_object_get(read->study, "cells"));
    return cells > 0 && cells <= MOST_STUDY_CELLS
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID,
                      "%s must have from 1 to %d \"cells\"; run the study again", study.chars,
                      MOST_STUDY_CELLS);
}

void source_release(source *s) {
    json_decref(s->study);
    json_decref(s->config);
    json_decref(s->summary);
}
