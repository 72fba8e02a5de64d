#include "graph/placement.h"

static int label_of(const node *n, int operand, int axis) {
    return n->op->label != NULL ? n->op->label(n, operand, axis) : LABEL_WHOLE;
}

static int axis_with_label(const node *n, int operand, int label) {
    for (int axis = 0; axis < node_operand(n, operand)->type.shape.rank; axis++) {
        if (label_of(n, operand, axis) == label) {
            return axis;
        }
    }
    return -1;
}

static int label_of_split_input(const node *n) {
    for (int i = 0; i < n->input_count; i++) {
        placement has = n->inputs[i]->placement;
        if (has.kind == PLACEMENT_SPLIT && label_of(n, i, has.axis) != LABEL_WHOLE) {
            return label_of(n, i, has.axis);
        }
    }
    return LABEL_WHOLE;
}

/* A batch dimension that the op makes from nothing, as a broadcast does, is made split. */
static int label_of_new_batch(const node *n) {
    const trga_shape *shape = output_shape(n, 0);
    for (int axis = 0; axis < shape->rank; axis++) {
        int label = label_of(n, n->input_count, axis);
        bool is_new = dim_has_batch(shape->dims[axis]) && label != LABEL_WHOLE;
        for (int i = 0; is_new && i < n->input_count; i++) {
            is_new = axis_with_label(n, i, label) < 0;
        }
        if (is_new) {
            return label;
        }
    }
    return LABEL_WHOLE;
}

strategy strategy_for(const node *n) {
    int label = label_of_split_input(n);
    label = label != LABEL_WHOLE ? label : label_of_new_batch(n);
    if (label != LABEL_WHOLE) {
        return (strategy){RUN_SPLIT, label};
    }
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i]->placement.kind != PLACEMENT_PARTIAL) {
            continue;
        }
        if (n->op->additive) {
            return (strategy){RUN_ALL_PARTIAL, 0};
        }
        if (i < 32 && (n->op->linear_in >> i & 1U) != 0) {
            return (strategy){RUN_ONE_PARTIAL, i};
        }
    }
    return (strategy){RUN_WHOLE, 0};
}

placement strategy_placement(strategy chosen, const node *n, int operand) {
    bool is_output = operand >= n->input_count;
    switch (chosen.kind) {
    case RUN_SPLIT: {
        int axis = axis_with_label(n, operand, chosen.which);
        if (axis >= 0) {
            return SPLIT(axis);
        }
        return is_output ? PARTIAL : REPLICATED;
    }
    case RUN_ONE_PARTIAL:
        return is_output || operand == chosen.which ? PARTIAL : REPLICATED;
    case RUN_ALL_PARTIAL:
        return PARTIAL;
    default:
        return REPLICATED;
    }
}

bool carry_by_labels(axis_cut *cuts, const node *n, int operand) {
    axis_cut given = cuts[operand];
    int label = label_of(n, operand, given.axis);
    for (int i = 0; label != LABEL_WHOLE && i < operand_count(n); i++) {
        given.axis = axis_with_label(n, i, label);
        cuts[i] = given.axis >= 0 ? given : UNCUT;
    }
    return label != LABEL_WHOLE;
}

bool carry_cut(axis_cut *cuts, const node *n, int operand, int ranks) {
    for (int i = 0; i < operand_count(n); i++) {
        cuts[i] = i == operand ? cuts[i] : UNCUT;
    }
    return (n->op->cut.carry != NULL ? n->op->cut.carry : carry_by_labels)(cuts, n, operand) &&
           cuts[operand].units >= ranks;
}
