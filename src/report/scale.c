#include "report/scale.h"

#include <math.h>
#include <stdio.h>

enum { USUAL_STEPS = 5 };

static const double FAR_APART = 50;

bool point_is_shown(const plot_point *point) {
    return fabs(point->x) < LARGEST_FIGURE && fabs(point->low) < LARGEST_FIGURE &&
           fabs(point->high) < LARGEST_FIGURE;
}

static double warped(const scale *s, double value) {
    return s->base == 0 ? value : s->base == 2 ? log2(value) : log10(value);
}

double scale_place(const scale *s, double value) {
    return (warped(s, value) - s->low) / (s->high - s->low);
}

static void cover_points(scale *s, const plot *figure, bool is_x) {
    for (const plot_series *l = figure->series; l < figure->series + figure->series_count; l++) {
        for (const plot_point *p = l->points; p < l->points + l->count; p++) {
            if (point_is_shown(p)) {
                s->low = fmin(s->low, is_x ? p->x : p->low);
                s->high = fmax(s->high, is_x ? p->x : p->high);
            }
        }
    }
}

/* The least of 1, 2 or 5 times a power of ten that is at least `least`. */
static double round_step(double least) {
    double power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

/* A range of values is widened to whole steps, and one of steps ends where the run does. */
static void tick_evenly(scale *s, bool is_x) {
    double step = round_step((s->high - s->low) / USUAL_STEPS);
    step = s->base != 0 || is_x ? ceil(step) : step;
    double first = is_x ? ceil(s->low / step) : floor(s->low / step);
    double last = is_x ? floor(s->high / step) : ceil(s->high / step);
    s->tick_count = (int)fmin(last - first + 1, MOST_TICKS);
    if (!is_x) {
        s->low = first * step;
        s->high = last * step;
    }
    for (int i = 0; i < s->tick_count; i++) {
        s->ticks[i] = s->base != 0 ? pow(s->base, (first + i) * step) : (first + i) * step;
    }
}

/* At each x, from the least, that is far enough from the one before for its label. */
static void tick_at_points(scale *s, const plot *figure) {
    for (double from = 0; s->tick_count < MOST_TICKS;) {
        double next = INFINITY;
        for (const plot_series *l = figure->series; l < figure->series + figure->series_count;
             l++) {
            for (const plot_point *p = l->points; p < l->points + l->count; p++) {
                next = point_is_shown(p) && scale_place(s, p->x) >= from ? fmin(next, p->x) : next;
            }
        }
        if (isinf(next)) {
            return;
        }
        s->ticks[s->tick_count++] = next;
        from = scale_place(s, next) + 1.0 / MOST_TICKS;
    }
}

scale scale_lay_out(const plot *figure, bool is_x) {
    plot_spacing spacing = is_x ? figure->x : figure->y;
    scale s = {.low = NAN, .high = NAN};
    cover_points(&s, figure, is_x);
    if (isnan(s.low)) {
        return s;
    }
    bool has_logarithm = s.low > 1 / LARGEST_FIGURE;
    if (has_logarithm && (spacing == SPACING_DOUBLING || spacing == SPACING_AT_POINTS)) {
        s.base = 2;
    } else if (has_logarithm && spacing == SPACING_AS_FITS && s.high > FAR_APART * s.low) {
        s.base = 10;
    }
    s.low = spacing == SPACING_FROM_ZERO ? fmin(s.low, 0) : warped(&s, s.low);
    s.high = warped(&s, s.high);
    if (s.high - s.low <=
        fmax(1e-4 * fabs(s.high), 1 / LARGEST_FIGURE)) { /* labels would not differ */
        double margin = s.base != 0 || fabs(s.high) < 1 / LARGEST_FIGURE ? 1 : fabs(s.high) / 10;
        s.low -= spacing == SPACING_FROM_ZERO ? 0 : margin;
        s.high += margin;
    }
    if (spacing == SPACING_AT_POINTS) {
        double margin = (s.high - s.low) / 30;
        s.low -= margin;
        s.high += margin;
        tick_at_points(&s, figure);
    } else {
        tick_evenly(&s, is_x);
    }
    return s;
}

short_text scale_label(const scale *s, double tick) {
    static const char *const units[] = {"", "k", "M", "G"};
    double largest = s->base != 0 ? tick : fmax(fabs(s->low), fabs(s->high));
    int unit = largest < 1e4 || largest >= 1e12 || tick == 0 ? 0 : (int)(log10(largest) / 3);
    short_text label;
    if (s->base == 2 && tick >= 1 && tick < 1e6) {
        return text_count(tick);
    }
    (void)snprintf(label.chars, sizeof label.chars, "%.*g%s", s->base == 2 ? 3 : 6,
                   tick / pow(1000, unit), units[unit]);
    return label;
}
