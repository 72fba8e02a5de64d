/* Batch normalization, on images as matrices of pixels by channels. */
#include "ops/batch_norm.h"

#include "backends/cpu/chain.h"

typedef struct matrix {
    int64_t rows, channels;
} matrix;

static matrix matrix_of(const node *n) {
    const trga_shape *image = input_shape(n, 0);
    return (matrix){shape_elements(image) / image->dims[1], image->dims[1]};
}

/* ---- Sums: short pieces in F32, then those in F64, so the threads have no effect on them ---- */

enum { PIECE_ROWS = 64 };

static trga_status prepare_sums(cpu_planning *p) {
    matrix m = matrix_of(p->node);
    p->workspace_floats = ceil_div(m.rows, PIECE_ROWS) * 2 * m.channels;
    return TRGA_OK;
}

static bool is_moments(const cpu_call *call) {
    return call->node->op == &op_channel_moments;
}

/* Moments are taken about a piece's first pixel, which keeps a large mean out of the F32 sums. */
static void sum_pieces(const void *context, range pieces, int worker) {
    (void)worker;
    const cpu_call *call = context;
    matrix m = matrix_of(call->node);
    for (int64_t piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
        int64_t first = piece * PIECE_ROWS * m.channels;
        channel_sums_job job = {.sums = (float *)call->workspace + piece * 2 * m.channels,
                                .rows = min_i64(PIECE_ROWS, m.rows - piece * PIECE_ROWS),
                                .channels = m.channels};
        if (is_moments(call)) {
            job.x = floats_at(input_floats(call, 0), first);
        } else {
            job.factors = floats_at(input_floats(call, 0), first);
            job.x = floats_at(input_floats(call, 1), first);
            job.centre = (const float *)call->inputs[2] + STATISTIC_MEAN * m.channels;
        }
        call->isa->channel_sums(&job);
    }
}

static void total_line(const cpu_call *call, matrix m, range line) {
    double sums[LINE_FLOATS] = {0};
    double products[LINE_FLOATS] = {0};
    for (int64_t row = 0; row < m.rows; row += PIECE_ROWS) {
        const float *own =
            (const float *)call->workspace + row / PIECE_ROWS * 2 * m.channels + line.first;
        for (int64_t i = 0; i < line.count; i++) {
            sums[i] += own[i];
            products[i] += own[m.channels + i];
        }
        if (!is_moments(call)) {
            continue;
        }
        float buffer[LINE_FLOATS];
        const float *centre =
            staged_input(call->isa, floats_at(input_floats(call, 0), row * m.channels + line.first),
                         line.count, buffer);
        double rows = (double)min_i64(PIECE_ROWS, m.rows - row);
        for (int64_t i = 0; i < line.count; i++) {
            sums[i] += rows * centre[i];
            products[i] += centre[i] * (2.0 * own[i] + rows * centre[i]);
        }
    }
    for (int64_t i = 0, c = line.first; i < line.count; i++, c++) {
        if (is_moments(call)) {
            double *moments = call->outputs[0];
            moments[MOMENT_COUNT * m.channels + c] = (double)m.rows;
            moments[MOMENT_SUM * m.channels + c] = sums[i];
            moments[MOMENT_SQUARES * m.channels + c] = products[i];
        } else {
            float *result = call->outputs[0];
            float scale = ((const float *)call->inputs[2])[STATISTIC_SCALE * m.channels + c];
            result[SUM_OF_DY * m.channels + c] = (float)sums[i];
            result[SUM_OF_DY_NORMALIZED * m.channels + c] = (float)(products[i] * scale);
        }
    }
}

static void total_lines(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    matrix m = matrix_of(call->node);
    for (int64_t line = lines.first; line < lines.first + lines.count; line++) {
        total_line(call, m, line_elements((range){line, 1}, m.channels));
    }
}

