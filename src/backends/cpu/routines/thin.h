/* Products of one row with a matrix that is read where it lies, several of its rows at a time. */

enum { THIN_STREAMS = 4 };

/* Meanwhile it asks for the same place in the next streams. */
INLINE vec read_stream(reading how, const thin_job *job, int64_t row, int64_t column) {
    const void *at =
        floats_at((floats){job->b.data, how.stored}, row * job->b_stride + column).data;
    prefetch_ahead(at,
                   THIN_STREAMS * float_bytes(how.stored) / (int64_t)sizeof(float) * job->b_stride);
    return vec_take_upto(how, at, 0, job->length - column);
}

INLINE void dot_streams(reading how, const thin_job *job, int64_t first, int streams) {
    vec sums[THIN_STREAMS] = {0};
    for (int64_t k = 0; k < job->length; k += LANES) {
        vec a = vec_read_upto(how.used, job->a.data, k, job->length - k);
        UNROLL for (int i = 0; i < streams; i++) {
            sums[i] = vec_fma(a, read_stream(how, job, first + i, k), sums[i]);
        }
    }
    UNROLL for (int i = 0; i < streams; i++) {
        job->to[first + i] = fold_lanes(FOLD_SUM, sums[i]);
    }
}

INLINE void dot_rows_as(reading how, thin_job job) {
    int64_t i = 0;
    for (; i + THIN_STREAMS <= job.rows; i += THIN_STREAMS) {
        dot_streams(how, &job, i, THIN_STREAMS);
    }
    for (; i < job.rows; i++) {
        dot_streams(how, &job, i, 1);
    }
}

static void dot_rows(const thin_job *job) {
    reading how = {job->b.dtype, job->a.dtype};
    SPECIALIZED_READING(dot_rows_as, how, *job);
}

INLINE void add_streams(reading how, const thin_job *job, int64_t first, int streams) {
    vec given = vec_read_upto(how.used, job->a.data, first, streams);
    vec factors[THIN_STREAMS];
    UNROLL for (int i = 0; i < streams; i++) {
        factors[i] = vec_splat(given[i]);
    }
    for (int64_t j = 0; j < job->length; j += LANES) {
        vec sum = vec_splat(0);
        UNROLL for (int i = 0; i < streams; i++) {
            sum = vec_fma(factors[i], read_stream(how, job, first + i, j), sum);
        }
        vec_store(job->to + j, vec_load(job->to + j) + sum);
    }
}

INLINE void add_rows_as(reading how, thin_job job) {
    int64_t i = 0;
    for (; i + THIN_STREAMS <= job.rows; i += THIN_STREAMS) {
        add_streams(how, &job, i, THIN_STREAMS);
    }
    for (; i < job.rows; i++) {
        add_streams(how, &job, i, 1);
    }
}

static void add_rows(const thin_job *job) {
    reading how = {job->b.dtype, job->a.dtype};
    SPECIALIZED_READING(add_rows_as, how, *job);
}
