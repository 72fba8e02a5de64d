/* A study's table, as text, CSV and JSON, and its plots. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "plot.h"
#include "sheet.h"
#include "study.h"

/* Keys of a cell. One that no cell has is left out. */
static const char *const sheet_keys[] = {
    "precision",     "opt_level",       "batch_size",    "step_ms",        "samples_per_s",
    "peak_rss_mib",  "peak_device_mib", "planned_mib",   "parameters_mib", "gradients_mib",
    "optimizer_mib", "activations_mib", "workspace_mib", "micro_batches",  "recompute",
    "val_accuracy",  "val_loss",        "error"};

/* NaN if the cell, which may be NULL, has no such figure. */
static double figure_of(const json_t *cell, const char *key) {
    const json_t *value = json_object_get(cell, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static const char *string_of(const json_t *cell, const char *key) {
    return json_string_value(json_object_get(cell, key));
}

/* The first cell with a value for the key, or NULL. */
static const json_t *first_with(const study *grid, const char *key) {
    for (size_t i = 0; i < json_array_size(grid->cells); i++) {
        const json_t *value = json_object_get(json_array_get(grid->cells, i), key);
        if (value != NULL && !json_is_null(value)) {
            return json_array_get(grid->cells, i);
        }
    }
    return NULL;
}

/* A device with memory of its own is measured there. */
static const char *memory_key(const study *grid) {
    return first_with(grid, "peak_device_mib") != NULL ? "peak_device_mib" : "peak_rss_mib";
}

/* ---- Text ----------------------------------------------------------------------------------- */

static const char *column(double figure, int decimals, const char *unit) {
    return isnan(figure) ? "-" : text_of("%.*f%s", decimals, figure, unit);
}

static const char *remarks(const json_t *cell) {
    const char *level = string_of(cell, "opt_level");
    const char *text = level != NULL ? level : "";
    if (figure_of(cell, "micro_batches") > 1) {
        text = text_list(text, text_of("%.0f micro-batches", figure_of(cell, "micro_batches")));
    }
    if (json_is_true(json_object_get(cell, "recompute"))) {
        text = text_list(text, "recomputed");
    }
    if (string_of(cell, "error") != NULL) {
        text = text_list(text, text_of("failed: %s", string_of(cell, "error")));
    }
    return text[0] != '\0' ? text_of("  %s", text) : "";
}

/* Time and memory are also given as a share of the first precision's, at the same batch size. */
static void print_table(const study *grid) {
    static const char row[] = "%6s  %-9s %10s %6s %10s %9s %6s %11s%s%s";
    bool scored = given(&grid->flags->data);
    const char *memory = memory_key(grid);
    print_result(row, "batch", "precision", "step ms", "ratio", "samples/s", "peak MiB", "ratio",
                 "planned MiB", scored ? "  accuracy   val loss" : "", "");
    for (size_t i = 0; i < json_array_size(grid->cells); i++) {
        const json_t *cell = json_array_get(grid->cells, i);
        const json_t *base = json_array_get(grid->cells, i - i % (size_t)grid->precision_count);
        const char *scores =
            text_of(" %9s %10s", column(100 * figure_of(cell, "val_accuracy"), 2, "%"),
                    column(figure_of(cell, "val_loss"), 4, ""));
        print_result(
            row, column(figure_of(cell, "batch_size"), 0, ""), string_of(cell, "precision"),
            column(figure_of(cell, "step_ms"), 3, ""),
            column(figure_of(cell, "step_ms") / figure_of(base, "step_ms"), 2, ""),
            column(figure_of(cell, "samples_per_s"), 0, ""), column(figure_of(cell, memory), 1, ""),
            column(figure_of(cell, memory) / figure_of(base, memory), 2, ""),
            column(figure_of(cell, "planned_mib"), 1, ""), scored ? scores : "", remarks(cell));
    }
}

void study_print(const study *grid) {
    const setting *out = &grid->flags->out;
    if (grid->flags->json.integer) {
        print_json(json_pack("{ss sO so*}", "workload", grid->flags->operand, "cells", grid->cells,
                             "out", given(out) ? json_text(out->text) : NULL));
        return;
    }
    print_table(grid);
}

/* ---- Files ---------------------------------------------------------------------------------- */

static const char *path_of(const study *grid, const char *name) {
    return text_of("%s/%s", grid->flags->out.text, name);
}

/* The header, if the cell is NULL. */
static bool write_row(sheet *table, const study *grid, const json_t *cell) {
    for (int i = 0; i < COUNT_OF(sheet_keys); i++) {
        const json_t *value = json_object_get(cell, sheet_keys[i]);
        if (first_with(grid, sheet_keys[i]) == NULL) {
            continue;
        }
        if (cell == NULL || json_is_string(value)) {
            sheet_text(table, cell == NULL ? sheet_keys[i] : json_string_value(value));
        } else {
            sheet_number(table, json_is_boolean(value) ? json_is_true(value)
                                                       : figure_of(cell, sheet_keys[i]));
        }
    }
    return sheet_end_row(table);
}

static bool write_sheet(const study *grid) {
    sheet table;
    if (!sheet_begin(&table, path_of(grid, "study.csv"))) {
        return false;
    }
    bool written = write_row(&table, grid, NULL);
    for (size_t i = 0; written && i < json_array_size(grid->cells); i++) {
        written = write_row(&table, grid, json_array_get(grid->cells, i));
    }
    return sheet_end(&table, written);
}

typedef struct chart {
    const char *file, *title, *key;
    double factor;
    bool inverse; /* plots factor / figure */
    plot_axis y;
} chart;

static const char *describe_study(const study *grid, const chart *kind) {
    const settings *flags = grid->flags;
    if (!kind->y.from_zero) {
        return text_of("%s, trained on %s", flags->operand, flags->data.text);
    }
    const json_t *timed = first_with(grid, "step_ms");
    return text_of("%s, %s on %s%s", flags->operand, string_of(timed, "mode"),
                   string_of(timed, "devices"),
                   given(&flags->threads)
                       ? text_of(" with %s each", text_plural(flags->threads.integer, "thread"))
                       : "");
}

/* A plot with nothing to show is removed, since it would be an earlier study's. */
static bool write_chart(const study *grid, const chart *kind) {
    const char *path = path_of(grid, kind->file);
    if (first_with(grid, kind->key) == NULL) {
        return unlink(path) == 0 || errno == ENOENT ||
               REFUSE("%s: cannot remove it: %s", path, strerror(errno));
    }
    size_t count = (size_t)grid->batch_count;
    size_t precisions = (size_t)grid->precision_count;
    double *batch_sizes = allocate_lasting(count, sizeof *batch_sizes);
    plot_series *series = allocate_lasting(precisions, sizeof *series);
    for (size_t p = 0; p < precisions; p++) {
        double *y = allocate_lasting(count, sizeof *y);
        for (size_t b = 0; b < count; b++) {
            double figure = figure_of(json_array_get(grid->cells, b * precisions + p), kind->key);
            batch_sizes[b] = (double)grid->flags->batch_sizes.items[b];
            y[b] = kind->inverse ? kind->factor / figure : kind->factor * figure;
        }
        series[p] = (plot_series){grid->precisions[p], batch_sizes, y, count};
    }
    sheet out;
    if (!sheet_begin(&out, path)) {
        return false;
    }
    plot_write(out.file, &(plot){.title = kind->title,
                                 .subtitle = describe_study(grid, kind),
                                 .x = {"batch size", .logarithmic = true, .ticks = batch_sizes,
                                       .tick_count = grid->batch_count},
                                 .y = kind->y,
                                 .series = series,
                                 .series_count = grid->precision_count});
    return sheet_end(&out, sheet_end_row(&out));
}

bool study_write(const study *grid) {
    bool slow = figure_of(first_with(grid, "samples_per_s"), "samples_per_s") < 1000;
    const chart charts[] = {
        {"time.svg",
         "Time per sample",
         "samples_per_s",
         slow ? 1e3 : 1e6,
         true,
         {slow ? "milliseconds" : "microseconds", .from_zero = true}},
        {"memory.svg", "Peak memory", memory_key(grid), 1, false, {"MiB", .from_zero = true}},
        {"accuracy.svg", "Validation accuracy", "val_accuracy", 100, false, {.label = "percent"}},
        {"loss.svg", "Validation loss", "val_loss", 1, false, {.label = "loss"}},
    };
    bool written = write_sheet(grid);
    for (int i = 0; written && i < COUNT_OF(charts); i++) {
        written = write_chart(grid, &charts[i]);
    }
    if (written) {
        print_notice("The table and the plots are in %s", grid->flags->out.text);
    }
    return written;
}
