/* Attention in tiles, after FlashAttention-2 (Dao, 2023), so that no score reaches memory.
 *
 * A block owns a tile of one head's queries or keys and walks over the tiles of the others. Nothing
 * is summed across blocks: the backward pass runs once by queries and once by keys. A head of more
 * than DEPTH features is cut into parts, of which a block writes part blockIdx.y. */
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/attention_tiles.cuh"

constexpr float LOG2_E = 1.44269504088896340736F;

/* What a block knows of its place. */
struct station {
    int64_t sample;
    int head;
    int first;  /* of its own tokens */
    int offset; /* query i sees keys up to i + offset */
    int keys;   /* those that any query sees */
    int parts;
};

__host__ __device__ inline int parts_of(const attention_job &job) {
    return (job.head_size + DEPTH - 1) / DEPTH;
}

/* Under a causal mask the last queries and the first keys take longest, so they start first. */
template <int TOKENS, bool BY_KEY> __device__ inline station station_of(const attention_job &job) {
    unsigned tiles = unsigned((BY_KEY ? job.keys : job.queries) + TOKENS - 1) / TOKENS;
    unsigned own = BY_KEY ? blockIdx.x % tiles : tiles - 1 - blockIdx.x % tiles;
    int offset = job.offset != nullptr ? int(*job.offset) : job.keys;
    return {blockIdx.x / tiles / job.heads,
            int(blockIdx.x / tiles % job.heads),
            int(own) * TOKENS,
            offset,
            int(min_i64(job.keys, int64_t(job.queries) + offset)),
            parts_of(job)};
}

__device__ inline int depth_of(const attention_job &job, int part) {
    int rest = job.head_size - part * DEPTH;
    return rest < DEPTH ? rest : DEPTH;
}

/* Of a tensor with a row for each key, or else for each query. */
template <bool KEYS>
__device__ inline region tokens(const attention_job &job, const station &s, cuda_operand tensor,
                                int first, int part) {
    int64_t token = s.sample * (KEYS ? job.keys : job.queries) + first;
    return {tensor,
            (token * job.heads + s.head) * job.head_size + part * DEPTH,
            int64_t(job.heads) * job.head_size,
            (KEYS ? s.keys : job.queries) - first,
            depth_of(job, part),
            job.head_size % PACK == 0,
            KEYS && job.mask != nullptr ? job.mask + token : nullptr};
}

__device__ inline int64_t row_of(const attention_job &job, const station &s, int query) {
    return (s.sample * job.heads + s.head) * job.queries + query;
}

/* ---- Masks ---- */

/* Of one query and 32 keys, a bit for each. They pass through shared memory because a draw of
 * Philox serves four keys, which neither direction's strips keep in one lane. */
struct alignas(16) note {
    unsigned seen, kept;
    float shift, mean; /* in the backward pass; the shift is to base 2 */
};

template <int TOKENS> using tile_notes = note[TOKENS / WARP][TOKENS];

__device__ inline unsigned draw_kept(const attention_job &job, const station &s, int query,
                                     int key) {
    int64_t element = attention_dropout_row(s.head, query) + key;
    int64_t sample = job.samples[s.sample];
    uint64_t random = *job.random;
    uint32_t threshold = dropout_threshold(&job.dropout);
    unsigned kept = 0;
#pragma unroll 4
    for (int first = 0; first < WARP; first += 4) {
        philox_block bits = philox(random, dropout_counter(&job.dropout, sample, element + first));
#pragma unroll
        for (int i = 0; i < 4; i++) {
            kept |= unsigned(bits.words[i] >= threshold) << (first + i);
        }
    }
    return kept;
}

