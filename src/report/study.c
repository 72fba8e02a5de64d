/* The part of a page that shows a study: its cells over their device counts if it has those, and
 * else over their batch sizes. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "report/source.h"

typedef struct study {
    const json_t *whole, *cells;
    int count;
    bool is_scaling;
    const char *memory_key; /* a device with memory of its own is measured there */
    short_text *names;      /* of each cell's series */
} study;

static const json_t *cell_at(const study *s, int index) {
    return json_array_get(s->cells, (size_t)index);
}

/* The first cell with a value for the key, or NULL. */
static const json_t *first_with(const study *s, const char *key) {
    for (int i = 0; i < s->count; i++) {
        const json_t *value = json_object_get(cell_at(s, i), key);
        if (value != NULL && !json_is_null(value)) {
            return cell_at(s, i);
        }
    }
    return NULL;
}

/* ---- Plots ---------------------------------------------------------------------------------- */

static short_text series_name(const study *s, const json_t *cell) {
    const char *precision = member_text(cell, "precision");
    double share = member_figure(cell, "batch_size_per_device");
    short_text name = {""};
    text_append(name.chars, sizeof name.chars, "%s", precision != NULL ? precision : "");
    if (s->is_scaling) {
        text_append(name.chars, sizeof name.chars, ", batch %s%s",
                    text_count(isnan(share) ? member_figure(cell, "batch_size") : share).chars,
                    isnan(share) ? "" : " per device");
    }
    return name;
}

typedef struct chart {
    const char *name, *title, *unit, *key;
    double factor;
    bool is_inverse; /* it plots factor / figure */
    plot_spacing spacing;
} chart;

static bool in_one_series(const study *s, int a, int b) {
    return strcmp(s->names[a].chars, s->names[b].chars) == 0;
}

static plot_point point_of(const study *s, const json_t *cell, const chart *kind) {
    double figure = member_figure(cell, kind->key);
    double y = kind->is_inverse ? kind->factor / figure : kind->factor * figure;
    return (plot_point){member_figure(cell, s->is_scaling ? "device_count" : "batch_size"), y, y,
                        y};
}

static void put_chart(page *p, const study *s, const chart *kind) {
    plot_series *series = page_allocate(p, (size_t)s->count, sizeof *series);
    plot_point *next = page_allocate(p, (size_t)s->count, sizeof *next);
    int count = 0;
    for (int first = 0; series != NULL && next != NULL && first < s->count; first++) {
        int earliest = 0;
        while (!in_one_series(s, earliest, first)) {
            earliest++;
        }
        if (earliest < first) {
            continue;
        }
        series[count] = (plot_series){s->names[first].chars, count, next, 0};
        for (int i = first; i < s->count; i++) {
            if (in_one_series(s, i, first)) {
                *next++ = point_of(s, cell_at(s, i), kind);
                series[count].count++;
            }
        }
        count++;
    }
    const char *workload = member_text(s->whole, "workload");
    short_text subtitle = {""};
    text_append(subtitle.chars, sizeof subtitle.chars, "%s: %s", workload != NULL ? workload : "",
                kind->unit);
    plot_put(p, &(plot){.name = kind->name,
                        .title = kind->title,
                        .subtitle = subtitle.chars,
                        .x_label = s->is_scaling ? "devices" : "batch size",
                        .x = SPACING_AT_POINTS,
                        .y = kind->spacing,
                        .series = series,
                        .series_count = count,
                        .has_legend = true});
}

static void put_charts(page *p, const study *s) {
    bool is_slow = member_figure(first_with(s, "samples_per_s"), "samples_per_s") < 1000;
    const chart charts[] = {
        {"speedup", "Speed-up", "samples a second, over those of the fewest devices", "speedup", 1,
         false, SPACING_FROM_ZERO},
        {"efficiency", "Efficiency", "percent of a speed-up in proportion to the devices",
         "efficiency", 100, false, SPACING_FROM_ZERO},
        {"time", "Time per sample", is_slow ? "milliseconds" : "microseconds", "samples_per_s",
         is_slow ? 1e3 : 1e6, true, SPACING_FROM_ZERO},
        {"memory", "Peak memory", "MiB", s->memory_key, 1, false, SPACING_FROM_ZERO},
        {"accuracy", "Validation accuracy", "percent", "val_accuracy", 100, false, SPACING_LINEAR},
        {"loss", "Validation loss", "after training", "val_loss", 1, false, SPACING_LINEAR},
    };
    PUT(&p->html, "\n<div class=\"cards\">");
    for (int i = 0; i < COUNT_OF(charts); i++) {
        put_chart(p, s, &charts[i]);
    }
    PUT(&p->html, "</div>");
}

