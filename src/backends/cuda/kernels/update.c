/* The gradient norm, the step's decision and the optimizers: four launches, whatever the model. */
#include "backends/cuda/kernels/update.h"

#include "backends/cuda/kernel_list.h"
#include "backends/cuda/staging.h"
#include "ops/optimizer.h"

/* ---- The table. Its tensors have homes, so their distances are known before their addresses ----
 */

static bool only_reads(const node *n) {
    return op_is(n->op, "sum_of_squares");
}

static int role_count(const node *n) {
    return only_reads(n) ? 1 : ROLE_MEAN + moment_count(recipe_of(n));
}

/* Numbered as by node_operand. */
static int operand_in_role(const node *n, int row, int role) {
    if (only_reads(n)) {
        return row;
    }
    updated_parameter p = updated_parameter_of(n, row);
    return role == ROLE_GRADIENT ? p.gradient : n->input_count + p.output + role - ROLE_PARAMETER;
}

static trga_status fill_row(update_row *row, const node *n, int index) {
    for (int role = 0; role < role_count(n); role++) {
        const value *own = node_operand(n, operand_in_role(n, index, role));
        home first = node_operand(n, operand_in_role(n, 0, role))->home;
        if (index > 0 && (!value_has_home(own) || own->home.slot != first.slot)) {
            return FAIL(TRGA_ERROR_INTERNAL, "the tensors of %s are not in one buffer",
                        n->op->name);
        }
        row->offsets[role] = (int64_t)own->home.offset - (int64_t)first.offset;
        row->elements = shape_elements(&own->type.shape);
    }
    if (!only_reads(n)) {
        updated_parameter p = updated_parameter_of(n, index);
        row->dtype = output_type(n, p.output)->dtype;
        row->weight_decay = (float)p.weight_decay;
        row->keeps_zeros = p.keeps_zeros;
    }
    return TRGA_OK;
}

typedef struct owned_table {
    update_table table;
    const device *device;
    device_memory *memory;
} owned_table;

static trga_status upload_rows(owned_table *owned, update_row *rows, const node *n,
                               cuda_stream *s) {
    update_table *table = &owned->table;
    for (int i = 0; i < table->row_count; i++) {
        TRY(fill_row(&rows[i], n, i));
        rows[i].first_chunk = table->chunk_count;
        table->chunk_count += ceil_div(rows[i].elements, UPDATE_CHUNK);
    }
    uint64_t bytes = (uint64_t)table->row_count * sizeof *rows;
    TRY(cuda_allocate(&owned->memory, owned->device, bytes));
    table->rows = (const update_row *)owned->memory;
    return cuda_upload(&s->base, owned->memory, rows, bytes);
}

static trga_status make_table(void *object, const void *key, cuda_stream *s) {
    owned_table *owned = object;
    const node *n = *(const node *const *)key;
    owned->device = s->base.device;
    owned->table.row_count = only_reads(n) ? n->own_input_count : updated_count(n);
    update_row *rows = NULL;
    TRY(ALLOCATE(rows, owned->table.row_count));
    trga_status status = upload_rows(owned, rows, n, s);
    memory_free(rows);
    return status;
}

static void destroy_table(void *object) {
    const owned_table *owned = object;
    cuda_release(owned->device, owned->memory);
}

static trga_status prepare(cuda_planning *p) {
    static const shared_kind kind = {sizeof(const node *), sizeof(owned_table), make_table,
                                     destroy_table};
    void *owned = NULL;
    TRY(cuda_share(&owned, p, &kind, (const void *)&p->node));
    *(update_table *)p->plan = ((const owned_table *)owned)->table;
    p->workspace_bytes = only_reads(p->node) ? MOST_SQUARES_BLOCKS * sizeof(double) : 0;
    return TRGA_OK;
}

static update_table bound_table(const cuda_call *call) {
    const node *n = call->node;
    update_table table = *(const update_table *)call->plan;
    for (int role = 0; role < role_count(n); role++) {
        int at = operand_in_role(n, 0, role);
        table.first_row[role] =
            at < n->input_count ? call->inputs[at] : call->outputs[at - n->input_count];
    }
    return table;
}

/* ---- Launches ---- */

static trga_status sum_squares(const cuda_call *call) {
    squares_job job = {bound_table(call), call->workspace, call->outputs[0]};
    return cuda_launched(call, launch_sum_of_squares(&job, call->stream->queue));
}

const cuda_kernel cuda_sum_of_squares = {.ops = "sum_of_squares",
                                         .plan_size = sizeof(update_table),
                                         .prepare = prepare,
                                         .launch = sum_squares};

static trga_status decide(const cuda_call *call) {
    int counts = call->node->own_input_count - PLAN_FIRST_COUNT;
    decision_job job = {.rule = *(const update_rule *)call->node->attributes,
                        .next = call->outputs[0],
                        .state = call->inputs[PLAN_STATE],
                        .squares = call->inputs[PLAN_SQUARES],
                        .lr = call->inputs[PLAN_LR],
                        .loss = call->inputs[PLAN_LOSS],
                        .counts = counts > 0 ? call->inputs[PLAN_FIRST_COUNT] : NULL,
                        .count_count = counts};
    for (int i = 0; i < counts; i++) {
        if (call->inputs[PLAN_FIRST_COUNT + i] != job.counts + i) {
            return FAIL(TRGA_ERROR_INTERNAL, "the counts of plan_update do not adjoin");
        }
    }
    return cuda_launched(call, launch_decision(&job, call->stream->queue));
}

const cuda_kernel cuda_plan_update = {.ops = "plan_update", .launch = decide};

static trga_status optimize(const cuda_call *call) {
    const trga_recipe *r = recipe_of(call->node);
    optimizer_job job = {.table = bound_table(call),
                         .state = call->inputs[0],
                         .beta1 = (float)(r->optimizer == TRGA_SGD ? r->momentum : r->beta1),
                         .beta2 = (float)r->beta2,
                         .rest1 = (float)(1 - r->beta1),
                         .rest2 = (float)(1 - r->beta2),
                         .epsilon = (float)r->epsilon,
                         .nesterov = r->nesterov,
                         .decoupled = r->optimizer == TRGA_ADAMW};
    return cuda_launched(call, launch_optimizer(&job, call->stream->queue));
}

const cuda_kernel cuda_optimizer = {
    .ops = "sgd adam", .plan_size = sizeof(update_table), .prepare = prepare, .launch = optimize};
