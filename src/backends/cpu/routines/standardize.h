/* Layer norm of one row, which stays in the first-level cache between its passes. */

/* x becomes (x - centre - rest) * scale. The mean is in two parts, so that a large one does not
 * swallow the differences from it. */
typedef struct row_moments {
    float centre, rest, scale;
} row_moments;

INLINE vec zero_beyond(vec x, int64_t left) {
    return left >= LANES ? x : vec_zero_where(~first_lanes(left), x);
}

INLINE row_moments moments_of(const row_norm_job *job) {
    float share = 1 / (float)job->length;
    float centre = fold_as(TRGA_F32, FOLD_SUM, job->x, job->length) * share;
    vec sum = vec_splat(0);
    vec squares = vec_splat(0);
    for (int64_t i = 0; i < job->length; i += LANES) {
        int64_t left = job->length - i;
        prefetch_beyond(job->x + i);
        vec x = zero_beyond(vec_load_upto(job->x + i, left) - centre, left);
        sum += x;
        squares = vec_fma(x, x, squares);
    }
    float rest = fold_lanes(FOLD_SUM, sum) * share;
    float variance = fold_lanes(FOLD_SUM, squares) * share - rest * rest;
    return (row_moments){centre, rest, 1 / sqrtf((variance < 0 ? 0 : variance) + job->epsilon)};
}

INLINE vec standard_at(const row_norm_job *job, row_moments m, int64_t i) {
    return (vec_load_upto(job->x + i, job->length - i) - m.centre - m.rest) * m.scale;
}

static void normalize_row(const row_norm_job *given) {
    row_norm_job job = *given;
    row_moments m = moments_of(&job);
    for (int64_t i = 0; i < job.length; i += LANES) {
        int64_t left = job.length - i;
        vec y = vec_fma(standard_at(&job, m, i), vec_load_upto(job.weight + i, left),
                        vec_load_upto(job.bias + i, left));
        vec_store_upto(job.to + i, y, left);
    }
}

static void normalize_row_backward(const row_norm_job *given) {
    row_norm_job job = *given;
    row_moments m = moments_of(&job);
    vec sum = vec_splat(0);
    vec products = vec_splat(0);
    for (int64_t i = 0; i < job.length; i += LANES) {
        int64_t left = job.length - i;
        prefetch_beyond(job.dy + i);
        vec standard = zero_beyond(standard_at(&job, m, i), left);
        vec dy = vec_load_upto(job.dy + i, left);
        vec weighted = dy * vec_load_upto(job.weight + i, left);
        sum += weighted;
        products = vec_fma(weighted, standard, products);
        vec_store(job.dweight + i, vec_fma(dy, standard, vec_load(job.dweight + i)));
        vec_store(job.dbias + i, dy + vec_load(job.dbias + i));
    }
    float mean = fold_lanes(FOLD_SUM, sum) / (float)job.length;
    float slope = fold_lanes(FOLD_SUM, products) / (float)job.length;
    for (int64_t i = 0; i < job.length; i += LANES) {
        int64_t left = job.length - i;
        vec weighted = vec_load_upto(job.dy + i, left) * vec_load_upto(job.weight + i, left);
        vec dx = (weighted - mean - standard_at(&job, m, i) * slope) * m.scale;
        vec_store_upto(job.to + i, dx, left);
    }
}
