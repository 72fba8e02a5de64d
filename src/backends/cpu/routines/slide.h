/* Pooling, with the channels in the lanes. */
#include <math.h>

INLINE vec slide_vector(trga_dtype dtype, slide_kind kind, const slide_job *job, const reach *r,
                        int64_t column, int64_t left) {
    vec result = vec_splat(kind == SLIDE_MAX ? -INFINITY : 0);
    for (int64_t source = r->first; source < r->end; source++) {
        int64_t at = source * job->columns + column;
        vec x = vec_read_upto(dtype, job->from.data, at, left);
        if (job->rows == 1) { /* else it reads a line that has just been written */
            prefetch_stream(dtype, job->from.data, at);
        }
        if (kind == SLIDE_AVERAGE_BACKWARD) {
            result = vec_fma(x, vec_splat(job->windows[source].weight), result);
        } else {
            result = kind == SLIDE_MAX ? vec_maximum(result, x) : result + x;
        }
    }
    return kind == SLIDE_AVERAGE ? result * r->weight : result;
}

INLINE void slide_as(trga_dtype dtype, slide_kind kind, slide_job job) {
    int64_t whole = job.columns / LANES * LANES;
    int64_t left = job.columns % LANES;
    for (int64_t i = 0; i < job.rows; i++) {
        reach r = job.reaches[i];
        float *to = job.to + i * job.columns;
        for (int64_t j = 0; j < whole; j += LANES) {
            prefetch_beyond(to + j);
            vec_store(to + j, slide_vector(dtype, kind, &job, &r, j, LANES));
        }
        if (left > 0) {
            vec_store_upto(to + whole, slide_vector(dtype, kind, &job, &r, whole, left), left);
        }
    }
}

static void slide(const slide_job *job) {
    if (job->kind == SLIDE_MAX) {
        SPECIALIZED(slide_as, job->from.dtype, SLIDE_MAX, *job);
    } else if (job->kind == SLIDE_AVERAGE) {
        SPECIALIZED(slide_as, job->from.dtype, SLIDE_AVERAGE, *job);
    } else {
        SPECIALIZED(slide_as, job->from.dtype, SLIDE_AVERAGE_BACKWARD, *job);
    }
}

/* The place of each lane's maximum, counting the window's elements by rows. */
INLINE ivec window_winners(trga_dtype dtype, const unpool_job *job, reach columns,
                           int64_t channel) {
    vec best = vec_splat(-INFINITY);
    ivec winners = {0};
    ivec place = {0};
    for (int64_t y = job->rows.first; y < job->rows.end; y++) {
        for (int64_t x = columns.first; x < columns.end; x++, place += 1) {
            int64_t at = (y * job->width + x) * job->channels + channel;
            vec candidate = vec_read_upto(dtype, job->x.data, at, job->channels - channel);
            ivec wins = (candidate > best) | vec_is_nan(candidate);
            best = vec_select(wins, candidate, best);
            winners = (wins & place) | (~wins & winners);
        }
    }
    return winners;
}

INLINE void unpool_vector(trga_dtype dtype, const unpool_job *job, int64_t position,
                          int64_t channel) {
    reach columns = job->columns[position];
    int64_t left = job->channels - channel;
    ivec winners = window_winners(dtype, job, columns, channel);
    vec dy = vec_read_upto(job->dy.dtype, job->dy.data, position * job->channels + channel, left);
    int64_t first = max_i64(job->rows.first, job->band.first);
    int64_t end = min_i64(job->rows.end, job->band.first + job->band.count);
    ivec place = (ivec){0} + (int32_t)((first - job->rows.first) * (columns.end - columns.first));
    for (int64_t y = first; y < end; y++) {
        for (int64_t x = columns.first; x < columns.end; x++, place += 1) {
            float *dx =
                job->dx + ((y - job->band.first) * job->width + x) * job->channels + channel;
            vec share = vec_zero_where(winners != place, dy);
            vec_store_upto(dx, vec_load_upto(dx, left) + share, left);
        }
    }
}

INLINE void unpool_as(trga_dtype dtype, unpool_job job) {
    for (int64_t position = 0; position < job.dy_width; position++) {
        for (int64_t channel = 0; channel < job.channels; channel += LANES) {
            unpool_vector(dtype, &job, position, channel);
        }
    }
}

static void unpool(const unpool_job *job) {
    SPECIALIZED(unpool_as, job->x.dtype, *job);
}
