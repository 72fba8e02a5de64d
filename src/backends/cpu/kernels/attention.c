/* Attention, on a block of one head's queries and a block of its keys at a time.
 *
 * Operands enter and leave a thread's scratch only through `load`, `load_transposed` and `store`.
 * A strip of the queries then passes over as many of the keys as it sees. Blocks and strips have
 * fixed places, so neither the threads nor padding change the order of a sum. */
#include "ops/attention.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/gemm/division.h"

enum {
    BLOCK = 128, /* queries, or keys */
    STRIP = MAX_SCORE_ROWS,
    STRIDE = BLOCK + LINE_FLOATS /* of a row with a float per key: an odd number of cache lines */
};

typedef struct attention_plan {
    attention_sizes size;
    int64_t width; /* of a row of a head in the scratch */
    int64_t query_blocks, key_blocks;
    int64_t scratch_floats; /* per thread */

    /* Going backward with too few heads for the threads, each block of queries and each block of
     * keys is a task. That works the weights out twice, and gives the same bits. */
    bool split;
} attention_plan;

/* A thread at work on one head. */
typedef struct head_task {
    const cpu_call *call;
    const attention_plan *plan;
    const attention_attributes *attributes;
    int64_t sample, head;
    int64_t offset;      /* query i sees no key after i + offset */
    const int64_t *mask; /* the sample's, or NULL */
    range queries, keys; /* the current blocks */

    float *query, *dy, *y, *key, *value, *dkey, *dvalue; /* [BLOCK][width] */
    float *key_columns, *value_columns;                  /* [head size][STRIDE] */
    float *scores, *gradients, *factors;                 /* [STRIP][STRIDE] */
    float *key_places, *shifts, *sums;                   /* [BLOCK] */
    float *dquery;                                       /* [the task's queries][width] */
} head_task;

/* Returns the floats that the scratch needs, and points the task into it unless it is NULL. */
static int64_t lay_out(head_task *t, const attention_plan *plan, float *scratch, bool backward) {
    int64_t block = BLOCK * plan->width;
    int64_t columns = plan->size.head_size * STRIDE;
    int64_t strip = (int64_t)STRIP * STRIDE;
    int64_t own_queries = plan->split ? BLOCK : plan->size.queries;
    const struct {
        float **array;
        int64_t floats;
        bool needed;
    } parts[] = {
        {&t->query, block, true},         {&t->y, block, true},
        {&t->value, block, !backward},    {&t->key_columns, columns, true},
        {&t->scores, strip, true},        {&t->factors, strip, true},
        {&t->key_places, BLOCK, true},    {&t->shifts, BLOCK, true},
        {&t->sums, BLOCK, true},          {&t->dy, block, backward},
        {&t->key, block, backward},       {&t->dkey, block, backward},
        {&t->dvalue, block, backward},    {&t->value_columns, columns, backward},
        {&t->gradients, strip, backward}, {&t->dquery, own_queries * plan->width, backward}};
    int64_t used = 0;
    for (int i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i].needed) {
            *parts[i].array = scratch != NULL ? scratch + used : NULL;
            used += whole_lines(parts[i].floats);
        }
    }
    return used;
}

static trga_status prepare(cpu_planning *p) {
    attention_plan *plan = p->plan;
    attention_sizes size = plan->size = attention_sizes_of(p->node);
    plan->width = round_up(size.head_size, p->isa->lanes);
    plan->query_blocks = ceil_div(size.queries, BLOCK);
    plan->key_blocks = ceil_div(size.keys, BLOCK);

    /* In matrix products on the busiest thread: five for a pair of blocks, or seven if split. */
    int64_t heads = size.batch * size.heads;
    int64_t sharers = min_i64(p->threads, heads * (plan->query_blocks + plan->key_blocks));
    plan->split = 7 * heads < 5 * ceil_div(heads, p->threads) * sharers;
    plan->scratch_floats =
        lay_out(&(head_task){0}, plan, NULL, p->node->op == &op_attention_backward);
    p->workspace_floats = p->threads * plan->scratch_floats;
    return TRGA_OK;
}

