/* Line plots as SVG that needs no other file, for a file of its own or inside HTML. A plot has its
 * own background, and follows the reader's choice of light or dark. */
#ifndef TRIGA_CLI_PLOT_H
#define TRIGA_CLI_PLOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* A point that is not finite, or not positive on a logarithmic axis, leaves a gap. */
typedef struct plot_series {
    const char *name;
    const double *x, *y;
    size_t count;
} plot_series;

typedef struct plot_axis {
    const char *label;
    bool logarithmic;
    bool from_zero;      /* for amounts, whose ratios the eye should get right */
    const double *ticks; /* NULL for round numbers */
    int tick_count;
} plot_axis;

typedef struct plot {
    const char *title, *subtitle; /* the second may be NULL */
    plot_axis x, y;
    const plot_series *series;
    int series_count;
} plot;

/* A failure is left for ferror to tell. */
void plot_write(FILE *file, const plot *figure);

/* Writes text as the content of an XML or HTML element, or of a quoted attribute. */
void write_markup_text(FILE *file, const char *text);

#endif
