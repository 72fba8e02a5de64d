/* Sums down, and affine maps along, the rows of a matrix with a column per channel. */

INLINE void channel_sums_as(const channel_sums_job *job, bool has_factors) {
    enum { ROWS_AT_ONCE = 4 };
    int64_t channels = job->channels;
    memset(job->sums, 0, 2 * (size_t)channels * sizeof(float));
    for (int64_t row = 0; row < job->rows; row += ROWS_AT_ONCE) {
        int64_t end = min_i64(row + ROWS_AT_ONCE, job->rows) * channels;
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t left = channels - c;
            vec centre = vec_load_upto(job->centre + c, left);
            vec sum = vec_load_upto(job->sums + c, left);
            vec products = vec_load_upto(job->sums + channels + c, left);
            for (int64_t at = row * channels + c; at < end; at += channels) {
                prefetch_beyond(job->x + at);
                vec x = vec_load_upto(job->x + at, left) - centre;
                vec factor = x;
                if (has_factors) {
                    prefetch_beyond(job->factors + at);
                    factor = vec_load_upto(job->factors + at, left);
                }
                sum += factor;
                products = vec_fma(factor, x, products);
            }
            vec_store_upto(job->sums + c, sum, left);
            vec_store_upto(job->sums + channels + c, products, left);
        }
    }
}

static void channel_sums(const channel_sums_job *job) {
    if (job->factors != NULL) {
        channel_sums_as(job, true);
    } else {
        channel_sums_as(job, false);
    }
}

INLINE void channel_map_as(channel_map_job job, bool has_other) {
    for (int64_t first = 0; first < job.rows * job.channels; first += job.channels) {
        for (int64_t c = 0; c < job.channels; c += LANES) {
            int64_t left = job.channels - c;
            prefetch_beyond(job.x + first + c);
            vec x = vec_load_upto(job.x + first + c, left) - vec_load_upto(job.centre + c, left);
            vec y =
                vec_fma(x, vec_load_upto(job.scale + c, left), vec_load_upto(job.shift + c, left));
            if (has_other) {
                prefetch_beyond(job.other + first + c);
                y = vec_fma(vec_load_upto(job.other + first + c, left),
                            vec_load_upto(job.other_scale + c, left), y);
            }
            vec_store_upto(job.to + first + c, y, left);
        }
    }
}

static void channel_map(const channel_map_job *job) {
    if (job->other != NULL) {
        channel_map_as(*job, true);
    } else {
        channel_map_as(*job, false);
    }
}
