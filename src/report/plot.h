/* Line plots. Their lines stretch with the page and their letters do not, so they need no script to
 * be read on a phone. */
#ifndef TRIGA_REPORT_PLOT_H
#define TRIGA_REPORT_PLOT_H

#include "report/page.h"

/* One that is not finite leaves a gap. `low` and `high` are the ends of the band around it. */
typedef struct plot_point {
    double x, y, low, high;
} plot_point;

typedef struct plot_series {
    const char *name;
    int look; /* which colour, dashes and marks */
    const plot_point *points;
    int count;
} plot_series;

typedef enum plot_spacing {
    SPACING_LINEAR,
    SPACING_FROM_ZERO, /* for amounts, whose ratios the eye should get right */
    SPACING_AS_FITS,   /* logarithmic if the values are positive and far apart */
    SPACING_DOUBLING,  /* logarithmic, with ticks at powers of 2 */
    SPACING_AT_POINTS  /* logarithmic, with ticks where the points are; only for x */
} plot_spacing;

typedef struct plot {
    const char *name; /* of its SVG file, without the ending */
    const char *title, *subtitle, *x_label;
    plot_spacing x, y;
    const plot_series *series;
    int series_count;
    bool has_legend;
} plot;

/* Adds a card to the page, and writes the file if the page asks for those. A plot without a point
 * is left out. */
void plot_put(page *p, const plot *figure);

/* A short piece of a series' line, for beside its name. */
void plot_put_key(text_writer *to, int look);

#endif