template <int TOKENS>
__device__ inline void write_notes(tile_notes<TOKENS> &notes, const attention_job &job,
                                   const station &s, int first_query, int first_key) {
    int word = threadIdx.x / TOKENS;
    if (word >= TOKENS / WARP) {
        return;
    }
    int query = first_query + int(threadIdx.x % TOKENS);
    int key = first_key + word * WARP;
    int lanes_key = key + int(threadIdx.x % WARP);
    bool exists = lanes_key < s.keys &&
                  (job.mask == nullptr || job.mask[s.sample * job.keys + lanes_key] != 0);
    int64_t past = query < job.queries ? int64_t(query) + s.offset + 1 - key : 0;
    note n = {__ballot_sync(WHOLE_WARP, exists), WHOLE_WARP, 0, 0};
    n.seen &= past >= WARP ? WHOLE_WARP : past > 0 ? (1U << past) - 1 : 0;
    if (n.seen != 0 && job.means != nullptr) {
        n.shift = job.shifts[row_of(job, s, query)] * LOG2_E;
        n.mean = job.means[row_of(job, s, query)];
    }
    if (n.seen != 0 && job.dropout.probability > 0) {
        n.kept = draw_kept(job, s, query, key);
    }
    notes[word][threadIdx.x % TOKENS] = n;
}

/* The note of `strip[n][i]`, with its bits moved to bit 0. */
template <int TOKENS, bool BY_KEY>
__device__ inline note read_note(const tile_notes<TOKENS> &notes, int n, int i) {
    note found =
        BY_KEY ? notes[strip_row(0) / WARP][strip_column(n, i)] : notes[8 * n / WARP][strip_row(i)];
    int lanes_bit = BY_KEY ? strip_row(0) % WARP : strip_column(0, 0);
    int further = BY_KEY ? i / 2 * 8 : 8 * n % WARP + i % 2;
    found.seen = found.seen >> lanes_bit >> further & 1;
    found.kept = found.kept >> lanes_bit >> further & 1;
    return found;
}

/* ---- Results ---- */

template <class Tile>
__device__ inline void write_strip(const region &to, const strip<DEPTH> &sums, float top,
                                   float bottom) {
#pragma unroll
    for (int n = 0; n < DEPTH / 8; n++) {
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            float factor = i == 0 ? top : bottom;
            if (strip_row(i) < to.rows && strip_column(n, i) < to.depth) {
                Tile::store_two(to, strip_row(i), strip_column(n, i), sums[n][i] * factor,
                                sums[n][i + 1] * factor);
            }
        }
    }
}

/* Over the four lanes that share a row. */
template <class Combine> __device__ inline float across_row(float x, Combine combine) {
    x = combine(x, __shfl_xor_sync(WHOLE_WARP, x, 1));
    return combine(x, __shfl_xor_sync(WHOLE_WARP, x, 2));
}

/* ---- Forward ---- */

/* The softmax of a lane's two rows so far, to base 2. A total is the lane's share of its row's. */
struct running {
    float greatest[2], total[2];
};

/* Turns scores into weights, and brings what has been summed to their scale. */
template <int TOKENS>
__device__ inline void weigh(strip<TOKENS> &scores, running &r, strip<DEPTH> &sums,
                             const tile_notes<TOKENS> &notes, float scale) {
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float greatest = r.greatest[row];
#pragma unroll
        for (int j = 0; j < TOKENS / 4; j++) {
            float &score = scores[j / 2][2 * row + j % 2];
            score = read_note<TOKENS, false>(notes, j / 2, 2 * row + j % 2).seen ? score * scale
                                                                                 : -INFINITY;
            greatest = fmaxf(greatest, score);
        }
        greatest = across_row(greatest, max_of());
        float shift = greatest == -INFINITY ? 0 : greatest;
        float shrink = exp2f(r.greatest[row] - shift);
        r.greatest[row] = greatest;
        r.total[row] *= shrink;
#pragma unroll
        for (int j = 0; j < TOKENS / 4; j++) {
            float &score = scores[j / 2][2 * row + j % 2];
            float weight = exp2f(score - shift);
            r.total[row] += weight;
            score = read_note<TOKENS, false>(notes, j / 2, 2 * row + j % 2).kept ? weight : 0;
        }
#pragma unroll
        for (int j = 0; j < DEPTH / 4; j++) {
            sums[j / 2][2 * row + j % 2] *= shrink;
        }
    }
}

/* The block's own part comes last, so that its tiles are the ones left in shared memory. */
__device__ inline int part_at(const station &s, int turn) {
    int part = int(blockIdx.y) + 1 + turn;
    return part < s.parts ? part : part - s.parts;
}

__device__ inline int end_of_keys(const station &s, int tile_tokens) {
    return int(min_i64(s.keys, int64_t(s.first) + tile_tokens + s.offset));
}

