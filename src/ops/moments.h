/* The small tensors of batch normalization, and the arithmetic on one channel of them. */
#ifndef TRIGA_OPS_MOMENTS_H
#define TRIGA_OPS_MOMENTS_H

#include <math.h>
#include <stdint.h>

#include "base/everywhere.h"

/* Their rows, each with an element per channel. Moments are F64, so that
 * a variance survives being the difference of two of them. */
enum { MOMENT_COUNT, MOMENT_SUM, MOMENT_SQUARES, MOMENT_ROWS };
enum { STATISTIC_MEAN, STATISTIC_SCALE, STATISTIC_SHARE, STATISTIC_ROWS }; /* 1 / std, 1 / count */
enum { SUM_OF_DY, SUM_OF_DY_NORMALIZED, SUM_ROWS };                        /* dy * normalized x */

typedef struct spread {
    double count, mean, variance; /* all 0 where there are no pixels */
} spread;

EVERYWHERE spread spread_of(const double *moments, int64_t channels, int64_t c) {
    spread s = {moments[MOMENT_COUNT * channels + c], 0, 0};
    if (s.count != 0) {
        s.mean = moments[MOMENT_SUM * channels + c] / s.count;
        double variance = moments[MOMENT_SQUARES * channels + c] / s.count - s.mean * s.mean;
        s.variance = variance < 0 ? 0 : variance;
    }
    return s;
}

EVERYWHERE void set_statistics(float *statistics, int64_t channels, int64_t c, spread s,
                               double epsilon) {
    statistics[STATISTIC_MEAN * channels + c] = (float)s.mean;
    statistics[STATISTIC_SCALE * channels + c] = (float)(1 / sqrt(s.variance + epsilon));
    statistics[STATISTIC_SHARE * channels + c] = s.count > 0 ? (float)(1 / s.count) : 0;
}

/* One pixel has no variance with N - 1, and leaves the running one alone. */
EVERYWHERE void track_spread(float *mean, float *variance, spread s, double momentum) {
    if (s.count > 0) {
        *mean = (float)(*mean + momentum * (s.mean - *mean));
    }
    if (s.count > 1) {
        double unbiased = s.variance * s.count / (s.count - 1);
        *variance = (float)(*variance + momentum * (unbiased - *variance));
    }
}

#endif