static head_task begin_head(const cpu_call *call, int64_t head, int worker) {
    const attention_plan *plan = call->plan;
    head_task t = {.call = call,
                   .plan = plan,
                   .attributes = call->node->attributes,
                   .sample = head / plan->size.heads,
                   .head = head % plan->size.heads,
                   .offset = plan->size.keys};
    if (t.attributes->causal) {
        t.offset = *(const int64_t *)call->inputs[ATTENTION_OFFSET];
    }
    if (plan->size.has_mask) {
        t.mask = (const int64_t *)call->inputs[ATTENTION_MASK] + t.sample * plan->size.keys;
    }
    lay_out(&t, plan, (float *)call->workspace + worker * plan->scratch_floats,
            call->node->op == &op_attention_backward);
    return t;
}

/* ---- Between the operands and the scratch ---- */

static range block_at(int64_t index, int64_t length) {
    return (range){index * BLOCK, min_i64(BLOCK, length - index * BLOCK)};
}

static int64_t features(const head_task *t) {
    return t->plan->size.heads * t->plan->size.head_size;
}

/* Of the head's part of a row, in an operand that is shaped as `input` is. */
static int64_t offset_of(const head_task *t, int input, int64_t row) {
    int64_t length = input_shape(t->call->node, input)->dims[1];
    return (t->sample * length + row) * features(t) + t->head * t->plan->size.head_size;
}

static int64_t first_shift(const head_task *t) {
    return (t->sample * t->plan->size.heads + t->head) * t->plan->size.queries + t->queries.first;
}

static void load(const head_task *t, float *to, int input, range rows) {
    floats from = floats_at(input_floats(t->call, input), offset_of(t, input, rows.first));
    t->call->isa->products->pack(as_stored(from.dtype),
                                 &(matrix_copy){to, from.data, t->plan->width, features(t),
                                                rows.count, t->plan->size.head_size});
}

static void load_transposed(const head_task *t, float *to, int input, range rows) {
    floats from = floats_at(input_floats(t->call, input), offset_of(t, input, rows.first));
    t->call->isa->products->pack_transposed(
        as_stored(from.dtype),
        &(matrix_copy){to, from.data, STRIDE, features(t), t->plan->size.head_size, rows.count});
}

/* Each output that has rows is shaped as the input of the same number. */
static void store(const head_task *t, int output, const float *from, range rows) {
    floats to = floats_at(output_floats(t->call, output), offset_of(t, output, rows.first));
    for (int64_t i = 0; i < rows.count; i++) {
        t->call->isa->narrow(floats_at(to, i * features(t)), from + i * t->plan->width,
                             t->plan->size.head_size);
    }
}

static void clear(const head_task *t, float *rows, int64_t count) {
    memset(rows, 0, (size_t)(count * t->plan->width) * sizeof(float));
}

/* ---- What is seen ---- */

static bool is_masked(const head_task *t, int64_t key) {
    return t->mask != NULL && t->mask[key] == 0;
}

/* The keys of a block, up to the last that a query before `query_end` sees. There may be none. */
static range seen_keys(const head_task *t, range keys, int64_t query_end) {
    keys.count = max_i64(min_i64(keys.count, query_end + t->offset - keys.first), 0);
    while (keys.count > 0 && is_masked(t, keys.first + keys.count - 1)) {
        keys.count--;
    }
    return keys;
}

/* Loads the current keys' rows of the input that their weights multiply. A weight of 0 would not
 * hide an infinity or a NaN there, so masked rows are cleared. */
static void load_weighted(const head_task *t, float *to, int input) {
    load(t, to, input, t->keys);
    for (int i = 0; i < BLOCK; i++) {
        t->key_places[i] = i < t->keys.count ? (float)i : INFINITY;
    }
    for (int64_t i = 0; t->mask != NULL && i < t->keys.count; i++) {
        if (is_masked(t, t->keys.first + i)) {
            t->key_places[i] = INFINITY;
            clear(t, to + i * t->plan->width, 1);
        }
    }
}

