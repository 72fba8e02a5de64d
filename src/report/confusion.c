/* The card with a run's confusion matrix. Of many classes it shows those that are confused most. */
#include <math.h>

#include "base/numbers.h"
#include "report/source.h"

enum { MOST_SHOWN = 24 };

typedef struct cell {
    json_int_t actual, predicted, samples;
} cell;

typedef struct matrix {
    const json_t *names, *sizes, *cells;
    json_int_t shown[MOST_SHOWN]; /* classes, in order */
    int count;
    json_int_t samples[MOST_SHOWN][MOST_SHOWN];
} matrix;

/* One that makes no sense has no samples. */
static cell cell_at(const matrix *m, size_t index) {
    const json_t *triple = json_array_get(m->cells, index);
    cell c = {json_integer_value(json_array_get(triple, 0)),
              json_integer_value(json_array_get(triple, 1)),
              json_integer_value(json_array_get(triple, 2))};
    size_t classes = json_array_size(m->names);
    return (size_t)c.actual < classes && (size_t)c.predicted < classes ? c : (cell){0};
}

static int place_of(const matrix *m, json_int_t class_index) {
    for (int i = 0; i < m->count; i++) {
        if (m->shown[i] == class_index) {
            return i;
        }
    }
    return -1;
}

static void show(matrix *m, json_int_t class_index) {
    if (place_of(m, class_index) >= 0 || m->count == MOST_SHOWN) {
        return;
    }
    int place = m->count++;
    for (; place > 0 && m->shown[place - 1] > class_index; place--) {
        m->shown[place] = m->shown[place - 1];
    }
    m->shown[place] = class_index;
}

static cell worst_unshown(const matrix *m) {
    cell worst = {0};
    for (size_t i = 0; i < json_array_size(m->cells); i++) {
        cell c = cell_at(m, i);
        if (c.actual != c.predicted && c.samples > worst.samples &&
            (place_of(m, c.actual) < 0 || place_of(m, c.predicted) < 0)) {
            worst = c;
        }
    }
    return worst;
}

static void choose_classes(matrix *m) {
    for (cell c = worst_unshown(m); c.samples > 0 && m->count < MOST_SHOWN; c = worst_unshown(m)) {
        show(m, c.actual);
        show(m, c.predicted);
    }
    for (size_t i = 0; i < json_array_size(m->names); i++) {
        show(m, (json_int_t)i);
    }
    for (size_t i = 0; i < json_array_size(m->cells); i++) {
        cell c = cell_at(m, i);
        int row = place_of(m, c.actual);
        int column = place_of(m, c.predicted);
        if (row >= 0 && column >= 0 && c.samples > 0) {
            m->samples[row][column] = c.samples;
        }
    }
}

static void put_class(text_writer *to, const matrix *m, const char *scope, int place) {
    const char *name = json_string_value(json_array_get(m->names, (size_t)m->shown[place]));
    short_text number = text_count((double)m->shown[place]);
    name = name != NULL ? name : number.chars;
    PUT(to, "<th scope=\"%s\" title=\"", scope);
    put_text(to, name);
    PUT(to, "\">");
    put_element(to, "span dir=\"auto\"", name);
    PUT(to, "</th>");
}

/* The root lets a small share be seen, and the tint stays light enough for the number on it. */
static void put_row(text_writer *to, const matrix *m, int row) {
    double size = json_number_value(json_array_get(m->sizes, (size_t)m->shown[row]));
    PUT(to, "\n<tr>");
    put_class(to, m, "row", row);
    for (int column = 0; column < m->count; column++) {
        double samples = (double)m->samples[row][column];
        if (samples == 0) {
            PUT(to, "<td></td>");
        } else {
            PUT(to, "<td%s style=\"--a:%.2f\">%s</td>", row == column ? " class=\"right\"" : "",
                0.6 * sqrt(samples / fmax(size, samples)), text_count(samples).chars);
        }
    }
    PUT(to, "<td class=\"recall\">%s</td></tr>",
        text_percent(size > 0 ? (double)m->samples[row][row] / size : NAN).chars);
}

void confusion_put(text_writer *to, const json_t *summary) {
    const json_t *confusion = json_object_get(summary, "confusion");
    matrix m = {.names = json_object_get(confusion, "classes"),
                .sizes = json_object_get(confusion, "class_sizes"),
                .cells = json_object_get(confusion, "cells")};
    choose_classes(&m);
    if (m.count == 0) {
        return;
    }
    PUT(to,
        "\n<section class=\"card%s\"><h3>Confusion matrix</h3><small>validation at step %s: a row "
        "for "
        "each true class, a column for each prediction",
        m.count > MOST_SHOWN / 2 ? " wide" : "",
        text_count(member_figure(confusion, "step")).chars);
    if ((size_t)m.count < json_array_size(m.names)) {
        PUT(to, "; the %d most confused of %s classes", m.count,
            text_count((double)json_array_size(m.names)).chars);
    }
    PUT(to, "</small><div class=\"scroll\"><table class=\"matrix\"><thead><tr><th></th>");
    for (int column = 0; column < m.count; column++) {
        put_class(to, &m, "col", column);
    }
    PUT(to, "<th scope=\"col\">recall</th></tr></thead><tbody>");
    for (int row = 0; row < m.count; row++) {
        put_row(to, &m, row);
    }
    PUT(to, "</tbody></table></div></section>");
}
