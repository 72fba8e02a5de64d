/* A study's table, as text, CSV and JSON. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "sheet.h"
#include "study.h"

/* Keys of a cell. One that no cell has is left out. */
static const char *const sheet_keys[] = {
    "precision",     "opt_level",      "device_count",  "batch_size",    "step_ms",
    "samples_per_s", "speedup",        "efficiency",    "peak_rss_mib",  "peak_device_mib",
    "planned_mib",   "parameters_mib", "gradients_mib", "optimizer_mib", "activations_mib",
    "workspace_mib", "micro_batches",  "recompute",     "val_accuracy",  "val_loss",
    "error"};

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

/* With the cell that has the fewest devices, and is otherwise the same. */
void study_compare(const study *grid) {
    size_t precisions = (size_t)grid->precision_count;
    size_t counts = (size_t)grid->flags->device_counts.integer;
    for (size_t i = 0; counts > 0 && i < json_array_size(grid->cells); i++) {
        json_t *cell = json_array_get(grid->cells, i);
        const json_t *base = json_array_get(grid->cells, i - i / precisions % counts * precisions);
        double speedup = figure_of(cell, "samples_per_s") / figure_of(base, "samples_per_s");
        double growth = figure_of(cell, "device_count") / figure_of(base, "device_count");
        json_object_set_new(cell, "speedup", json_figure(speedup));
        json_object_set_new(cell, "efficiency", json_figure(speedup / growth));
    }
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

/* A scaling study has these columns before and after the others. The header, if the cell is NULL.
 */
static const char *scaling_columns(const study *grid, const json_t *cell, bool before) {
    if (!given(&grid->flags->device_counts)) {
        return "";
    }
    if (before) {
        return text_of("%7s ",
                       cell != NULL ? column(figure_of(cell, "device_count"), 0, "") : "devices");
    }
    return cell != NULL ? text_of(" %9s %11s", column(figure_of(cell, "speedup"), 2, ""),
                                  column(100 * figure_of(cell, "efficiency"), 0, "%"))
                        : "  speed-up  efficiency";
}

/* Time and memory are also given as a share of the first precision's, in the same row of the grid.
 */
static void print_table(const study *grid) {
    static const char row[] = "%s%6s  %-9s %10s %6s %10s %9s %6s %11s%s%s%s";
    bool scored = given(&grid->flags->data);
    const char *memory = memory_key(grid);
    print_result(row, scaling_columns(grid, NULL, true), "batch", "precision", "step ms", "ratio",
                 "samples/s", "peak MiB", "ratio", "planned MiB",
                 scaling_columns(grid, NULL, false), scored ? "  accuracy   val loss" : "", "");
    for (size_t i = 0; i < json_array_size(grid->cells); i++) {
        const json_t *cell = json_array_get(grid->cells, i);
        const json_t *base = json_array_get(grid->cells, i - i % (size_t)grid->precision_count);
        const char *scores =
            text_of(" %9s %10s", column(100 * figure_of(cell, "val_accuracy"), 2, "%"),
                    column(figure_of(cell, "val_loss"), 4, ""));
        print_result(
            row, scaling_columns(grid, cell, true), column(figure_of(cell, "batch_size"), 0, ""),
            string_of(cell, "precision"), column(figure_of(cell, "step_ms"), 3, ""),
            column(figure_of(cell, "step_ms") / figure_of(base, "step_ms"), 2, ""),
            column(figure_of(cell, "samples_per_s"), 0, ""), column(figure_of(cell, memory), 1, ""),
            column(figure_of(cell, memory) / figure_of(base, memory), 2, ""),
            column(figure_of(cell, "planned_mib"), 1, ""), scaling_columns(grid, cell, false),
            scored ? scores : "", remarks(cell));
    }
}

static json_t *study_to_json(const study *grid) {
    const settings *flags = grid->flags;
    return allocated(json_pack(
        "{ss so so* so* sO}", "workload", flags->operand, "hardware", json_text(grid->hardware),
        "threads", given(&flags->threads) ? json_integer(flags->threads.integer) : NULL, "data",
        given(&flags->data) ? json_text(flags->data.text) : NULL, "cells", grid->cells));
}

void study_print(const study *grid) {
    const setting *out = &grid->flags->out;
    if (grid->flags->json.integer) {
        json_t *line = study_to_json(grid);
        if (given(out)) {
            json_object_set_new(line, "out", json_text(out->text));
        }
        print_json(line);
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
    return draft_end(&table.draft, written);
}

/* An earlier study may have had plots that this one lacks. */
static bool remove_plots(const study *grid) {
    static const char *const names[] = {"speedup", "efficiency", "time",
                                        "memory",  "accuracy",   "loss"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *path = path_of(grid, text_of("%s.svg", names[i]));
        if (unlink(path) != 0 && errno != ENOENT) {
            return REFUSE("%s: cannot remove it: %s", path, strerror(errno));
        }
    }
    return true;
}

bool study_write(const study *grid) {
    const char *out = grid->flags->out.text;
    json_t *whole = study_to_json(grid);
    bool written = write_sheet(grid) && write_json(path_of(grid, "study.json"), whole) &&
                   remove_plots(grid) &&
                   succeeded(trga_report(path_of(grid, "report.html"), &out, 1,
                                         TRGA_OPTIONS(trga_report_options, .plots = out)));
    json_decref(whole);
    if (written) {
        print_notice("The table and the plots are in %s", path_of(grid, "report.html"));
    }
    return written;
}
