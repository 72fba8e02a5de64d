/* Products of one row with a matrix that is read where it lies, several of its rows at a time. */

enum { THIN_STREAMS = 4 };

INLINE void dot_streams(const thin_job *job, int64_t first, int streams) {
    const float *b = job->b + first * job->b_stride;
    vec sums[THIN_STREAMS] = {0};
    for (int64_t k = 0; k < job->length; k += LANES) {
        int64_t left = job->length - k;
        vec a = vec_load_upto(job->a + k, left);
        UNROLL for (int i = 0; i < streams; i++) {
            const float *at = b + i * job->b_stride + k;
            prefetch_ahead(at, THIN_STREAMS * job->b_stride);
            sums[i] = vec_fma(a, vec_load_upto(at, left), sums[i]);
        }
    }
    UNROLL for (int i = 0; i < streams; i++) {
        job->to[first + i] = fold_lanes(FOLD_SUM, sums[i]);
    }
}

static void dot_rows(const thin_job *given) {
    thin_job job = *given;
    int64_t i = 0;
    for (; i + THIN_STREAMS <= job.rows; i += THIN_STREAMS) {
        dot_streams(&job, i, THIN_STREAMS);
    }
    for (; i < job.rows; i++) {
        dot_streams(&job, i, 1);
    }
}

INLINE void add_streams(const thin_job *job, int64_t first, int streams) {
    const float *b = job->b + first * job->b_stride;
    vec factors[THIN_STREAMS];
    UNROLL for (int i = 0; i < streams; i++) {
        factors[i] = vec_splat(job->a[first + i]);
    }
    for (int64_t j = 0; j < job->length; j += LANES) {
        vec sum = vec_splat(0);
        UNROLL for (int i = 0; i < streams; i++) {
            const float *at = b + i * job->b_stride + j;
            prefetch_ahead(at, THIN_STREAMS * job->b_stride);
            sum = vec_fma(factors[i], vec_load_upto(at, job->length - j), sum);
        }
        vec_store(job->to + j, vec_load(job->to + j) + sum);
    }
}

static void add_rows(const thin_job *given) {
    thin_job job = *given;
    int64_t i = 0;
    for (; i + THIN_STREAMS <= job.rows; i += THIN_STREAMS) {
        add_streams(&job, i, THIN_STREAMS);
    }
    for (; i < job.rows; i++) {
        add_streams(&job, i, 1);
    }
}
