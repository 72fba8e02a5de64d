/* Sums down, and affine maps along, the rows of a matrix with a column per channel. The loops are
 * specialized for operands of one type, and branch on the types of any other mix. */

/* In place of the type of an operand that is absent. */
#define NO_OPERAND TRGA_SAME_DTYPE

INLINE void channel_sums_as(trga_dtype x_dtype, trga_dtype factor_dtype, channel_sums_job job) {
    enum { ROWS_AT_ONCE = 4 };
    int64_t channels = job.channels;
    memset(job.sums, 0, 2 * (size_t)channels * sizeof(float));
    for (int64_t row = 0; row < job.rows; row += ROWS_AT_ONCE) {
        int64_t end = min_i64(row + ROWS_AT_ONCE, job.rows) * channels;
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t left = channels - c;
            vec centre = factor_dtype != NO_OPERAND ? vec_load_upto(job.centre + c, left)
                                                    : vec_read_upto(x_dtype, job.x.data, c, left);
            vec sum = vec_load_upto(job.sums + c, left);
            vec products = vec_load_upto(job.sums + channels + c, left);
            for (int64_t at = row * channels + c; at < end; at += channels) {
                prefetch_stream(x_dtype, job.x.data, at);
                vec x = vec_read_upto(x_dtype, job.x.data, at, left) - centre;
                vec factor = x;
                if (factor_dtype != NO_OPERAND) {
                    prefetch_stream(factor_dtype, job.factors.data, at);
                    factor = vec_read_upto(factor_dtype, job.factors.data, at, left);
                }
                sum += factor;
                products = vec_fma(factor, x, products);
            }
            vec_store_upto(job.sums + c, sum, left);
            vec_store_upto(job.sums + channels + c, products, left);
        }
    }
}

INLINE void channel_sums_of(trga_dtype x_dtype, const channel_sums_job *job) {
    if (job->factors.data == NULL) {
        channel_sums_as(x_dtype, NO_OPERAND, *job);
    } else if (job->factors.dtype == x_dtype) {
        channel_sums_as(x_dtype, x_dtype, *job);
    } else {
        channel_sums_as(x_dtype, job->factors.dtype, *job);
    }
}

static void channel_sums(const channel_sums_job *job) {
    SPECIALIZED(channel_sums_of, job->x.dtype, job);
}

INLINE void channel_map_as(trga_dtype to_dtype, trga_dtype x_dtype, trga_dtype other_dtype,
                           channel_map_job job) {
    for (int64_t first = 0; first < job.rows * job.channels; first += job.channels) {
        for (int64_t c = 0; c < job.channels; c += LANES) {
            int64_t left = job.channels - c;
            int64_t at = first + c;
            prefetch_stream(x_dtype, job.x.data, at);
            vec x =
                vec_read_upto(x_dtype, job.x.data, at, left) - vec_load_upto(job.centre + c, left);
            vec y =
                vec_fma(x, vec_load_upto(job.scale + c, left), vec_load_upto(job.shift + c, left));
            if (other_dtype != NO_OPERAND) {
                prefetch_stream(other_dtype, job.other.data, at);
                y = vec_fma(vec_read_upto(other_dtype, job.other.data, at, left),
                            vec_load_upto(job.other_scale + c, left), y);
            }
            vec_write_upto(to_dtype, job.to.data, at, y, left);
        }
    }
}

INLINE void channel_map_of(trga_dtype x_dtype, const channel_map_job *job) {
    bool has_other = job->other.data != NULL;
    if (!has_other && job->to.dtype == TRGA_F32) { /* also on the way to fused steps */
        channel_map_as(TRGA_F32, x_dtype, NO_OPERAND, *job);
    } else if (!has_other && job->to.dtype == x_dtype) {
        channel_map_as(x_dtype, x_dtype, NO_OPERAND, *job);
    } else if (job->to.dtype == x_dtype && job->other.dtype == x_dtype) {
        channel_map_as(x_dtype, x_dtype, x_dtype, *job);
    } else {
        channel_map_as(job->to.dtype, x_dtype, has_other ? job->other.dtype : NO_OPERAND, *job);
    }
}

static void channel_map(const channel_map_job *job) {
    SPECIALIZED(channel_map_of, job->x.dtype, job);
}