/* The queries in a strip. They go one by one if a row of `weighted` that only some of them see is
 * not finite. */
static int64_t strip_rows(const head_task *t, const float *weighted) {
    int64_t shared = max_i64(t->queries.first + t->offset + 1 - t->keys.first, 0);
    if (shared >= t->keys.count) {
        return STRIP;
    }
    int64_t width = t->plan->width;
    float sum = t->call->isa->fold(FOLD_SUM, f32_floats(weighted + shared * width),
                                   (t->keys.count - shared) * width);
    return isfinite(sum) ? STRIP : 1;
}

/* ---- Strips ---- */

typedef struct strided {
    float *data;
    int64_t row_stride, column_stride;
} strided;

static strided by_features(const head_task *t, float *block, int64_t row) {
    return (strided){block + row * t->plan->width, t->plan->width, 1};
}

static strided by_keys(float *rows) {
    return (strided){rows, STRIDE, 1};
}

static strided transposed(strided m) {
    return (strided){m.data, m.column_stride, m.row_stride};
}

typedef struct product_size {
    int64_t rows, columns, depth;
} product_size;

/* c = a b, or c += a b. Only `a` may be transposed. */
static void multiply(const head_task *t, strided c, bool add, strided a, strided b,
                     product_size size) {
    int64_t a_rows[BLOCK + TILE_ROWS];
    int64_t c_rows[BLOCK + TILE_ROWS];
    for (int64_t i = 0; i < size.rows; i++) {
        a_rows[i] = i * a.row_stride;
        c_rows[i] = i * c.row_stride;
    }
    pad_to_tile(a_rows, size.rows);
    pad_to_tile(c_rows, size.rows);
    t->call->isa->products->multiply(&(gemm_block){
        .rows = size.rows,
        .columns = round_up(size.columns, t->call->isa->lanes),
        .a = a.data,
        .a_rows = a_rows,
        .a_step = a.column_stride,
        .b = b.data,
        .b_row_stride = b.row_stride,
        .b_panel_stride = t->call->isa->products->panel_columns,
        .c = f32_floats(c.data),
        .c_rows = c_rows,
        .runs = &(depth_run){.length = size.depth},
        .run_count = 1,
        .steps = {{.kind = FINISH_ADD, .operand = f32_floats(c.data), .rows = c_rows}},
        .step_count = add});
}

static void make_factors(const head_task *t, scores_job *job, int64_t first_query) {
    enum { WORDS = 4 }; /* per counter */
    const cpu_call *call = t->call;
    for (int64_t i = 0; i < job->rows; i++) {
        int64_t row = attention_dropout_row(t->head, first_query + i);
        range counters = {(row + t->keys.first) / WORDS, whole_lines(job->columns) / WORDS};
        call->isa->dropout_factors(t->factors + i * STRIDE, &t->attributes->dropout,
                                   *(const uint64_t *)call->inputs[ATTENTION_RANDOM],
                                   ((const int64_t *)call->inputs[ATTENTION_SAMPLES])[t->sample],
                                   counters);
    }
    job->factors = t->factors;
}

/* Works out the scores of a strip that starts at `row` of the block. False if it sees no key. */
static bool score_strip(scores_job *job, const head_task *t, int64_t row, int64_t rows) {
    int64_t first = t->queries.first + row;
    rows = min_i64(rows, t->queries.count - row);
    *job = (scores_job){.scores = t->scores,
                        .gradients = t->gradients,
                        .rows = rows,
                        .columns = seen_keys(t, t->keys, first + rows).count,
                        .stride = STRIDE,
                        .scale = t->attributes->scale,
                        .key_places = t->key_places,
                        .first_place = first + t->offset - t->keys.first,
                        .shifts = t->shifts + row,
                        .sums = t->sums + row,
                        .results = t->y + row * t->plan->width,
                        .result_stride = t->plan->width};
    if (job->columns == 0) {
        return false;
    }
    multiply(t, by_keys(t->scores), false, by_features(t, t->query, row), by_keys(t->key_columns),
             (product_size){rows, job->columns, t->plan->size.head_size});
    if (t->attributes->dropout.probability > 0) {
        make_factors(t, job, first);
    }
    return true;
}

