/* The three transforms of Winograd's convolution, with the channels in the lanes. Each is applied
 * down a grid and then across it.
 *
 * A line has 6 or 8 points: 0, two or three pairs of opposite sign, and infinity. The pairs have
 * exact powers, and amplify rounding about as little as any do; for 6 points, less than half as
 * much as the usual ±1 and ±2. `points` and `side` are constants wherever these functions are
 * inlined. */

enum { MOST_PAIRS = MOST_LINE_POINTS / 2 - 1 };

INLINE int pair_count(int points) {
    return points / 2 - 1;
}

INLINE double point_power(int points, int pair, int exponent) {
    static const double of_six[] = {0.625, 1.5, 0};
    static const double of_eight[] = {0.5, 1, 2};
    double power = 1;
    UNROLL for (int i = 0; i < exponent; i++) {
        power *= (points == 6 ? of_six : of_eight)[pair];
    }
    return power;
}

INLINE vec vec_add_times(vec sum, double factor, vec x) {
    return vec_fma(vec_splat((float)factor), x, sum);
}

/* A polynomial in x², whose highest coefficient is 1. */
typedef struct even_polynomial {
    double of[MOST_PAIRS + 1];
    int degree;
} even_polynomial;

/* The one that vanishes at all the pairs but `kept`, which may be -1. */
INLINE even_polynomial vanishing(int points, int kept) {
    even_polynomial p = {{1}, 0};
    UNROLL for (int pair = 0; pair < pair_count(points); pair++) {
        UNROLL for (int i = MOST_PAIRS; i >= 0; i--) {
            if (pair != kept) {
                p.of[i] = (i > 0 ? p.of[i - 1] : 0) - point_power(points, pair, 2) * p.of[i];
            }
        }
    }
    p.degree = pair_count(points) - (kept >= 0);
    return p;
}

/* Every other element of `x`, weighed by the coefficients, as a multiple of coefficient `unit`. */
INLINE vec weigh_by(even_polynomial p, int unit, const vec *x) {
    vec sum = x[2 * unit];
    UNROLL for (int i = 0; i <= p.degree; i++) {
        sum = i != unit ? vec_add_times(sum, p.of[i] / p.of[unit], x[2 * i]) : sum;
    }
    return sum;
}

/* The transpose of interpolation: each point's Lagrange polynomial weighs the line. */
INLINE void weigh_line(int points, vec *to, const vec *x) {
    even_polynomial all = vanishing(points, -1);
    to[0] = weigh_by(all, 0, x);
    to[points - 1] = weigh_by(all, all.degree, x + 1);
    UNROLL for (int pair = 0; pair < pair_count(points); pair++) {
        even_polynomial others = vanishing(points, pair);
        double there = 0;
        UNROLL for (int i = 0; i <= others.degree; i++) {
            there += 2 * others.of[i] * point_power(points, pair, 2 * i + 2);
        }
        vec even = weigh_by(others, others.degree, x + 2) * (float)(1 / there);
        vec odd = weigh_by(others, others.degree, x + 1);
        to[2 * pair + 1] = vec_add_times(even, point_power(points, pair, 1) / there, odd);
        to[2 * pair + 2] = vec_add_times(even, -point_power(points, pair, 1) / there, odd);
    }
}

/* The values at the points of the polynomial whose `side` coefficients are `x`. */
INLINE void evaluate_line(int points, int side, vec *to, const vec *x) {
    to[0] = x[0];
    to[points - 1] = x[side - 1];
    UNROLL for (int pair = 0; pair < pair_count(points); pair++) {
        vec halves[2] = {x[0], x[1]};
        UNROLL for (int i = 2; i < side; i++) {
            halves[i % 2] =
                vec_add_times(halves[i % 2], point_power(points, pair, i / 2 * 2), x[i]);
        }
        to[2 * pair + 1] = vec_add_times(halves[0], point_power(points, pair, 1), halves[1]);
        to[2 * pair + 2] = vec_add_times(halves[0], -point_power(points, pair, 1), halves[1]);
    }
}

