/* A row is read once for its normalizer, and where there is a row to write, again from the cache.
 */
#include <float.h>

#include "backends/cuda/kernels/softmax.h"
#include "backends/cuda/kernels/tiling.cuh"
#include "ops/class_term_order.h"

/* For x <= 0, within an ulp of 1 of expf, and a third of its instructions. */
__device__ inline float quick_exp(float x) {
    return exp2f(x * 1.44269504F);
}

/* The sum of exp(x - greatest), kept up as `greatest` rises. That is never minus infinity, so that
 * a logit may be. */
struct normalizer {
    float greatest = -FLT_MAX;
    float sum = 0;

    __device__ void raise_to(float higher) {
        sum *= quick_exp(greatest - higher);
        greatest = higher;
    }

    template <int N> __device__ void add(const pack<N> &x) {
        float higher = greatest;
#pragma unroll
        for (int i = 0; i < N; i++) {
            higher = fmaxf(higher, x.of[i]);
        }
        raise_to(higher);
        float of_pack = 0;
#pragma unroll
        for (int i = 0; i < N; i++) {
            of_pack += quick_exp(x.of[i] - greatest);
        }
        sum += of_pack;
    }

    __device__ void join_lanes() {
        raise_to(across_lanes(greatest, max_of()));
        sum = across_lanes(sum, sum_of());
    }
};

__device__ inline normalizer normalizer_of(cuda_operand x, range run) {
    normalizer n;
    visit_run(x, run, [&](int64_t, auto logits) { n.add(logits); });
    n.join_lanes();
    return n;
}

static __global__ void ROW_WISE softmax(softmax_job job) {
    range run = run_of_row(job.tiles, own_row());
    normalizer n = normalizer_of(job.x, run);
    float term = job.logarithm ? logf(n.sum) : 1 / n.sum;
    visit_run(job.x, run, [&](int64_t at, auto x) {
#pragma unroll
        for (int i = 0; i < width_of(x); i++) {
            float below = x.of[i] - n.greatest;
            x.of[i] = job.logarithm ? below - term : quick_exp(below) * term;
        }
        store_pack(job.y, at, x);
    });
}

cudaError_t launch_softmax(const softmax_job *job, cudaStream_t queue) {
    return launch(softmax, row_grid(job->tiles), block_of(job->tiles), queue, *job);
}

/* ---- Cross-entropy ---- */

struct labelled_row {
    int64_t row, label;
    bool known;     /* the label is a class; else the row is not even read */
    range run;      /* to be read */
    float fallback; /* the result without a class */
};

__device__ inline labelled_row labelled_row_of(const cross_entropy_job &job) {
    int64_t row = own_row();
    int64_t label = row < job.tiles.rows ? job.labels[row] : job.ignored_label;
    bool known = label >= 0 && label < job.tiles.columns;
    return {row,
            label,
            known,
            {row * job.tiles.columns, known ? job.tiles.columns : 0},
            label == job.ignored_label ? 0 : NAN};
}

static __global__ void ROW_WISE cross_entropy(cross_entropy_job job) {
    labelled_row r = labelled_row_of(job);
    float chosen = r.known ? load(job.logits, r.run.first + r.label) : 0;
    float centre = fabsf(chosen) <= FLT_MAX ? chosen : 0; /* keeps an offset out of the total */
    float total = 0;
    normalizer n;
    visit_run(job.logits, r.run, [&](int64_t, auto x) {
        n.add(x);
#pragma unroll
        for (int i = 0; i < width_of(x); i++) {
            total += x.of[i] - centre;
        }
    });
    n.join_lanes();
    float mean = across_lanes(total, sum_of()) / float(job.tiles.columns);
    if (threadIdx.x == 0 && r.row < job.tiles.rows) {
        /* A term without weight is left out, since it may be infinite. */
        float log_sum = logf(n.sum);
        float sharp = job.smoothing != 1 ? n.greatest - chosen + log_sum : 0;
        float smooth = job.smoothing != 0 ? n.greatest - centre - mean + log_sum : 0;
        float loss = (1 - job.smoothing) * sharp + job.smoothing * smooth;
        store(job.y, r.row, r.known ? loss : r.fallback);
    }
}

