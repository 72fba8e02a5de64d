/* Reductions, as a tree: each stage folds short pieces of one axis, until none is left. So rounding
 * grows slowly, threads have pieces to share, and their number does not change the result. */
#include "ops/reduce.h"

#include "backends/cpu/pieces.h"
#include "backends/cpu/staging.h"
#include "backends/walk.h"

enum {
    PIECE_ROWS = 256,      /* of an axis that has others inside it */
    PIECE_ELEMENTS = 4096, /* of the innermost axis, whose sum is spread over many lanes */
    STRIP_COLUMNS = 1024
};

/* Folds [outer, length, inner] into [outer, pieces, inner]. */
typedef struct stage {
    int64_t outer, length, inner;
    int64_t piece_length, pieces;
    int64_t workspace_offset; /* of its result, unless it is the last */
} stage;

typedef struct reduce_plan {
    stage *stages;
    int stage_count;
} reduce_plan;

static trga_status add_stages(cpu_planning *p, int64_t outer, int64_t length, int64_t inner) {
    reduce_plan *plan = p->plan;
    do {
        if (plan->stage_count > 0) {
            p->workspace_floats += whole_lines(outer * length * inner);
        }
        stage *s = ARENA_APPEND(p->plans, plan->stages, plan->stage_count);
        if (s == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        int64_t piece = inner > 1 ? PIECE_ROWS : PIECE_ELEMENTS;
        int64_t pieces = max_i64(ceil_div(length, piece), 1);
        *s = (stage){outer, length, inner, piece, pieces, p->workspace_floats};
        length = pieces;
    } while (length > 1);
    return TRGA_OK;
}

/* The output has the layout of the input, and so its axes are in the same order. */
static trga_status prepare(cpu_planning *p) {
    const tensor_type *input = input_type(p->node, 0);
    int64_t outer = shape_elements(&input->shape);
    int64_t results = shape_elements(output_shape(p->node, 0));
    if (outer <= results) {
        return add_stages(p, 1, outer / results, results);
    }
    strides of_input = type_strides(input);
    strides of_output = type_broadcast_strides(output_type(p->node, 0), &input->shape);
    walk order = walk_create(&input->shape, &of_input, &of_output);
    int64_t inner = 1;
    for (const walk_axis *axis = order.axes; axis < order.axes + order.rank; axis++) {
        outer /= axis->length;
        if (axis->from == 0) {
            TRY(add_stages(p, outer, axis->length, inner));
        } else {
            inner *= axis->length;
        }
    }
    return TRGA_OK;
}

typedef struct stage_job {
    const cpu_call *call;
    const stage *stage;
    floats to, from;
} stage_job;

static void fold_pieces(const void *context, range items, int worker) {
    (void)worker;
    const stage_job *job = context;
    const stage *s = job->stage;
    const isa *routines = job->call->isa;
    fold_kind kind = job->call->node->op == &op_sum ? FOLD_SUM : FOLD_MAX;
    int64_t strips = ceil_div(s->inner, STRIP_COLUMNS);
    for (int64_t i = items.first; i < items.first + items.count; i++) {
        int64_t piece = i / strips;
        int64_t column = i % strips * STRIP_COLUMNS;
        int64_t first = piece % s->pieces * s->piece_length;
        int64_t length = min_i64(s->piece_length, s->length - first);
        int64_t offset = (piece / s->pieces * s->length + first) * s->inner + column;
        floats from = length > 0 ? floats_at(job->from, offset) : job->to; /* any address will do */
        if (s->inner == 1) {
            set_float(job->to, piece, routines->fold(kind, from, length));
        } else {
            routines->fold_rows(kind, floats_at(job->to, piece * s->inner + column), from, length,
                                s->inner, min_i64(STRIP_COLUMNS, s->inner - column));
        }
    }
}

static void launch(const cpu_call *call) {
    const reduce_plan *plan = call->plan;
    stage_job job = {.call = call, .from = input_floats(call, 0)};
    for (int i = 0; i < plan->stage_count; i++, job.from = job.to) {
        const stage *s = job.stage = &plan->stages[i];
        bool last = i + 1 == plan->stage_count;
        job.to = last ? output_floats(call, 0)
                      : f32_floats((float *)call->workspace + s->workspace_offset);
        int64_t area = min_i64(s->length, s->piece_length) * min_i64(s->inner, STRIP_COLUMNS);
        workers_run(call->workers, s->outer * s->pieces * ceil_div(s->inner, STRIP_COLUMNS),
                    grain_of(area), fold_pieces, &job);
    }
}

const cpu_kernel cpu_reduce = {sizeof(reduce_plan), prepare, launch, NULL};

/* A piece of a row is searched only if its maximum could be a new one. */
static void argmax_rows(const void *context, range rows, int worker) {
    enum { PIECE = 256 };
    (void)worker;
    const cpu_call *call = context;
    const trga_shape *shape = input_shape(call->node, 0);
    int64_t length = shape->dims[shape->rank - 1];
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        floats x = floats_at(input_floats(call, 0), row * length);
        int64_t best = 0;
        float greatest = length > 0 ? float_at(x, 0) : 0;
        for (int64_t first = 0; first < length; first += PIECE) {
            int64_t count = min_i64(PIECE, length - first);
            if (call->isa->fold(FOLD_MAX, floats_at(x, first), count) <= greatest) {
                continue;
            }
            float buffer[PIECE];
            const float *piece = staged_input(call->isa, floats_at(x, first), count, buffer);
            for (int64_t i = 0; i < count; i++) {
                best = piece[i] > greatest ? first + i : best;
                greatest = piece[i] > greatest ? piece[i] : greatest;
            }
        }
        ((int64_t *)call->outputs[0])[row] = best;
    }
}

static void launch_argmax(const cpu_call *call) {
    int64_t rows = shape_elements(output_shape(call->node, 0));
    workers_run(call->workers, rows, grain_of(shape_elements(input_shape(call->node, 0)) / rows),
                argmax_rows, call);
}

const cpu_kernel cpu_argmax = {.launch = launch_argmax};

/* The sum of squares has a partial sum in the workspace for each piece of each input. */

static int64_t input_elements(const node *n, int input) {
    return shape_elements(input_shape(n, input));
}

static trga_status prepare_squares(cpu_planning *p) {
    array_pieces *pieces = p->plan;
    TRY(array_pieces_plan(pieces, p, p->node->input_count, input_elements));
    p->workspace_floats = pieces->count * (int64_t)(sizeof(double) / sizeof(float));
    return TRGA_OK;
}

static void sum_squares(const void *context, range pieces, int worker) {
    (void)worker;
    const cpu_call *call = context;
    double *sums = call->workspace;
    for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
        array_piece piece = array_piece_at(call->plan, i);
        sums[i] = call->isa->sum_of_squares(
            (const float *)call->inputs[piece.array] + piece.elements.first, piece.elements.count);
    }
}

static void launch_squares(const cpu_call *call) {
    const array_pieces *pieces = call->plan;
    workers_run(call->workers, pieces->count, 2, sum_squares, call);
    double total = 0;
    for (int64_t i = 0; i < pieces->count; i++) {
        total += ((const double *)call->workspace)[i];
    }
    *(double *)call->outputs[0] = total;
}

const cpu_kernel cpu_sum_of_squares = {sizeof(array_pieces), prepare_squares, launch_squares, NULL};
