/* The rules of asynchronous training: which worker gets which batch, when it may begin, and when
 * its gradient may be applied. No gradient is dropped; a fast worker waits instead.
 *
 * A worker holds the batch that it is on and the one after, which its loader is reading. Updates
 * are numbered in the order in which they are granted. */
#ifndef TRIGA_TRAIN_SERVERS_SEQUENCER_H
#define TRIGA_TRAIN_SERVERS_SEQUENCER_H

#include <stdbool.h>

#include "base/numbers.h"

enum { NO_BATCH = -1 };

typedef struct hand {
    int64_t batch, queued;
    int64_t version; /* the updates before it began, or -1 if it has not */
} hand;

typedef struct sequencer {
    hand *hands; /* by worker */
    int workers;
    int64_t bound; /* on staleness */
    int64_t granted;
    int64_t next, end; /* the batches that no worker has */
} sequencer;

/* What a worker starts a stretch of batches with, which it can tell for itself. */
hand sequencer_first_hand(range batches, int workers, int worker);
void sequencer_begin(sequencer *s, range batches);

/* Hands out no more. Those that have been are all from the stretch's start up to `end`. */
static inline void sequencer_stop(sequencer *s) {
    s->end = s->next;
}

bool sequencer_may_enter(const sequencer *s, int worker);
void sequencer_enter(sequencer *s, int worker);

/* Granting gives the worker its next batch, and returns the gradient's staleness. */
bool sequencer_may_grant(const sequencer *s, int worker);
int64_t sequencer_grant(sequencer *s, int worker);

bool sequencer_is_done(const sequencer *s);

#endif