static void launch_sums(const cpu_call *call) {
    matrix m = matrix_of(call->node);
    int64_t pieces = ceil_div(m.rows, PIECE_ROWS);
    workers_run_backward(call->workers, pieces, grain_of(PIECE_ROWS * m.channels), sum_pieces,
                         call);
    workers_run(call->workers, ceil_div(m.channels, LINE_FLOATS),
                grain_of(4 * pieces * LINE_FLOATS), total_lines, call);
}

const cpu_kernel cpu_channel_sums = {.prepare = prepare_sums, .launch = launch_sums};

/* ---- Normalizing, and its gradient: one affine map per channel ---- */

enum { BLOCK_ELEMENTS = 2048 }; /* stay in the first-level cache for the fused steps */

typedef struct map_plan {
    chain chain;
    int64_t block_rows;
    scratch results; /* a block of a half output, on its way to the steps */
} map_plan;

static trga_status prepare_map(cpu_planning *p) {
    map_plan *plan = p->plan;
    int64_t channels = matrix_of(p->node).channels;
    chain_plan(&plan->chain, p);
    plan->block_rows = ceil_div(BLOCK_ELEMENTS, channels);
    p->workspace_floats = 3 * channels;
    plan->results = scratch_for(p, output_type(p->node, 0), plan->block_rows * channels);
    return TRGA_OK;
}

typedef struct map_job {
    const cpu_call *call;
    channel_map_job whole;
} map_job;

static void map_rows(const void *context, range rows, int worker) {
    const map_job *job = context;
    const map_plan *plan = job->call->plan;
    int64_t channels = job->whole.channels;
    for (int64_t row = rows.first; row < rows.first + rows.count; row += plan->block_rows) {
        channel_map_job block = job->whole;
        block.rows = min_i64(plan->block_rows, rows.first + rows.count - row);
        range elements = {row * channels, block.rows * channels};
        block.to = floats_at(block.to, elements.first);
        block.x = floats_at(block.x, elements.first);
        if (block.other.data != NULL) {
            block.other = floats_at(block.other, elements.first);
        }
        if (plan->chain.link_count == 0) {
            job->call->isa->channel_map(&block);
            continue;
        }
        block.to =
            f32_floats(staged_output(block.to, scratch_of(job->call, plan->results, worker)));
        job->call->isa->channel_map(&block);
        chain_finish(&plan->chain, job->call, elements, block.to.data);
    }
}

static void launch_map(const cpu_call *call) {
    matrix m = matrix_of(call->node);
    bool backward = call->node->op == &op_normalize_backward;
    void *const *inputs = call->inputs + backward; /* from x on, both have the same first three */
    const float *statistics = inputs[1];
    const float *weight = inputs[2];
    float *gain = call->workspace;
    for (int64_t c = 0; c < m.channels; c++) {
        gain[c] = statistics[STATISTIC_SCALE * m.channels + c] * weight[c];
    }
    map_job job = {call,
                   {.to = output_floats(call, 0),
                    .x = input_floats(call, backward),
                    .centre = statistics + STATISTIC_MEAN * m.channels,
                    .scale = gain,
                    .shift = inputs[3],
                    .channels = m.channels}};
    if (backward) {
        const float *sums = inputs[3];
        float *scale = gain + m.channels;
        float *shift = scale + m.channels;
        for (int64_t c = 0; c < m.channels; c++) {
            float pull = -gain[c] * statistics[STATISTIC_SHARE * m.channels + c];
            scale[c] = pull * sums[SUM_OF_DY_NORMALIZED * m.channels + c] *
                       statistics[STATISTIC_SCALE * m.channels + c];
            shift[c] = pull * sums[SUM_OF_DY * m.channels + c];
        }
        job.whole.scale = scale;
        job.whole.shift = shift;
        job.whole.other = input_floats(call, 0);
        job.whole.other_scale = gain;
    }
    workers_run(call->workers, m.rows, grain_of(m.channels), map_rows, &job);
}

const cpu_kernel cpu_normalize = {sizeof(map_plan), prepare_map, launch_map, chain_can_follow};

/* It may work in place, so a fused step could not read its input. */
const cpu_kernel cpu_normalize_backward = {sizeof(map_plan), prepare_map, launch_map, NULL};
