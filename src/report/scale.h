/* An axis of a plot, laid out. */
#ifndef TRIGA_REPORT_SCALE_H
#define TRIGA_REPORT_SCALE_H

#include "report/plot.h"

enum { MOST_TICKS = 8 };

typedef struct scale {
    double base;      /* of its logarithm, or 0 if it is linear */
    double low, high; /* logarithms, if it has those; NaN if the plot has no point */
    double ticks[MOST_TICKS];
    int tick_count;
} scale;

bool point_is_shown(const plot_point *point);

scale scale_lay_out(const plot *figure, bool is_x);

/* From 0 at its low end to 1 at its high end. */
double scale_place(const scale *s, double value);

/* Such as 0.25, 1e-05 or 200k. */
short_text scale_label(const scale *s, double tick);

#endif
