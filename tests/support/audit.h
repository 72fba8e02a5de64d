/* Holds one launch of a kernel to the meaning of its node. Whole runs in half precision can only be
 * compared loosely, since one different rounding grows; a single kernel can be compared tightly. */
#ifndef TRIGA_TESTS_AUDIT_H
#define TRIGA_TESTS_AUDIT_H

#include "graph/op.h"

bool node_has_half(const node *n);

/* The outputs that the op's reference and its fused steps give for these inputs, in F32 whatever
 * they are stored in. The caller passes them to audit_finish. */
float **audit_begin(const node *n, void *const *inputs, void *const *outputs);

/* Refuses outputs that are not those, rounded once to their type. Attention on Tensor Cores also
 * rounds its weights between its two products, so there it is allowed that one more rounding. */
trga_status audit_finish(const node *n, float **expected, void *const *outputs, bool tensor_cores);

#endif
