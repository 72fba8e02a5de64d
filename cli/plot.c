/* Draws plots. Light colours are attributes, so a viewer without CSS shows those. */
#include "plot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

/* In pixels. The legend's rows go between the heading and the frame. */
enum {
    WIDTH = 640,
    LEFT = 68,
    RIGHT = WIDTH - 24,
    HEADING = 58,
    LEGEND_ROW = 20,
    FRAME_HEIGHT = 260,
    FOOT = 50,
    KEY_WIDTH = 28,
    LETTER_WIDTH = 7, /* about, at the legend's size */
    PADDING = 16      /* between the frame's sides and the data */
};

enum { MOST_TICKS = 32, USUAL_TICKS = 5, MOST_MARKED_POINTS = 40 };

#define PUT(...) ((void)fprintf(file, __VA_ARGS__))

/* Series differ in dashes and marks too, for print, colour blindness and lines that coincide. */
static const char *const colours[] = {"#2f7fd1", "#d9641e", "#139a74",
                                      "#b95fb0", "#a88500", "#7d8590"};
static const char *const dashes[] = {"none", "7 4", "2 4", "10 4 2 4"};
static const char *const marks[] = {"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-4-4h8v8h-8z",
                                    "m0-6l5.5 9.5h-11z", "m0-6l6 6l-6 6l-6-6z",
                                    "m0 6l5.5-9.5h-11z"};

static const char dark_style[] =
    "@media (prefers-color-scheme:dark){.triga-plot .paper{fill:#14181d}"
    ".triga-plot .ink{fill:#e6edf3}.triga-plot .note{fill:#a5aeb8}"
    ".triga-plot .grid{stroke:#30363d}}";

/* An axis, laid out. `low` and `high` are logarithms if it is logarithmic. */
typedef struct scale {
    const plot_axis *axis;
    double low, high;
    double start, end; /* their pixels */
    double ticks[MOST_TICKS];
    int tick_count;
} scale;

void write_markup_text(FILE *file, const char *text) {
    char *clean = allocated(strdup(text));
    text_clean(clean, true);
    for (const char *c = clean; *c != '\0'; c++) {
        if (strchr("<>&\"'", *c) != NULL) {
            PUT("&#%d;", *c);
        } else {
            PUT("%c", *c);
        }
    }
    free(clean);
}

/* Not finite for what the axis cannot show. */
static double warped(const plot_axis *axis, double value) {
    return axis->logarithmic ? log10(value) : value;
}

static double pixel(const scale *s, double value) {
    return s->start + (warped(s->axis, value) - s->low) / (s->high - s->low) * (s->end - s->start);
}

static bool is_shown(const plot *figure, const plot_series *line, size_t i) {
    return isfinite(warped(&figure->x, line->x[i])) && isfinite(warped(&figure->y, line->y[i]));
}

static void cover(scale *s, double value) {
    s->low = fmin(s->low, warped(s->axis, value));
    s->high = fmax(s->high, warped(s->axis, value));
}

