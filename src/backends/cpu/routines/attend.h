/* What attention does to a block of scores between its matrix products. */

INLINE ivec seen_by(const scores_job *job, int64_t row, int64_t column) {
    return vec_load(job->key_places + column) <= (float)(job->first_place + row);
}

INLINE vec dropped(const scores_job *job, vec x, int64_t at) {
    return job->factors != NULL ? x * vec_load(job->factors + at) : x;
}

/* In two loops over the rows, so that the latency of one row's maximum hides behind the next. */
static void weigh_scores(const scores_job *given) {
    scores_job job = *given;
    float peaks[MAX_SCORE_ROWS];
    for (int64_t i = 0; i < job.rows; i++) {
        float *scores = job.scores + i * job.stride;
        vec peak = vec_splat(job.shifts[i]);
        for (int64_t j = 0; j < job.columns; j += LANES) {
            vec x = vec_select(seen_by(&job, i, j), vec_load(scores + j) * job.scale,
                               vec_splat(-INFINITY));
            vec_store(scores + j, x);
            peak = vec_select(x > peak, x, peak);
        }
        peaks[i] = fold_lanes(FOLD_MAX, peak);
    }
    for (int64_t i = 0; i < job.rows; i++) {
        float shift = peaks[i] > -INFINITY ? peaks[i] : 0;
        vec sum = vec_splat(0);
        for (int64_t at = i * job.stride, end = at + job.columns; at < end; at += LANES) {
            vec weight = vec_decay(vec_load(job.scores + at) - shift);
            sum += weight;
            vec_store(job.scores + at, dropped(&job, weight, at));
        }
        if (job.sums[i] != 0) {
            vec fade = vec_decay(vec_splat(job.shifts[i] - shift));
            job.sums[i] *= fade[0];
            float *result = job.results + i * job.result_stride;
            for (int64_t j = 0; j < job.result_stride; j += LANES) {
                vec_store(result + j, vec_load(result + j) * fade);
            }
        }
        job.sums[i] += fold_lanes(FOLD_SUM, sum);
        job.shifts[i] = peaks[i];
    }
}

static void weigh_scores_backward(const scores_job *given) {
    scores_job job = *given;
    for (int64_t i = 0; i < job.rows; i++) {
        for (int64_t j = 0; j < job.columns; j += LANES) {
            int64_t at = i * job.stride + j;
            ivec hidden = ~seen_by(&job, i, j);
            vec score = vec_load(job.scores + at) * job.scale - job.shifts[i];
            vec weight = vec_decay(vec_select(hidden, vec_splat(-INFINITY), score));
            vec excess = dropped(&job, vec_load(job.gradients + at), at) - job.sums[i];
            vec_store(job.gradients + at, vec_zero_where(hidden, weight * excess * job.scale));
            vec_store(job.scores + at, dropped(&job, weight, at));
        }
    }
}
