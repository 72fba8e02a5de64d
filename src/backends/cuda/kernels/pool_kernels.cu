/* A thread has one pack of channels of one pixel of the result. */
#include <type_traits>

#include "backends/cuda/kernels/pool.h"
#include "backends/cuda/kernels/tiling.cuh"

template <int N> using winner = std::conditional_t<N == 1, uint32_t, uint8_t>;
template <int N> using winners = neighbours<winner<N>, N>;

struct pixel {
    int64_t image, channel;
    int row, column;
};

__device__ inline pixel pixel_at(int64_t at, int64_t channels, int height, int width) {
    int64_t place = at / channels;
    int64_t line = place / width;
    int64_t image = line / height;
    return {image, at - place * channels, int(line - image * height), int(place - line * width)};
}

/* Of the pixel's channels at the start of a row of its image. */
__device__ inline int64_t row_offset(const pixel &p, int row, int64_t channels, int height,
                                     int width) {
    return (p.image * height + row) * width * channels + p.channel;
}

struct span {
    int origin;     /* which may be in the padding */
    int first, end; /* the part inside the image */
    int padded;     /* the length by which an average divides */
};

__device__ inline span window_at(const pool_axis &a, int position) {
    int origin = position * a.stride - a.padding;
    int end = int(min_i64(origin + a.kernel, a.length + a.padding));
    return {origin, origin > 0 ? origin : 0, end < a.length ? end : a.length, end - origin};
}

/* The window of the element of y at an offset. */
template <int N> struct patch {
    const pool_job &job;
    pixel at;
    span rows, columns;

    __device__ patch(const pool_job &of, int64_t offset)
        : job(of), at(pixel_at(offset, of.channels, of.rows.pooled, of.columns.pooled)),
          rows(window_at(of.rows, at.row)), columns(window_at(of.columns, at.column)) {
    }

    __device__ int tap(int row, int column) const {
        return (row - rows.origin) * job.columns.kernel + column - columns.origin;
    }

    /* Calls `use(column, pack)` along one of its rows. */
    template <class Use> __device__ void each(int row, Use use) const {
        int64_t first = row_offset(at, row, job.channels, job.rows.length, job.columns.length);
        sweep<3>(
            columns.first, columns.end, 1,
            [&](int64_t column) { return fetch<N>(job.x, first + column * job.channels); },
            [&](int64_t column, const fetched<N> &f) { use(int(column), unpack(f, job.x.dtype)); });
    }

    __device__ pack<N> average() const {
        pack<N> sum = {};
        for (int row = rows.first; row < rows.end; row++) {
            pack<N> of_row = {};
            each(row, [&](int, const pack<N> &x) { add_to(of_row, x); });
            add_to(sum, of_row);
        }
        return product(sum, filled<N>(1 / float(rows.padded * columns.padded)));
    }

    /* The last NaN, or else the first of the greatest. */
    __device__ pack<N> greatest(int (&taps)[N]) const {
        pack<N> best = filled<N>(-INFINITY);
#pragma unroll
        for (int i = 0; i < N; i++) {
            taps[i] = tap(rows.first, columns.first);
        }
        for (int row = rows.first; row < rows.end; row++) {
            each(row, [&](int column, const pack<N> &x) {
#pragma unroll
                for (int i = 0; i < N; i++) {
                    bool wins = x.of[i] > best.of[i] || x.of[i] != x.of[i];
                    best.of[i] = wins ? x.of[i] : best.of[i];
                    taps[i] = wins ? tap(row, column) : taps[i];
                }
            });
        }
        return best;
    }
};

EVERYWHERE int64_t pooled_count(const pool_job &job) {
    return job.images * job.rows.pooled * job.columns.pooled * job.channels;
}

EVERYWHERE int64_t image_count(const pool_job &job) {
    return job.images * job.rows.length * job.columns.length * job.channels;
}

template <int N> static __global__ void pool(pool_job job) {
    for (int64_t at = N * grid_thread(); at < pooled_count(job); at += N * grid_threads()) {
        patch<N> window(job, at);
        int taps[N];
        put(job.to, at, job.greatest ? window.greatest(taps) : window.average());
    }
}

template <int N> static __global__ void find_winners(pool_job job) {
    for (int64_t at = N * grid_thread(); at < pooled_count(job); at += N * grid_threads()) {
        int taps[N];
        patch<N>(job, at).greatest(taps);
        winners<N> found;
#pragma unroll
        for (int i = 0; i < N; i++) {
            found.of[i] = winner<N>(taps[i]);
        }
        static_cast<winners<N> *>(job.winners)[at / N] = found;
    }
}

/* The positions whose windows have this place of the image. */
struct positions {
    int first, end;
};

__device__ inline positions windows_over(const pool_axis &a, int place) {
    int before = place + a.padding - a.kernel;
    int end = (place + a.padding) / a.stride + 1;
    return {before < 0 ? 0 : before / a.stride + 1, end < a.pooled ? end : a.pooled};
}

/* What the element of y at `from`, whose window is `rows` by `columns`, gives to a pixel in it. */
template <int N>
__device__ inline pack<N> share_of(const pool_job &job, int64_t from, const pixel &p, span rows,
                                   span columns) {
    fetched<N> stored = fetch<N>(job.dy, from);
    if (!job.greatest) {
        return product(unpack(stored, job.dy.dtype),
                       filled<N>(1 / float(rows.padded * columns.padded)));
    }
    winners<N> found = static_cast<const winners<N> *>(job.winners)[from / N];
    auto tap = winner<N>((p.row - rows.origin) * job.columns.kernel + p.column - columns.origin);
    pack<N> dy = unpack(stored, job.dy.dtype);
#pragma unroll
    for (int i = 0; i < N; i++) {
        dy.of[i] = found.of[i] == tap ? dy.of[i] : 0;
    }
    return dy;
}

template <int N> static __global__ void pool_backward(pool_job job) {
    for (int64_t at = N * grid_thread(); at < image_count(job); at += N * grid_threads()) {
        pixel p = pixel_at(at, job.channels, job.rows.length, job.columns.length);
        positions rows = windows_over(job.rows, p.row);
        positions columns = windows_over(job.columns, p.column);
        pack<N> dx = {};
        for (int row = rows.first; row < rows.end; row++) {
            int64_t first = row_offset(p, row, job.channels, job.rows.pooled, job.columns.pooled);
#pragma unroll 1
            for (int column = columns.first; column < columns.end; column++) {
                add_to(dx, share_of<N>(job, first + column * job.channels, p,
                                       window_at(job.rows, row), window_at(job.columns, column)));
            }
        }
        put(job.to, at, dx);
    }
}

template <int N> static cudaError_t run(const pool_job &job, cudaStream_t queue) {
    auto over = [&](void (*kernel)(pool_job), int64_t count) {
        return launch(kernel, blocks_for(count / N), BLOCK_THREADS, queue, job);
    };
    if (!job.backward) {
        return over(pool<N>, pooled_count(job));
    }
    cudaError_t result = job.greatest ? over(find_winners<N>, pooled_count(job)) : cudaSuccess;
    return result != cudaSuccess ? result : over(pool_backward<N>, image_count(job));
}

/* Every width is worth having, since finding its pixel is most of a thread's work. */
cudaError_t launch_pool(const pool_job *job, cudaStream_t queue) {
    auto chosen = job->width == PACK ? run<PACK>
                  : job->width == 4  ? run<4>
                  : job->width == 2  ? run<2>
                                     : run<1>;
    return chosen(*job, queue);
}
