/* Softmax and cross-entropy, along the last axis of row-major F32 logits. */
#ifndef TRIGA_OPS_SOFTMAX_H
#define TRIGA_OPS_SOFTMAX_H

#include "graph/op.h"

extern const op op_softmax, op_log_softmax;

/* The attribute of both is the float label smoothing. Labels are I64. A row whose label is
 * TRGA_IGNORE_LABEL has no loss and no gradient; any other label out of range makes both NaN. */
extern const op op_cross_entropy; /* (logits, labels) -> each row's loss */

/* (logits, labels, dloss) -> dlogits, which may be `logits`: a vocabulary's are held only once. */
extern const op op_cross_entropy_backward;

/* (labels[, class weights]) -> in F32, each label's weight, or 1; but 0 for one that is ignored. */
extern const op op_label_weight;

/* For reference kernels. */
double log_sum_exp(const float *x, int64_t length);

#endif
