#include "report/curve.h"

#include <math.h>

/* `share` is that of `b` in the means. */
static plot_point merge(plot_point a, plot_point b, double share) {
    return (plot_point){a.x * (1 - share) + b.x * share, a.y * (1 - share) + b.y * share,
                        fmin(a.low, b.low), fmax(a.high, b.high)};
}

void curve_add(curve *c, double x, double y) {
    if (!isfinite(x) || !isfinite(y)) {
        return;
    }
    plot_point added = {x, y, y, y};
    if (c->count > 0 && c->in_last <= c->merged) {
        c->in_last++;
        c->points[c->count - 1] = merge(c->points[c->count - 1], added, 1 / (double)c->in_last);
        return;
    }
    if (c->count == MOST_CURVE_POINTS) {
        c->count /= 2;
        for (const plot_point *pair = c->points; pair < c->points + MOST_CURVE_POINTS; pair += 2) {
            c->points[(pair - c->points) / 2] = merge(pair[0], pair[1], 0.5);
        }
        c->merged = 2 * c->merged + 1;
    }
    c->points[c->count++] = added;
    c->in_last = 1;
}
