#include "graph/partition.h"

#include "base/dtype.h"

int partition_stage(const partition *p, origin of_node) {
    int stage = p->size.pipeline - 1;
    while (stage > 0 && of_node.layers_begun <= p->first_layers[stage]) {
        stage--;
    }
    return stage;
}

/* ---- Groups ---- */

static bool has_stage(uint64_t stages, int stage) {
    return (stages >> stage & 1U) != 0;
}

static bool are_grouped(const partition *p, int group, grid a, grid b) {
    bool in_line = a.data == b.data && a.tensor == b.tensor;
    switch (group) {
    case GROUP_DATA:
        return a.tensor == b.tensor && a.pipeline == b.pipeline;
    case GROUP_TENSOR:
        return a.data == b.data && a.pipeline == b.pipeline && p->size.tensor > 1;
    case GROUP_ONWARD:
    case GROUP_RETURN:
        return in_line && p->size.pipeline > 1;
    case GROUP_SERVERS:
        return false;
    case GROUP_ALL:
        return true;
    default:
        return in_line && has_stage(p->ties[group - GROUP_FIRST_TIE], a.pipeline) &&
               has_stage(p->ties[group - GROUP_FIRST_TIE], b.pipeline);
    }
}

int partition_group(int *members, const partition *p, int group, int rank) {
    int count = 0;
    for (int other = 0; other < grid_ranks(p->size); other++) {
        if (are_grouped(p, group, grid_place(p->size, rank), grid_place(p->size, other))) {
            members[count++] = other;
        }
    }
    return count;
}

/* ---- Roles ---- */

/* Vectors are too small to be worth a collective each. */
static void choose_shard(portion *own, const partition *p, grid at, bool is_parameter) {
    int64_t elements = shape_elements(&own->type.shape);
    int64_t grains = ceil_div(elements, SHARD_GRAIN);
    own->sharded =
        p->zero > 0 && is_parameter && own->type.shape.rank >= 2 && grains >= p->size.data;
    own->shard = (range){0, elements};
    if (own->sharded) {
        range part = range_part(grains, p->size.data, at.data);
        int64_t first = part.first * SHARD_GRAIN;
        own->shard = (range){first, min_i64(part.count * SHARD_GRAIN, elements - first)};
    }
    own->stored = p->zero == 3 ? own->shard : (range){0, elements};
}

static portion portion_of(const partition *p, const definition *model, int index, grid at) {
    variable_spread spread = p->variables[index];
    cut_rank rank = {at.tensor, p->size.tensor};
    portion own = {.held = has_stage(spread.stages, at.pipeline),
                   .leads = (is_cut(spread.cut) || at.tensor == 0) &&
                            at.pipeline == __builtin_ctzll(spread.stages),
                   .cut = spread.cut,
                   .units = cut_units(spread.cut, rank),
                   .type = variable_type(definition_variable(model, index))};
    own.type.shape = cut_shape(&own.type.shape, spread.cut, rank);
    choose_shard(&own, p, at, index < model->parameter_count);
    for (int tie = 0; tie < p->tie_count; tie++) {
        own.tie = p->ties[tie] == spread.stages ? GROUP_FIRST_TIE + tie : own.tie;
    }
    return own;
}

trga_status role_create(role *made, const partition *p, const definition *model, int rank) {
    *made = (role){.partition = p, .at = grid_place(p->size, rank)};
    TRY(ALLOCATE(made->portions, definition_variable_count(model)));
    for (int i = 0; i < definition_variable_count(model); i++) {
        portion own = portion_of(p, model, i, made->at);
        if (own.held) {
            tensor_type stored = {.dtype = own.type.dtype, .shape = {1, {own.stored.count}}};
            own.offset = made->variable_bytes;
            made->variable_bytes += type_aligned_bytes(&stored);
        }
        made->portions[i] = own;
    }
    return TRGA_OK;
}

void role_release(role *r) {
    memory_free(r->portions);
    r->portions = NULL;
}

bool roles_alike(const role *a, const role *b) {
    return a->at.tensor == b->at.tensor && a->at.pipeline == b->at.pipeline &&
           (a->at.data == b->at.data || !partition_divides(a->partition));
}

/* ---- From a part to the whole ---- */

element_run portion_run(const portion *own, const trga_shape *whole, int64_t index) {
    const trga_shape *part = &own->type.shape;
    if (!is_cut(own->cut) &&
        (own->type.layout == LAYOUT_ROW_MAJOR || shape_product(part, 2, part->rank) == 1)) {
        return (element_run){index, 1, shape_elements(part) - index};
    }
    strides stored = type_strides(&own->type);
    int innermost = own->type.layout == LAYOUT_CHANNELS_LAST ? 1 : part->rank - 1;
    element_run run = {0};
    for (int axis = 0; axis < part->rank; axis++) {
        int64_t at = index / stored.of[axis] % part->dims[axis];
        int64_t left = part->dims[axis] - at;
        if (is_cut(own->cut) && axis == own->cut.axis) {
            int64_t block = own->units.count * own->cut.inner;
            left = block - at % block;
            at = (at / block * own->cut.units + own->units.first) * own->cut.inner + at % block;
        }
        int64_t stride = shape_product(whole, axis + 1, whole->rank);
        run.first += at * stride;
        if (axis == innermost) {
            run.stride = stride;
            run.count = left;
        }
    }
    return run;
}
