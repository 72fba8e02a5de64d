/* The optimizers, each in one pass over its tensors. */

INLINE vec update_gradient(const update_job *job, vec parameter, int64_t i) {
    vec gradient = vec_load_upto(job->gradient + i, job->count - i) * job->gradient_scale;
    return job->coupled_decay != 0 ? gradient + job->coupled_decay * parameter : gradient;
}

INLINE vec unless_pruned(const update_job *job, vec parameter, vec next) {
    return job->keeps_zeros ? vec_zero_where(parameter == 0, next) : next;
}

INLINE void sgd_as(trga_dtype dtype, update_job job) {
    for (int64_t i = 0; i < job.count; i += LANES) {
        int64_t left = job.count - i;
        vec parameter = vec_read_upto(dtype, job.parameter.data, i, left);
        vec gradient = update_gradient(&job, parameter, i);
        vec direction = gradient;
        if (job.mean != NULL) {
            vec velocity = job.beta1 * vec_load_upto(job.mean + i, left) + gradient;
            vec_store_upto(job.mean + i, velocity, left);
            direction = job.nesterov ? gradient + job.beta1 * velocity : velocity;
            direction = job.held * direction + job.owed * gradient;
        }
        vec_write_upto(dtype, job.parameter.data, i,
                       unless_pruned(&job, parameter, parameter - job.step_size * direction), left);
    }
}

static void sgd(const update_job *job) {
    SPECIALIZED(sgd_as, job->parameter.dtype, *job);
}

INLINE void adam_as(trga_dtype dtype, update_job job) {
    for (int64_t i = 0; i < job.count; i += LANES) {
        int64_t left = job.count - i;
        vec parameter = vec_read_upto(dtype, job.parameter.data, i, left);
        vec gradient = update_gradient(&job, parameter, i);
        vec mean = vec_load_upto(job.mean + i, left);
        vec square = vec_load_upto(job.square + i, left);
        mean += job.rest1 * (gradient - mean);
        square = job.beta2 * square + job.rest2 * gradient * gradient;
        vec direction = job.held * mean + job.owed * gradient;
        vec step = job.step_size * direction / (vec_sqrt(square) * job.moment_scale + job.epsilon);
        vec_store_upto(job.mean + i, mean, left);
        vec_store_upto(job.square + i, square, left);
        vec_write_upto(dtype, job.parameter.data, i,
                       unless_pruned(&job, parameter, parameter * job.kept - step), left);
    }
}

static void adam(const update_job *job) {
    SPECIALIZED(adam_as, job->parameter.dtype, *job);
}
