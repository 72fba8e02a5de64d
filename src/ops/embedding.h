/* Rows of a table, looked up by I64 ids. */
#ifndef TRIGA_OPS_EMBEDDING_H
#define TRIGA_OPS_EMBEDDING_H

#include "graph/op.h"

enum { NO_PADDING_ID = -1 };

/* The attribute of both is the int64_t id whose row gets no gradient, or NO_PADDING_ID. */

/* (ids, table) -> [ids..., features]. An id outside the table gives a row of NaN. The table may
 * also be I8. */
extern const op op_embedding;

/* (dy, ids) -> the table's gradient, given its shape. Each row is summed in a fixed order, and ids
 * outside the table are passed over. */
extern const op op_embedding_backward;

#endif