__device__ inline bool warp_is_busy(const station &s, int count) {
    return s.first + int(threadIdx.x / WARP) * WARP_TOKENS < count;
}

template <trga_dtype TYPE>
static __global__ void __launch_bounds__(tile<TYPE>::THREADS, 4) attend(attention_job job) {
    constexpr int TOKENS = tile<TYPE>::TOKENS;
    __shared__ tile<TYPE> query, key, value;
    __shared__ tile_notes<TOKENS> notes;
    station s = station_of<TOKENS, false>(job);
    bool busy = warp_is_busy(s, job.queries);
    running r = {{-INFINITY, -INFINITY}, {0, 0}};
    strip<DEPTH> sums = {};
    for (int first = 0; first < end_of_keys(s, TOKENS); first += TOKENS) {
        strip<TOKENS> scores = {};
        for (int turn = 0; turn < s.parts; turn++) {
            int part = part_at(s, turn);
            __syncthreads();
            if (first == 0 || s.parts > 1) {
                query.fill(tokens<false>(job, s, job.query, s.first, part));
            }
            key.fill(tokens<true>(job, s, job.key, first, part));
            if (turn == 0) {
                value.fill(tokens<true>(job, s, job.value, first, int(blockIdx.y)));
                write_notes<TOKENS>(notes, job, s, s.first, first);
            }
            __syncthreads();
            if (busy) {
                query.add_dots(scores, key, depth_of(job, part));
            }
        }
        if (busy) {
            weigh<TOKENS>(scores, r, sums, notes, job.scale * LOG2_E);
            value.add_weighted(sums, scores);
        }
    }
    float factors[2];
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float total = across_row(r.total[row], sum_of());
        int own = s.first + strip_row(2 * row);
        factors[row] = total != 0 ? dropout_scale(&job.dropout) / total : 0;
        if (own < job.queries && threadIdx.x % 4 == 0 && blockIdx.y == 0) {
            job.shifts[row_of(job, s, own)] =
                total != 0 ? (r.greatest[row] + log2f(total)) / LOG2_E : 0;
        }
    }
    write_strip<tile<TYPE>>(tokens<false>(job, s, job.y, s.first, int(blockIdx.y)), sums,
                            factors[0], factors[1]);
}

/* ---- Backward ---- */

/* Four lanes take a head of a query. */
template <int N> static __global__ void find_means(attention_job job) {
    int64_t row = grid_thread() / 4;
    bool exists = row < job.batch * job.queries * job.heads;
    float sum = 0;
    for (int at = threadIdx.x % 4 * N; exists && at < job.head_size; at += 4 * N) {
        pack<N> y = load_pack<N>(job.y, row * job.head_size + at);
        pack<N> dy = load_pack<N>(job.dy, row * job.head_size + at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            sum += y.of[i] * dy.of[i];
        }
    }
    sum = across_row(sum, sum_of());
    if (exists && threadIdx.x % 4 == 0) {
        int64_t token = row / job.heads;
        int64_t head = token / job.queries * job.heads + row % job.heads;
        job.means[head * job.queries + token % job.queries] = sum;
    }
}

/* From scores and the gradients of the weights after dropout, to the weights that were kept and the
 * gradients of the scores. Both still lack a constant factor. */
template <int TOKENS, bool BY_KEY>
__device__ inline void differentiate(strip<TOKENS> &scores, strip<TOKENS> &gradients,
                                     const tile_notes<TOKENS> &notes, float scale, float boost) {
#pragma unroll
    for (int j = 0; j < TOKENS / 2; j++) {
        note n = read_note<TOKENS, BY_KEY>(notes, j / 4, j % 4);
        float &score = scores[j / 4][j % 4];
        float &gradient = gradients[j / 4][j % 4];
        float weight = n.seen ? exp2f(score * scale - n.shift) : 0;
        gradient = weight * ((n.kept ? gradient * boost : 0) - n.mean);
        score = n.kept ? weight : 0;
    }
}

/* A token has two tiles: its query and dy, or its key and value. */
template <bool KEYS, class Tile>
__device__ inline void fill_both(Tile (&tiles)[2], const attention_job &job, const station &s,
                                 int first, int part) {
    tiles[0].fill(tokens<KEYS>(job, s, KEYS ? job.key : job.query, first, part));
    tiles[1].fill(tokens<KEYS>(job, s, KEYS ? job.value : job.dy, first, part));
}

