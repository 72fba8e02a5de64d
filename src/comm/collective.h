/* What a collective means, whatever carries it: who gives, who gets, and when two calls agree. */
#ifndef TRIGA_COMM_COLLECTIVE_H
#define TRIGA_COMM_COLLECTIVE_H

#include "base/numbers.h"
#include "device/communicator.h"

/* Such as "all_reduce". */
const char *collective_name(collective_kind kind);

/* Such as "all_reduce (sum of F32, 3 rows of 5)". */
short_text collective_text(const collective *what);

/* A send or a receive. Every other collective is between all the ranks. */
bool collective_is_pairwise(const collective *what);

/* Whether it has a `reduction`, and whether it has a `peer`. */
bool collective_reduces(collective_kind kind);
bool collective_has_peer(collective_kind kind);

/* The calls that make up one collective: every rank's in order, or a send and then its receive. */
typedef struct collective_calls {
    const collective **of;
    int count;
} collective_calls;

/* A call that knows the size of the whole. */
int collective_authority(const collective_calls *calls);

/* The first call that does not fit the authority's, or -1. */
int collective_dissenter(const collective_calls *calls);

/* The next run of the whole's elements, from `first`, for one rank to move. There are enough of
 * them to keep all the ranks busy, and none crosses from one part to another. */
range collective_chunk(const collective_calls *calls, int64_t first);

/* Queues on `s` all that happens to a chunk, for ranks that can reach each other's memory. */
trga_status collective_move(stream *s, const collective_calls *calls, range chunk);

#endif
