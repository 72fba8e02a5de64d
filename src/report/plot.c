#include "report/plot.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "report/scale.h"
#include "report/style.h"

/* Lines are drawn in a square of this side, which is then stretched over the frame. */
enum { CANVAS = 1000, MOST_MARKED_POINTS = 24 };

/* Series differ in dashes and marks too, for print, colour blindness and lines that coincide. */
static const char *const dashes[] = {"none", "7 3", "2 3"};
static const char *const marks[] = {"m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0", "m-3-3h6v6h-6z",
                                    "m0-4.5l4 7.5h-8z", "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z",
                                    "m0 4.5l4-7.5h-8z"};

typedef struct frame {
    const plot *figure;
    scale x, y;
} frame;

/* In percent, from the left and from the top. */
static double across(const frame *f, double x) {
    return 100 * scale_place(&f->x, x);
}

static double down(const frame *f, double y) {
    return 100 * (1 - scale_place(&f->y, y));
}

/* ---- The frame, which fills the SVG element that it is put in ------------------------------- */

static void put_axes(text_writer *to, const frame *f) {
    for (int i = 0; i < f->y.tick_count; i++) {
        double y = down(f, f->y.ticks[i]);
        PUT(to,
            "<line class=\"grid\" x2=\"100%%\" y1=\"%.2f%%\" y2=\"%.2f%%\"/>"
            "<text x=\"-7\" y=\"%.2f%%\" dy=\"4\" text-anchor=\"end\">%s</text>\n",
            y, y, y, scale_label(&f->y, f->y.ticks[i]).chars);
    }
    for (int i = 0; i < f->x.tick_count; i++) {
        PUT(to, "<text x=\"%.2f%%\" y=\"100%%\" dy=\"19\" text-anchor=\"middle\">%s</text>\n",
            across(f, f->x.ticks[i]), scale_label(&f->x, f->x.ticks[i]).chars);
    }
    put_element(to, "text x=\"50%\" y=\"100%\" dy=\"37\" text-anchor=\"middle\"",
                f->figure->x_label);
}

static void put_vertex(text_writer *to, const frame *f, bool joins, double x, double y) {
    PUT(to, "%c%.1f %.1f", joins ? 'L' : 'M', across(f, x) * CANVAS / 100,
        down(f, y) * CANVAS / 100);
}

static void put_band(text_writer *to, const frame *f, const plot_series *line) {
    bool is_wide = false;
    for (const plot_point *p = line->points; p < line->points + line->count; p++) {
        is_wide = is_wide || p->low < p->high;
    }
    if (!is_wide) {
        return;
    }
    PUT(to, "<path class=\"band\" d=\"");
    bool joins = false;
    for (int i = 0; i < 2 * line->count; i++) {
        const plot_point *p = &line->points[i < line->count ? i : 2 * line->count - 1 - i];
        if (point_is_shown(p)) {
            put_vertex(to, f, joins, p->x, i < line->count ? p->high : p->low);
            joins = true;
        }
    }
    PUT(to, "z\"/>");
}

static void begin_line(text_writer *to, int look) {
    PUT(to, "<path class=\"line\" stroke-dasharray=\"%s\" d=\"", dashes[look % COUNT_OF(dashes)]);
}

static void put_marks(text_writer *to, const frame *f, const plot_series *line) {
    for (const plot_point *p = line->points; p < line->points + line->count; p++) {
        if (point_is_shown(p)) {
            PUT(to,
                "<svg x=\"%.2f%%\" y=\"%.2f%%\"><path class=\"mark\" d=\"M0 0%s\">"
                "<title>%s at %s</title></path></svg>",
                across(f, p->x), down(f, p->y), marks[line->look % COUNT_OF(marks)],
                text_figure(p->y).chars, text_count(p->x).chars);
        }
    }
}

static void put_series(text_writer *to, const frame *f, const plot_series *line) {
    PUT(to, "\n<g class=\"c%d\"><svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\">",
        line->look % SERIES_COLOURS, CANVAS, CANVAS);
    put_band(to, f, line);
    begin_line(to, line->look);
    for (const plot_point *p = line->points; p < line->points + line->count; p++) {
        if (point_is_shown(p)) {
            put_vertex(to, f, p > line->points && point_is_shown(p - 1), p->x, p->y);
        }
    }
    PUT(to, "\"/></svg>");
    if (line->count <= MOST_MARKED_POINTS) {
        put_marks(to, f, line);
    }
    PUT(to, "</g>");
}

static void put_frame(text_writer *to, const frame *f) {
    put_axes(to, f);
    for (int i = 0; i < f->figure->series_count; i++) {
        put_series(to, f, &f->figure->series[i]);
    }
}

enum { KEY_WIDTH = 24, KEY_HEIGHT = 10 };

static void put_key_at(text_writer *to, int look, int x, int y) {
    PUT(to, "<svg class=\"key c%d\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\">",
        look % SERIES_COLOURS, x, y, KEY_WIDTH, KEY_HEIGHT);
    begin_line(to, look);
    PUT(to, "M0 %dh%d\"/></svg>", KEY_HEIGHT / 2, KEY_WIDTH);
}

