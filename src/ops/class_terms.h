/* Cross-entropy where each rank has only some of the classes. The ranks exchange three numbers a
 * row, and never the logits. */
#ifndef TRIGA_OPS_CLASS_TERMS_H
#define TRIGA_OPS_CLASS_TERMS_H

#include "graph/op.h"
#include "ops/class_term_order.h"

extern const op op_class_terms; /* (logits, labels) -> F32 [rows..., TERM_COUNT] */

/* (logits, labels, terms, dterms) -> dlogits, which may be `logits`. */
extern const op op_class_terms_backward;

/* The `emit` of op_cross_entropy's cut_rule. */
value *emit_cut_cross_entropy(const node *n, value *const *parts, const axis_cut *cuts,
                              cut_rank rank);

#endif
