/* Draws an index from logits. */
#ifndef TRIGA_RUNTIME_SAMPLING_H
#define TRIGA_RUNTIME_SAMPLING_H

#include <stdint.h>

typedef struct sampling {
    const float *logits;
    int64_t count;
    double temperature; /* 0 takes the first of the greatest */
    int64_t top_k;      /* if positive, only this many of the greatest, and their equals, count */
    double draw;        /* uniform between 0 and 1 */
    float *scratch;     /* room for `count` */
} sampling;

/* -1 if a logit is NaN, or the greatest is infinite. */
int64_t sample_logits(const sampling *s);

#endif