void plot_put_key(text_writer *to, int look) {
    put_key_at(to, look, 0, 0);
}

/* ---- In the page ---------------------------------------------------------------------------- */

static void put_card(text_writer *to, const frame *f) {
    const plot *figure = f->figure;
    PUT(to, "\n<figure class=\"card\"><figcaption>");
    put_element(to, "h3", figure->title);
    put_element(to, "small", figure->subtitle);
    PUT(to, "</figcaption><ul class=\"legend\">");
    for (int i = 0; figure->has_legend && i < figure->series_count; i++) {
        if (figure->series[i].count > 0) {
            PUT(to, "<li>");
            plot_put_key(to, figure->series[i].look);
            put_element(to, "bdi", figure->series[i].name);
            PUT(to, "</li>");
        }
    }
    PUT(to, "</ul><div class=\"frame\"><svg width=\"100%%\" height=\"190\" role=\"img\" "
            "aria-label=\"");
    put_text(to, figure->title);
    PUT(to, "\">\n");
    put_frame(to, f);
    PUT(to, "</svg></div></figure>");
}

/* ---- In a file of its own ------------------------------------------------------------------- */

/* In pixels. The legend's rows go between the heading and the frame. */
enum {
    WIDTH = 640,
    LEFT = 64,
    RIGHT = WIDTH - 28,
    HEADING = 58,
    LEGEND_ROW = 20,
    FRAME_HEIGHT = 260,
    FOOT = 52,
    LETTER_WIDTH = 7 /* about */
};

/* Returns where the legend ends. With no writer it only works that out. */
static int put_legend(text_writer *to, const plot *figure) {
    int x = LEFT;
    int y = HEADING;
    for (int i = 0; figure->has_legend && i < figure->series_count; i++) {
        const plot_series *line = &figure->series[i];
        int width = KEY_WIDTH + 6 + LETTER_WIDTH * (int)strnlen(line->name, WIDTH);
        if (line->count == 0) {
            continue;
        }
        if (x > LEFT && x + width > RIGHT) {
            x = LEFT;
            y += LEGEND_ROW;
        }
        if (to != NULL) {
            put_key_at(to, line->look, x, y);
            PUT(to, "<text class=\"ink\" x=\"%d\" y=\"%d\">", x + KEY_WIDTH + 6,
                y + KEY_HEIGHT - 1);
            put_text(to, line->name);
            PUT(to, "</text>\n");
        }
        x += width + 20;
    }
    return y + (figure->has_legend ? LEGEND_ROW : 0) + 8;
}

static void put_picture(text_writer *to, const frame *f) {
    int top = put_legend(NULL, f->figure);
    int height = top + FRAME_HEIGHT + FOOT;
    PUT(to,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"%d\" height=\"%d\" "
        "viewBox=\"0 0 %d %d\">\n",
        WIDTH, height, WIDTH, height);
    put_element(to, "title", f->figure->title);
    PUT(to,
        "\n<style>%s</style>\n<rect class=\"paper\" width=\"100%%\" height=\"100%%\" rx=\"6\"/>\n",
        plot_style);
    PUT(to, "<g transform=\"translate(%d)\">", LEFT);
    put_element(to, "text class=\"ink\" y=\"27\" font-size=\"15\" font-weight=\"bold\"",
                f->figure->title);
    put_element(to, "text y=\"46\"", f->figure->subtitle);
    PUT(to, "</g>\n");
    (void)put_legend(to, f->figure);
    PUT(to, "<svg id=\"frame\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\">\n", LEFT, top,
        RIGHT - LEFT, FRAME_HEIGHT);
    put_frame(to, f);
    PUT(to, "</svg>\n</svg>\n");
}

/* A second plot of one name is NAME-2.svg. */
static trga_status write_picture(page *p, const frame *f) {
    int namesakes = 0;
    for (int i = 0; i < p->plot_count; i++) {
        namesakes += strcmp(p->plot_names[i], f->figure->name) == 0;
    }
    const char **name =
        arena_append(&p->memory, (void *)&p->plot_names, &p->plot_count, sizeof *name);
    TRY(name != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *name = f->figure->name;
    file_path path = namesakes > 0 ? path_format("%s/%s-%d.svg", p->plots, *name, namesakes + 1)
                                   : path_format("%s/%s.svg", p->plots, *name);
    text_writer svg = {0};
    put_picture(&svg, f);
    trga_status status = svg.status == TRGA_OK ? folder_make(p->plots) : svg.status;
    status = status == TRGA_OK ? file_write(path.chars, svg.chars, svg.length) : status;
    memory_free(svg.chars);
    return status;
}

void plot_put(page *p, const plot *figure) {
    frame f = {figure, scale_lay_out(figure, true), scale_lay_out(figure, false)};
    if (isnan(f.x.low)) {
        return;
    }
    put_card(&p->html, &f);
    if (p->plots != NULL && p->error.status == TRGA_OK) {
        error_save(&p->error, write_picture(p, &f));
    }
}