/* The transpose of that. */
INLINE void sum_line(int points, int side, vec *to, const vec *x) {
    to[0] = x[0];
    to[side - 1] = x[points - 1];
    UNROLL for (int pair = 0; pair < pair_count(points); pair++) {
        vec halves[2] = {x[2 * pair + 1] + x[2 * pair + 2], x[2 * pair + 1] - x[2 * pair + 2]};
        to[0] += halves[0];
        UNROLL for (int i = 1; i < side; i++) {
            double power = point_power(points, pair, i);
            to[i] = pair == 0 && i < side - 1 ? halves[i % 2] * (float)power
                                              : vec_add_times(to[i], power, halves[i % 2]);
        }
    }
}

INLINE void spread_line(int points, int side, vec *to, const vec *x) {
    if (side == points) {
        weigh_line(points, to, x);
    } else {
        evaluate_line(points, side, to, x);
    }
}

INLINE void spread_vector(trga_dtype dtype, int points, int side, const spread_job *job, int64_t at,
                          int64_t left) {
    vec lines[MOST_LINE_POINTS][MOST_LINE_POINTS];
    vec x[MOST_LINE_POINTS];
    vec y[MOST_LINE_POINTS];
    int64_t ahead = job->ahead;
    for (int j = 0; j < side; j++) {
        UNROLL for (int i = 0; i < side; i++) {
            const char *cell = job->cells[i * side + j];
            prefetch_ahead(cell + at * float_bytes(dtype), ahead);
            x[i] = vec_read_upto(dtype, cell, at, left);
        }
        spread_line(points, side, y, x);
        UNROLL for (int i = 0; i < points; i++) {
            lines[i][j] = y[i];
        }
    }
    float *to = job->points + at;
    int64_t stride = job->point_stride;
    for (int i = 0; i < points; i++) {
        spread_line(points, side, y, lines[i]);
        UNROLL for (int j = 0; j < points; j++, to += stride) {
            vec_store(to, y[j]);
        }
    }
}

INLINE void spread_as(trga_dtype dtype, int points, int side, const spread_job *job) {
    for (int64_t at = 0; at < job->count; at += LANES) {
        spread_vector(dtype, points, side, job, at, job->count - at);
    }
}

INLINE void spread_to(int points, const spread_job *job) {
    if (job->side == points) {
        SPECIALIZED(spread_as, job->dtype, points, points, job);
    } else if (job->side == TILE_SIDE) {
        SPECIALIZED(spread_as, job->dtype, points, TILE_SIDE, job);
    } else {
        spread_as(TRGA_F32, points, points + 1 - TILE_SIDE, job);
    }
}

static void spread_grid(const spread_job *job) {
    if (job->line_points == 6) {
        spread_to(6, job);
    } else {
        spread_to(8, job);
    }
}

INLINE void gather_as(int points, int side, gather_job job) {
    for (int64_t at = 0; at < job.count; at += LANES) {
        vec lines[MOST_LINE_POINTS][MOST_LINE_POINTS];
        vec x[MOST_LINE_POINTS];
        vec y[MOST_LINE_POINTS];
        const float *from = job.points + at;
        for (int i = 0; i < points; i++) {
            UNROLL for (int j = 0; j < points; j++, from += job.point_stride) {
                x[j] = vec_load(from);
            }
            sum_line(points, side, y, x);
            UNROLL for (int j = 0; j < side; j++) {
                lines[j][i] = y[j];
            }
        }
        for (int j = 0; j < side; j++) {
            sum_line(points, side, y, lines[j]);
            UNROLL for (int i = 0; i < side; i++) {
                vec_store(job.cells + (i * side + j) * job.cell_stride + at, y[i]);
            }
        }
    }
}

INLINE void gather_from(int points, const gather_job *job) {
    if (job->side == TILE_SIDE) {
        gather_as(points, TILE_SIDE, *job);
    } else {
        gather_as(points, points + 1 - TILE_SIDE, *job);
    }
}

static void gather_grid(const gather_job *job) {
    if (job->line_points == 6) {
        gather_from(6, job);
    } else {
        gather_from(8, job);
    }
}