template <trga_dtype TYPE, bool BY_KEY>
static __global__ void __launch_bounds__(tile<TYPE>::THREADS, BY_KEY ? 2 : 3)
    attend_backward(attention_job job) {
    constexpr int TOKENS = tile<TYPE>::TOKENS;
    __shared__ tile<TYPE> own[2], other[2];
    __shared__ tile_notes<TOKENS> notes;
    station s = station_of<TOKENS, BY_KEY>(job);
    bool busy = warp_is_busy(s, BY_KEY ? s.keys : job.queries);
    int begin = BY_KEY && s.first > s.offset ? s.first - s.offset : 0;
    int end = BY_KEY ? job.queries : end_of_keys(s, TOKENS);
    float boost = dropout_scale(&job.dropout);
    strip<DEPTH> dtoken = {};
    strip<DEPTH> dvalue = {};
    for (int first = begin; first < end; first += TOKENS) {
        strip<TOKENS> scores = {};
        strip<TOKENS> gradients = {};
        for (int turn = 0; turn < s.parts; turn++) {
            int part = part_at(s, turn);
            __syncthreads();
            if (first == begin || s.parts > 1) {
                fill_both<BY_KEY>(own, job, s, s.first, part);
            }
            fill_both<!BY_KEY>(other, job, s, first, part);
            if (turn == 0) {
                int firsts[2] = {s.first, first};
                write_notes<TOKENS>(notes, job, s, firsts[BY_KEY], firsts[!BY_KEY]);
            }
            __syncthreads();
            if (busy) {
                own[0].add_dots(scores, other[0], depth_of(job, part));
                own[1].add_dots(gradients, other[1], depth_of(job, part));
            }
        }
        if (busy) {
            differentiate<TOKENS, BY_KEY>(scores, gradients, notes, job.scale * LOG2_E, boost);
            other[0].add_weighted(dtoken, gradients);
            if constexpr (BY_KEY) {
                other[1].add_weighted(dvalue, scores);
            }
        }
    }
    s.keys = job.keys; /* those that no query sees get zeros */
    write_strip<tile<TYPE>>(
        tokens<BY_KEY>(job, s, BY_KEY ? job.dkey : job.dquery, s.first, int(blockIdx.y)), dtoken,
        job.scale, job.scale);
    if constexpr (BY_KEY) {
        write_strip<tile<TYPE>>(tokens<true>(job, s, job.dvalue, s.first, int(blockIdx.y)), dvalue,
                                boost, boost);
    }
}

/* ---- Launches ---- */

template <trga_dtype TYPE>
static cudaError_t over_tiles(void (*kernel)(attention_job), const attention_job &job, int count,
                              cudaStream_t queue) {
    int64_t blocks = job.batch * job.heads * ceil_div(count, tile<TYPE>::TOKENS);
    return blocks == 0 ? cudaSuccess
                       : launch(kernel, dim3(unsigned(blocks), unsigned(parts_of(job))),
                                tile<TYPE>::THREADS, queue, job);
}

template <trga_dtype TYPE> static cudaError_t run(const attention_job &job, cudaStream_t queue) {
    if (job.means == nullptr) {
        return over_tiles<TYPE>(attend<TYPE>, job, job.queries, queue);
    }
    int64_t lanes = max_i64(4 * job.batch * job.queries * job.heads, 1);
    cudaError_t result =
        launch(job.head_size % PACK == 0 ? find_means<PACK> : find_means<1>,
               unsigned(ceil_div(lanes, BLOCK_THREADS)), BLOCK_THREADS, queue, job);
    if (result == cudaSuccess) {
        result = over_tiles<TYPE>(attend_backward<TYPE, false>, job, job.queries, queue);
    }
    return result == cudaSuccess
               ? over_tiles<TYPE>(attend_backward<TYPE, true>, job, job.keys, queue)
               : result;
}

cudaError_t launch_attention(const attention_job *job, cudaStream_t queue) {
    return job->arithmetic == TRGA_F16    ? run<TRGA_F16>(*job, queue)
           : job->arithmetic == TRGA_BF16 ? run<TRGA_BF16>(*job, queue)
                                          : run<TRGA_F32>(*job, queue);
}
