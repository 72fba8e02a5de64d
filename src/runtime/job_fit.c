/* Chooses the micro-batches and the recomputation with which a batch fits in memory. */
#include <inttypes.h>

#include "base/log.h"
#include "runtime/job.h"

enum { MOST_CHOSEN_MICRO_BATCHES = 1024 };

static trga_status try_arrangement(job *j, batch_dims size, int micro_batches, bool recompute) {
    TRY(job_arrange(j, micro_batches, recompute));
    return job_plan(j, size);
}

/* Leaves the job with the fewest that fit, from `least` on. If none do, the error is the leanest's.
 */
static trga_status try_fewest(job *j, batch_dims size, int least, bool recompute) {
    trga_status status = try_arrangement(j, size, least, recompute);
    int most = (int)min_i64(ceil_div(size.rows, job_places(j)), MOST_CHOSEN_MICRO_BATCHES);
    if (status != TRGA_ERROR_MEMORY || j->micro_batches_settled || most <= least) {
        return status;
    }
    status = try_arrangement(j, size, most, recompute);
    if (status == TRGA_ERROR_UNSUPPORTED) { /* its samples depend on each other */
        return try_arrangement(j, size, least, recompute);
    }
    TRY(status);
    while (most - least > 1) {
        int middle = least + (most - least) / 2;
        *(try_arrangement(j, size, middle, recompute) == TRGA_OK ? &most : &least) = middle;
    }
    return try_arrangement(j, size, most, recompute);
}

static void announce(const job *j, batch_dims size, int micro_batches_before) {
    short_text how = {""};
    if (j->use.micro_batches > 1) {
        text_append(how.chars, sizeof how.chars, "in %d micro-batches%s", j->use.micro_batches,
                    j->use.recompute ? ", " : "");
    }
    log_line(TRGA_LOG_INFO, "to fit in %s a device, each batch is taken %s%s",
             text_bytes(team_options(j->model->team)->memory_limit).chars, how.chars,
             j->use.recompute ? "with its activations recomputed" : "");
    if (j->stages->uses_batch_statistics && j->use.micro_batches != micro_batches_before) {
        log_line(TRGA_LOG_WARNING,
                 "batch norm will see at most %" PRId64 " samples at a time, not %" PRId64
                 ", which changes the result; more memory or a half precision may avoid that",
                 ceil_div(size.rows, j->use.micro_batches),
                 ceil_div(size.rows, micro_batches_before));
    }
}

/* Micro-batches cost less time than recomputation, so they come first, unless batch norm would see
 * them. */
static trga_status search(job *j, batch_dims size) {
    trga_status status = job_plan(j, size);
    if (status == TRGA_ERROR_MEMORY && j->use.prepares &&
        !definition_has_integers(j->model->definition)) {
        TRY(job_stop_preparing(j));
        status = job_plan(j, size);
    }
    if (status != TRGA_ERROR_MEMORY) {
        return status;
    }
    int before = j->use.micro_batches;
    bool recomputed = j->use.recompute;
    bool training = j->use.purpose == PURPOSE_TRAIN;
    if (!j->stages->uses_batch_statistics && !recomputed) {
        status = try_fewest(j, size, before, false);
    }
    if (status == TRGA_ERROR_MEMORY && training) {
        status = try_fewest(j, size, before, true);
    }
    if (status == TRGA_OK && training) {
        announce(j, size, before);
    }
    if (status != TRGA_OK) {
        saved_error first = {0};
        error_save(&first, status);
        (void)job_arrange(j, before, recomputed);
        return error_restore(&first);
    }
    return TRGA_OK;
}

/* A plan that the host had no memory to make may well fit, so what was chosen past it is not kept.
 */
trga_status job_plan_to_fit(job *j, batch_dims size) {
    uint64_t failures = memory_failure_count();
    TRY(search(j, size));
    return memory_failure_count() == failures
               ? TRGA_OK
               : FAIL(TRGA_ERROR_MEMORY, "out of memory on the host, while planning a batch");
}