/* ---- Forward ---- */

static void attend_to_keys(const head_task *t) {
    load_transposed(t, t->key_columns, ATTENTION_KEY, t->keys);
    load_weighted(t, t->value, ATTENTION_VALUE);
    for (int64_t row = 0, rows = strip_rows(t, t->value); row < t->queries.count; row += rows) {
        scores_job job;
        if (score_strip(&job, t, row, rows)) {
            t->call->isa->products->weigh_scores(&job);
            multiply(t, by_features(t, t->y, row), true, by_keys(t->scores),
                     by_features(t, t->value, 0),
                     (product_size){job.rows, t->plan->size.head_size, job.columns});
        }
    }
}

static void forward_block(head_task *t) {
    const attention_plan *plan = t->plan;
    load(t, t->query, ATTENTION_QUERY, t->queries);
    clear(t, t->y, t->queries.count);
    for (int64_t i = 0; i < t->queries.count; i++) {
        t->shifts[i] = -INFINITY;
        t->sums[i] = 0;
    }
    for (int64_t block = 0; block < plan->key_blocks; block++) {
        t->keys =
            seen_keys(t, block_at(block, plan->size.keys), t->queries.first + t->queries.count);
        if (t->keys.count > 0) {
            attend_to_keys(t);
        }
    }
    float *shifts = (float *)t->call->outputs[1] + first_shift(t);
    for (int64_t i = 0; i < t->queries.count; i++) {
        float sum = t->sums[i];
        float *y = t->y + i * plan->width;
        t->call->isa->affine(f32_floats(y), y, plan->size.head_size, sum != 0 ? 1 / sum : 0, 0);
        shifts[i] = sum != 0 ? t->shifts[i] + logf(sum) : 0;
    }
    store(t, 0, t->y, t->queries);
}

static void forward_tasks(const void *context, range tasks, int worker) {
    const cpu_call *call = context;
    const attention_plan *plan = call->plan;
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        head_task t = begin_head(call, i / plan->query_blocks, worker);
        t.queries = block_at(i % plan->query_blocks, plan->size.queries);
        forward_block(&t);
    }
}

/* ---- Backward ---- */

static void load_queries(const head_task *t) {
    load(t, t->query, ATTENTION_QUERY, t->queries);
    load(t, t->dy, ATTENTION_DY, t->queries);
    load(t, t->y, ATTENTION_Y, t->queries);
    memcpy(t->shifts, (const float *)t->call->inputs[ATTENTION_SHIFTS] + first_shift(t),
           (size_t)t->queries.count * sizeof(float));
    for (int64_t i = 0; i < t->queries.count; i++) {
        int64_t at = i * t->plan->width;
        t->call->isa->products->dot_rows(&(thin_job){t->sums + i, f32_floats(t->dy + at),
                                                     f32_floats(t->y + at), 0, 1,
                                                     t->plan->size.head_size});
    }
}

/* Adds to the current queries' rows of `dquery` unless that is NULL, and to the keys' gradients if
 * `for_keys`. */
static void backward_pair(const head_task *t, float *dquery, bool for_keys) {
    int64_t head_size = t->plan->size.head_size;
    for (int64_t row = 0, rows = strip_rows(t, t->key); row < t->queries.count; row += rows) {
        scores_job job;
        if (!score_strip(&job, t, row, rows)) {
            continue;
        }
        multiply(t, by_keys(t->gradients), false, by_features(t, t->dy, row),
                 by_keys(t->value_columns), (product_size){job.rows, job.columns, head_size});
        t->call->isa->products->weigh_scores_backward(&job);
        if (dquery != NULL) {
            multiply(t, by_features(t, dquery, row), true, by_keys(t->gradients),
                     by_features(t, t->key, 0), (product_size){job.rows, head_size, job.columns});
        }
        if (for_keys) {
            product_size size = {job.columns, head_size, job.rows};
            multiply(t, by_features(t, t->dvalue, 0), true, transposed(by_keys(t->scores)),
                     by_features(t, t->dy, row), size);
            multiply(t, by_features(t, t->dkey, 0), true, transposed(by_keys(t->gradients)),
                     by_features(t, t->query, row), size);
        }
    }
}

