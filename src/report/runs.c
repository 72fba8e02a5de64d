/* The part of a page that shows one run, or lays several over each other. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "formats/run_files.h"
#include "report/source.h"

/* ---- Figures -------------------------------------------------------------------------------- */

typedef struct entry {
    const char *label;
    short_text text;
    bool is_known;
} entry;

enum { ENTRY_COUNT = 11 };

typedef struct entries {
    entry items[ENTRY_COUNT];
} entries;

static entry figure_entry(const char *label, short_text (*print)(double), double figure) {
    return (entry){label, print(figure), !isnan(figure)};
}

static entry text_entry(const char *label, const char *text) {
    entry made = figure_entry(label, text_count, NAN);
    if (text != NULL && text[0] != '\0') {
        made = (entry){label, {""}, true};
        text_append(made.text.chars, sizeof made.text.chars, "%s", text);
    }
    return made;
}

/* A run that has failed, or has not ended, has only its logs to go by. */
static entries entries_of(const source *run) {
    const json_t *s = run->summary;
    const char *state = member_text(s, "state");
    bool has_result =
        state != NULL && strcmp(state, "running") != 0 && strcmp(state, "failed") != 0;
    const double *latest = run->latest;
    short_text steps = text_count(has_result ? member_figure(s, "steps") : run->latest_step);
    if (member_figure(s, "total_steps") != run->latest_step && s != NULL) {
        text_append(steps.chars, sizeof steps.chars, " of %s",
                    text_count(member_figure(s, "total_steps")).chars);
    }
    double skipped = member_figure(s, "skipped_steps");
    return (entries){{
        text_entry("State", state != NULL && strcmp(state, "running") == 0 ? "not ended" : state),
        text_entry("Steps", steps.chars),
        figure_entry("Training loss", text_figure, latest[CURVE_LOSS]),
        figure_entry("Validation loss", text_figure,
                     has_result ? member_figure(s, "val_loss") : latest[CURVE_VAL_LOSS]),
        figure_entry("Accuracy", text_percent,
                     has_result ? member_figure(s, "val_accuracy") : latest[CURVE_VAL_ACCURACY]),
        figure_entry("Samples a second", text_figure,
                     has_result ? member_figure(s, "samples_per_s") : latest[CURVE_SPEED]),
        figure_entry("Time in steps", text_duration,
                     has_result ? member_figure(s, "seconds") : NAN),
        figure_entry("Parameters", text_count, member_figure(s, "parameters")),
        text_entry("Precision", member_text(s, "precision")),
        text_entry("Loss scale", isnan(latest[CURVE_LOSS_SCALE])
                                     ? "none"
                                     : text_count(latest[CURVE_LOSS_SCALE]).chars),
        figure_entry("Skipped steps", text_count, skipped > 0 ? skipped : NAN),
    }};
}

static void put_tiles(text_writer *to, const source *run) {
    entries own = entries_of(run);
    PUT(to, "\n<dl class=\"card tiles\">");
    for (const entry *e = own.items; e < own.items + ENTRY_COUNT; e++) {
        if (e->is_known) {
            PUT(to, "<div><dt>%s</dt>", e->label);
            put_element(to, "dd", e->text.chars);
            PUT(to, "</div>");
        }
    }
    PUT(to, "</dl>");
}

static void put_run_heading(text_writer *to, const char *scope, const source *run, int look) {
    PUT(to, "<th scope=\"%s\">", scope);
    plot_put_key(to, look);
    put_element(to, "bdi", run->name);
    PUT(to, "</th>");
}

static void put_comparison(text_writer *to, const source *const *runs, int count) {
    bool is_shown[ENTRY_COUNT] = {false};
    for (int i = 0; i < count; i++) {
        entries own = entries_of(runs[i]);
        for (int e = 0; e < ENTRY_COUNT; e++) {
            is_shown[e] = is_shown[e] || own.items[e].is_known;
        }
    }
    PUT(to, "\n<div class=\"card scroll\"><table class=\"rows figures\"><thead><tr><th>Run</th>");
    entries labelled = entries_of(runs[0]);
    for (int e = 0; e < ENTRY_COUNT; e++) {
        if (is_shown[e]) {
            put_element(to, "th", labelled.items[e].label);
        }
    }
    PUT(to, "<th>Placement</th></tr></thead><tbody>");
    for (int i = 0; i < count; i++) {
        entries own = entries_of(runs[i]);
        PUT(to, "\n<tr>");
        put_run_heading(to, "row", runs[i], i);
        for (int e = 0; e < ENTRY_COUNT; e++) {
            if (is_shown[e]) {
                put_element(to, "td", own.items[e].text.chars);
            }
        }
        put_element(to, "td", placement_describe(runs[i]->summary).chars);
        PUT(to, "</tr>");
    }
    PUT(to, "</tbody></table></div>");
}

/* ---- Plots ---------------------------------------------------------------------------------- */

