/* A figure over the steps of a run, in constant memory: neighbouring steps are merged as they come,
 * into their mean and their range. */
#ifndef TRIGA_REPORT_CURVE_H
#define TRIGA_REPORT_CURVE_H

#include "report/plot.h"

enum { MOST_CURVE_POINTS = 512 };

/* A zeroed one is empty. */
typedef struct curve {
    plot_point points[MOST_CURVE_POINTS];
    int count;
    int64_t merged;  /* values in each point, less 1; */
    int64_t in_last; /* and those in the last so far */
} curve;

/* What is not finite is left out. */
void curve_add(curve *c, double x, double y);

#endif