/* Passes some blocks of queries over a block of keys. */
static void backward_keys(head_task *t, range keys, range query_blocks, bool for_queries,
                          bool for_keys) {
    const attention_plan *plan = t->plan;
    int64_t end = query_blocks.first + query_blocks.count;
    t->keys = seen_keys(t, keys, min_i64(end * BLOCK, plan->size.queries));
    if (t->keys.count == 0) {
        return;
    }
    load_transposed(t, t->key_columns, ATTENTION_KEY, t->keys);
    load_transposed(t, t->value_columns, ATTENTION_VALUE, t->keys);
    load_weighted(t, t->key, ATTENTION_KEY);
    for (int64_t block = query_blocks.first; block < end; block++) {
        t->queries = block_at(block, plan->size.queries);
        if (seen_keys(t, t->keys, t->queries.first + t->queries.count).count > 0) {
            int64_t at = (block - query_blocks.first) * BLOCK * plan->width;
            load_queries(t);
            backward_pair(t, for_queries ? t->dquery + at : NULL, for_keys);
        }
    }
}

/* A task stores the gradients of its queries if it takes all the keys, and conversely. */
static void backward_blocks(head_task *t, range query_blocks, range key_blocks, bool for_queries,
                            bool for_keys) {
    const attention_sizes *size = &t->plan->size;
    int64_t first = query_blocks.first * BLOCK;
    range queries = {first, min_i64(query_blocks.count * BLOCK, size->queries - first)};
    if (for_queries) {
        clear(t, t->dquery, queries.count);
    }
    for (int64_t block = key_blocks.first; block < key_blocks.first + key_blocks.count; block++) {
        range keys = block_at(block, size->keys);
        if (for_keys) {
            clear(t, t->dkey, keys.count);
            clear(t, t->dvalue, keys.count);
        }
        backward_keys(t, keys, query_blocks, for_queries, for_keys);
        if (for_keys) {
            store(t, ATTENTION_KEY, t->dkey, keys);
            store(t, ATTENTION_VALUE, t->dvalue, keys);
        }
    }
    if (for_queries) {
        store(t, ATTENTION_QUERY, t->dquery, queries);
    }
}

static int64_t backward_tasks_per_head(const attention_plan *plan) {
    return plan->split ? plan->query_blocks + plan->key_blocks : 1;
}

static void backward_tasks(const void *context, range tasks, int worker) {
    const cpu_call *call = context;
    const attention_plan *plan = call->plan;
    range all_queries = {0, plan->query_blocks};
    range all_keys = {0, plan->key_blocks};
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        head_task t = begin_head(call, i / backward_tasks_per_head(plan), worker);
        int64_t part = i % backward_tasks_per_head(plan);
        if (!plan->split) {
            backward_blocks(&t, all_queries, all_keys, true, true);
        } else if (part < plan->key_blocks) {
            backward_blocks(&t, all_queries, (range){part, 1}, false, true);
        } else {
            backward_blocks(&t, (range){part - plan->key_blocks, 1}, all_keys, true, false);
        }
    }
}

static void launch(const cpu_call *call) {
    const attention_plan *plan = call->plan;
    const attention_sizes *size = &plan->size;
    bool backward = call->node->op == &op_attention_backward;
    int64_t per_head = backward ? backward_tasks_per_head(plan) : plan->query_blocks;
    int64_t cost =
        size->keys * size->head_size * ceil_div(min_i64(size->queries, BLOCK), TILE_ROWS);
    workers_run(call->workers, size->batch * size->heads * per_head, grain_of(2 * cost),
                backward ? backward_tasks : forward_tasks, call);
}

const cpu_kernel cpu_attention = {sizeof(attention_plan), prepare, launch, NULL};