static void put_curves(page *p, const source *const *runs, int count) {
    static const struct {
        const char *title, *unit;
        plot_spacing spacing;
    } kinds[CURVE_KINDS] = {
        [CURVE_LOSS] = {"Training loss", "of each logged batch", SPACING_AS_FITS},
        [CURVE_VAL_LOSS] = {"Validation loss", "of the held-out samples", SPACING_AS_FITS},
        [CURVE_VAL_ACCURACY] = {"Validation accuracy", "percent", SPACING_LINEAR},
        [CURVE_LR] = {"Learning rate", "as scheduled", SPACING_FROM_ZERO},
        [CURVE_GRAD_NORM] = {"Gradient norm", "before clipping", SPACING_AS_FITS},
        [CURVE_LOSS_SCALE] = {"Loss scale", "after each logged step", SPACING_DOUBLING},
        [CURVE_SPEED] = {"Throughput", "samples a second", SPACING_FROM_ZERO},
    };
    plot_series *series = page_allocate(p, (size_t)count, sizeof *series);
    PUT(&p->html, "\n<div class=\"cards\">");
    for (int kind = 0; series != NULL && kind < CURVE_KINDS; kind++) {
        bool is_merged = false;
        for (int i = 0; i < count; i++) {
            const curve *c = &runs[i]->curves[kind];
            series[i] = (plot_series){runs[i]->name, i, c->points, c->count};
            is_merged = is_merged || c->merged > 0;
        }
        short_text subtitle = {""};
        text_append(subtitle.chars, sizeof subtitle.chars, "%s%s", kinds[kind].unit,
                    is_merged ? "; mean and range of neighbours" : "");
        plot_put(p, &(plot){.name = curve_keys[kind],
                            .title = kinds[kind].title,
                            .subtitle = subtitle.chars,
                            .x_label = "step",
                            .x = SPACING_FROM_ZERO,
                            .y = kinds[kind].spacing,
                            .series = series,
                            .series_count = count,
                            .has_legend = count > 1});
    }
    PUT(&p->html, "</div>");
}

/* ---- Flags ---------------------------------------------------------------------------------- */

static json_t *flags_of(const source *run) {
    return json_object_get(run->config, RUN_CONFIG_KEY);
}

static void put_flag_value(page *p, const json_t *value) {
    char *text = NULL;
    if (value != NULL && !json_is_string(value)) {
        error_save(&p->error, json_print(&text, value, JSON_ENCODE_ANY));
    }
    put_element(&p->html, "td", text != NULL ? text : json_string_value(value));
    memory_free(text);
}

/* Each flag is listed with the first run that has it. Of several runs, only if they differ in it.
 */
static bool is_listed(const char *key, const source *const *runs, int count, int with) {
    bool differs = count == 1;
    for (int i = 0; i < count; i++) {
        json_t *value = json_object_get(flags_of(runs[i]), key);
        if (i < with && value != NULL) {
            return false;
        }
        differs = differs || !json_equal(value, json_object_get(flags_of(runs[with]), key));
    }
    return differs;
}

static void begin_flags(text_writer *to, const source *const *runs, int count) {
    PUT(to, "\n<section class=\"card scroll\"><h3>%s</h3><table class=\"rows flags\">",
        count > 1 ? "Flags that differ" : "Flags");
    if (count > 1) {
        PUT(to, "<thead><tr><td></td>");
        for (int i = 0; i < count; i++) {
            put_run_heading(to, "col", runs[i], i);
        }
        PUT(to, "</tr></thead>");
    }
    PUT(to, "<tbody>");
}

static void put_flags(page *p, const source *const *runs, int count) {
    int rows = 0;
    for (int with = 0; with < count; with++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(flags_of(runs[with]), key, value) {
            if (!is_listed(key, runs, count, with)) {
                continue;
            }
            if (rows++ == 0) {
                begin_flags(&p->html, runs, count);
            }
            PUT(&p->html, "\n<tr>");
            put_element(&p->html, "th scope=\"row\"", key);
            for (int i = 0; i < count; i++) {
                put_flag_value(p, json_object_get(flags_of(runs[i]), key));
            }
            PUT(&p->html, "</tr>");
        }
    }
    if (rows > 0) {
        PUT(&p->html, "</tbody></table></section>");
    }
}

/* ---- All of it ------------------------------------------------------------------------------ */

static void put_error(text_writer *to, const source *run) {
    if (member_text(run->summary, "error") != NULL) {
        put_element(to, "p class=\"failed\"", member_text(run->summary, "error"));
    }
}

void runs_put(page *p, const source *const *runs, int count) {
    text_writer *to = &p->html;
    if (count == 1) {
        put_error(to, runs[0]);
        put_tiles(to, runs[0]);
    } else {
        put_comparison(to, runs, count);
    }
    put_curves(p, runs, count);
    if (count > 1) {
        put_flags(p, runs, count);
    }
    for (int i = 0; i < count; i++) {
        if (count > 1 && runs[i]->summary != NULL) {
            put_element(to, "h2", runs[i]->name);
            put_error(to, runs[i]);
        }
        PUT(to, "\n<div class=\"cards halves\">");
        placement_put(to, runs[i]->summary);
        confusion_put(to, runs[i]->summary);
        PUT(to, "</div>");
    }
    if (count == 1) {
        put_flags(p, runs, count);
    }
}