/* The least of 1, 2 or 5 times a power of ten that is at least `least`. */
static double round_step(double least) {
    double power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

/* Widens the range to whole steps. */
static void choose_ticks(scale *s) {
    double step = round_step((s->high - s->low) / USUAL_TICKS);
    step = s->axis->logarithmic ? ceil(step) : step;
    double first = floor(s->low / step);
    s->tick_count = (int)fmin(ceil(s->high / step) - first + 1, MOST_TICKS);
    s->low = first * step;
    s->high = (first + s->tick_count - 1) * step;
    for (int i = 0; i < s->tick_count; i++) {
        double tick = (first + i) * step;
        s->ticks[i] = s->axis->logarithmic ? pow(10, tick) : tick;
    }
}

static scale lay_out(const plot *figure, const plot_axis *axis, double start, double end) {
    scale s = {.axis = axis, .low = NAN, .high = NAN, .start = start, .end = end};
    for (const plot_series *line = figure->series; line < figure->series + figure->series_count;
         line++) {
        for (size_t i = 0; i < line->count; i++) {
            if (is_shown(figure, line, i)) {
                cover(&s, axis == &figure->x ? line->x[i] : line->y[i]);
            }
        }
    }
    for (int i = 0; i < axis->tick_count; i += 1 + axis->tick_count / MOST_TICKS) {
        s.ticks[s.tick_count++] = axis->ticks[i];
    }
    for (int i = 0; i < s.tick_count; i++) {
        cover(&s, s.ticks[i]);
    }
    if (isnan(s.low) || (axis->from_zero && !axis->logarithmic)) {
        cover(&s, axis->logarithmic ? 1 : 0);
    }
    if (s.high - s.low <= 1e-5 * fabs(s.high)) { /* labels would not differ */
        double margin = s.high == 0 ? 1 : fabs(s.high) / 10;
        s.low -= axis->from_zero ? 0 : margin;
        s.high += margin;
    }
    if (s.tick_count == 0) {
        choose_ticks(&s);
    }
    return s;
}

static void put_text(FILE *file, double x, double y, const char *attributes, const char *text) {
    PUT("<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    write_markup_text(file, text);
    PUT("</text>\n");
}

#define INK "class=\"ink\" fill=\"#1f2328\" "
#define NOTE "class=\"note\" fill=\"#59636e\" "
#define GRID "<path class=\"grid\" stroke=\"#dde2e7\" "

static const char *tick_label(double tick) {
    bool whole = tick == round(tick) && fabs(tick) < 1e7;
    return whole ? text_count(llround(tick)) : text_of("%.7g", tick);
}

static void put_axes(FILE *file, const scale *x, const scale *y) {
    for (int i = 0; i < y->tick_count; i++) {
        double at = pixel(y, y->ticks[i]);
        PUT(GRID "d=\"M%d %.1fH%d\"/>\n", LEFT, at, RIGHT);
        put_text(file, LEFT - 8, at + 4, NOTE "text-anchor=\"end\"", tick_label(y->ticks[i]));
    }
    for (int i = 0; i < x->tick_count; i++) {
        double at = pixel(x, x->ticks[i]);
        PUT(GRID "d=\"M%.1f %.1fv5\"/>\n", at, y->start);
        put_text(file, at, y->start + 19, NOTE "text-anchor=\"middle\"", tick_label(x->ticks[i]));
    }
    put_text(file, (LEFT + RIGHT) / 2.0, y->start + 39, INK "text-anchor=\"middle\"",
             x->axis->label);
    put_text(file, -(y->start + y->end) / 2, 18,
             INK "text-anchor=\"middle\" transform=\"rotate(-90)\"", y->axis->label);
}

/* Opens a group in the series' colour, and its line's path. */
static void begin_line(FILE *file, int series) {
    PUT("<g fill=\"none\" stroke=\"%s\" stroke-width=\"2\" stroke-linejoin=\"round\">"
        "<path stroke-dasharray=\"%s\" d=\"",
        colours[series % COUNT_OF(colours)], dashes[series % COUNT_OF(dashes)]);
}

static void put_mark(FILE *file, int series, double x, double y) {
    PUT("<path stroke-width=\"1.5\" d=\"M%.1f %.1f%s\"/>", x, y, marks[series % COUNT_OF(marks)]);
}

static bool is_marked(const plot_series *line) {
    return line->count <= MOST_MARKED_POINTS;
}

static void put_series(FILE *file, const plot *figure, int series, const scale *x, const scale *y) {
    const plot_series *line = &figure->series[series];
    begin_line(file, series);
    for (size_t i = 0; i < line->count; i++) {
        if (is_shown(figure, line, i)) {
            PUT("%c%.1f %.1f", i > 0 && is_shown(figure, line, i - 1) ? 'L' : 'M',
                pixel(x, line->x[i]), pixel(y, line->y[i]));
        }
    }
    PUT("\"/>");
    for (size_t i = 0; is_marked(line) && i < line->count; i++) {
        if (is_shown(figure, line, i)) {
            put_mark(file, series, pixel(x, line->x[i]), pixel(y, line->y[i]));
        }
    }
    PUT("</g>\n");
}

/* Returns where the legend ends. With no file it only works that out. */
static double put_legend(FILE *file, const plot *figure) {
    double x = LEFT;
    double y = HEADING + LEGEND_ROW / 2.0;
    for (int i = 0; i < figure->series_count; i++) {
        const plot_series *line = &figure->series[i];
        double width = KEY_WIDTH + 6 + LETTER_WIDTH * (double)strlen(line->name);
        if (x > LEFT && x + width > RIGHT) {
            x = LEFT;
            y += LEGEND_ROW;
        }
        if (file != NULL) {
            begin_line(file, i);
            PUT("M%.1f %.1fh%d\"/>", x, y, KEY_WIDTH);
            if (is_marked(line)) {
                put_mark(file, i, x + KEY_WIDTH / 2.0, y);
            }
            PUT("</g>\n");
            put_text(file, x + KEY_WIDTH + 6, y + 4, INK, line->name);
        }
        x += width + 20;
    }
    return y + LEGEND_ROW;
}

void plot_write(FILE *file, const plot *figure) {
    double top = put_legend(NULL, figure);
    double height = top + FRAME_HEIGHT + FOOT;
    scale x = lay_out(figure, &figure->x, LEFT + PADDING, RIGHT - PADDING);
    scale y = lay_out(figure, &figure->y, top + FRAME_HEIGHT, top);

    PUT("<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"triga-plot\" role=\"img\" width=\"%d\" "
        "height=\"%.0f\" viewBox=\"0 0 %d %.0f\" font-family=\"system-ui, sans-serif\" "
        "font-size=\"12\">\n<title>",
        WIDTH, height, WIDTH, height);
    write_markup_text(file, figure->title);
    PUT("</title>\n<style>%s</style>\n", dark_style);
    PUT("<rect class=\"paper\" fill=\"#fff\" width=\"%d\" height=\"%.0f\" rx=\"6\"/>\n", WIDTH,
        height);
    put_text(file, LEFT, 27, INK "font-size=\"15\" font-weight=\"bold\"", figure->title);
    if (figure->subtitle != NULL) {
        put_text(file, LEFT, 46, NOTE, figure->subtitle);
    }
    (void)put_legend(file, figure);
    put_axes(file, &x, &y);
    for (int i = 0; i < figure->series_count; i++) {
        put_series(file, figure, i, &x, &y);
    }
    PUT("</svg>\n");
}