/* ---- Text ----------------------------------------------------------------------------------- */

typedef struct column {
    const char *label, *key;
    short_text (*print)(double figure); /* NULL for text */
} column;

static void put_cell(text_writer *to, const json_t *cell, const column *c) {
    if (c->print != NULL) {
        put_element(to, "td", c->print(member_figure(cell, c->key)).chars);
    } else {
        put_element(to, strcmp(c->key, "error") == 0 ? "td class=\"prose failed\"" : "td",
                    member_text(cell, c->key));
    }
}

/* A column that no cell has is left out. */
static void put_table(text_writer *to, const study *s) {
    const column all[] = {{"Devices", "device_count", text_count},
                          {"Batch", "batch_size", text_count},
                          {"Precision", "precision", NULL},
                          {"Level", "opt_level", NULL},
                          {"Step, ms", "step_ms", text_figure},
                          {"Samples a second", "samples_per_s", text_figure},
                          {"Speed-up", "speedup", text_figure},
                          {"Efficiency", "efficiency", text_percent},
                          {"Peak MiB", s->memory_key, text_figure},
                          {"Planned MiB", "planned_mib", text_figure},
                          {"Accuracy", "val_accuracy", text_percent},
                          {"Validation loss", "val_loss", text_figure},
                          {"Failure", "error", NULL}};
    column shown[COUNT_OF(all)];
    int count = 0;
    PUT(to, "\n<div class=\"card scroll\"><table class=\"rows figures\"><thead><tr>");
    for (int i = 0; i < COUNT_OF(all); i++) {
        if (first_with(s, all[i].key) != NULL) {
            shown[count++] = all[i];
            put_element(to, "th", all[i].label);
        }
    }
    PUT(to, "</tr></thead><tbody>");
    for (int row = 0; row < s->count; row++) {
        PUT(to, "\n<tr>");
        for (int i = 0; i < count; i++) {
            put_cell(to, cell_at(s, row), &shown[i]);
        }
        PUT(to, "</tr>");
    }
    PUT(to, "</tbody></table></div>");
}

static void put_introduction(text_writer *to, const study *s) {
    const json_t *timed = first_with(s, "step_ms");
    PUT(to, "\n<p>A %s study of ", s->is_scaling ? "scaling" : "precision");
    put_text(to, member_text(s->whole, "workload"));
    PUT(to, ": ");
    put_text(to, member_text(timed, "mode"));
    if (!s->is_scaling) {
        PUT(to, " on ");
        put_text(to, member_text(timed, "devices"));
    }
    double threads = member_figure(s->whole, "threads");
    if (threads > 0) {
        PUT(to, ", with %s %s for each device", text_count(threads).chars,
            threads > 1 ? "threads" : "thread");
    }
    if (member_text(s->whole, "data") != NULL) {
        PUT(to, ", and scored on ");
        put_element(to, "bdi", member_text(s->whole, "data"));
    }
    PUT(to, ".<br>");
    put_element(to, "small", member_text(s->whole, "hardware"));
    PUT(to, "</p>");
}

void study_put(page *p, const source *read, bool is_alone) {
    study s = {.whole = read->study, .cells = json_object_get(read->study, "cells")};
    s.count = (int)json_array_size(s.cells);
    s.is_scaling = first_with(&s, "device_count") != NULL;
    s.memory_key = first_with(&s, "peak_device_mib") != NULL ? "peak_device_mib" : "peak_rss_mib";
    s.names = page_allocate(p, (size_t)s.count, sizeof *s.names);
    if (s.names == NULL) {
        return;
    }
    for (int i = 0; i < s.count; i++) {
        s.names[i] = series_name(&s, cell_at(&s, i));
    }
    if (!is_alone) {
        put_element(&p->html, "h2", read->name);
    }
    put_introduction(&p->html, &s);
    put_charts(p, &s);
    put_table(&p->html, &s);
}