/* No lane writes before the fold, by when all have read; after it each reads what it writes. */
static __global__ void ROW_WISE cross_entropy_backward(cross_entropy_job job) {
    labelled_row r = labelled_row_of(job);
    normalizer n = normalizer_of(job.logits, r.run);
    if (!r.known) {
        share_run(
            run_of_row(job.tiles, r.row), [&](int64_t at) { store(job.y, at, r.fallback); },
            [&](int64_t first, int64_t end, int64_t step) {
                for (int64_t at = first; at < end; at += step) {
                    store_pack(job.y, at, filled<PACK>(r.fallback));
                }
            });
        return;
    }
    float dloss = load(job.dloss, r.row);
    float share = 1 / n.sum;
    float to_others = job.smoothing / float(job.tiles.columns);
    float to_label = to_others + (1 - job.smoothing);
    visit_run(job.logits, r.run, [&](int64_t at, auto x) {
        int place = int(max_i64(min_i64(r.run.first + r.label - at, PACK), -1));
#pragma unroll
        for (int i = 0; i < width_of(x); i++) {
            float wanted = i == place ? to_label : to_others;
            x.of[i] = dloss * (quick_exp(x.of[i] - n.greatest) * share - wanted);
        }
        store_pack(job.y, at, x);
    });
}

cudaError_t launch_cross_entropy(const cross_entropy_job *job, cudaStream_t queue) {
    return launch(job->dloss.data != nullptr ? cross_entropy_backward : cross_entropy,
                  row_grid(job->tiles), block_of(job->tiles), queue, *job);
}

static __global__ void label_weight(label_weight_job job) {
    for (int64_t i = grid_thread(); i < job.count; i += grid_threads()) {
        int64_t label = job.labels[i];
        bool weighted = label >= 0 && label < job.classes;
        store(job.y, i, weighted ? load(job.of_classes, label) : float(label != job.ignored_label));
    }
}

cudaError_t launch_label_weight(const label_weight_job *job, cudaStream_t queue) {
    return launch(label_weight, blocks_for(job->count), BLOCK_THREADS, queue, *job);
}

/* ---- Where a rank has only some of the classes ---- */

static __global__ void ROW_WISE class_terms(class_terms_job job) {
    int64_t row = own_row();
    range run = run_of_row(job.tiles, row);
    float total = 0;
    normalizer n;
    visit_run(job.logits, run, [&](int64_t, auto x) {
        n.add(x);
#pragma unroll
        for (int i = 0; i < width_of(x); i++) {
            total += x.of[i];
        }
    });
    n.join_lanes();
    total = across_lanes(total, sum_of());
    if (threadIdx.x == 0 && row < job.tiles.rows) {
        int64_t label = job.labels[row];
        float *terms = job.terms + row * TERM_COUNT;
        terms[TERM_SHIFT] = n.greatest + logf(n.sum);
        terms[TERM_CHOSEN] =
            label >= 0 && label < run.count ? load(job.logits, run.first + label) : 0;
        terms[TERM_SUM] = total;
    }
}

static __global__ void ROW_WISE class_terms_backward(class_terms_job job) {
    int64_t row = own_row();
    if (row >= job.tiles.rows) {
        return;
    }
    range run = run_of_row(job.tiles, row);
    int64_t label = job.labels[row];
    int64_t chosen = label >= 0 && label < run.count ? run.first + label : -1;
    float shift = job.terms[row * TERM_COUNT + TERM_SHIFT];
    float dshift = job.dterms[row * TERM_COUNT + TERM_SHIFT];
    float dchosen = job.dterms[row * TERM_COUNT + TERM_CHOSEN];
    float dsum = job.dterms[row * TERM_COUNT + TERM_SUM];
    visit_run(job.logits, run, [&](int64_t at, auto x) {
#pragma unroll
        for (int i = 0; i < width_of(x); i++) {
            x.of[i] = dshift * quick_exp(x.of[i] - shift) + dsum + (at + i == chosen ? dchosen : 0);
        }
        store_pack(job.dlogits, at, x);
    });
}

cudaError_t launch_class_terms(const class_terms_job *job, cudaStream_t queue) {
    return launch(job->dterms != nullptr ? class_terms_backward : class_terms, row_grid(job->tiles),
                  block_of(job->tiles), queue, *job);
}

static __global__ void own_ids(own_ids_job job) {
    for (int64_t i = grid_thread(); i < job.count; i += grid_threads()) {
        int64_t id = job.ids[i];
        bool is_own = id >= job.own.first && id < job.own.first + job.own.count;
        job.places[i] = is_own ? id - job.own.first : job.otherwise;
    }
}

cudaError_t launch_own_ids(const own_ids_job *job, cudaStream_t queue) {
    return launch(own_ids, blocks_for(job->count), BLOCK_THREADS, queue, *job);
}
