/* The workers that have begun can always finish within the bound, the oldest first: the one with k
 * before it has `granted + k <= version + bound`. Every step keeps that true. */
#include "train/servers/sequencer.h"

hand sequencer_first_hand(range batches, int workers, int worker) {
    return (hand){worker < batches.count ? batches.first + worker : NO_BATCH,
                  workers + worker < batches.count ? batches.first + workers + worker : NO_BATCH,
                  -1};
}

void sequencer_begin(sequencer *s, range batches) {
    for (int worker = 0; worker < s->workers; worker++) {
        s->hands[worker] = sequencer_first_hand(batches, s->workers, worker);
    }
    s->end = batches.first + batches.count;
    s->next = min_i64(batches.first + 2 * (int64_t)s->workers, s->end);
}

/* Earlier batches go first, so that a bound of 0 gives the run of one device. */
bool sequencer_may_enter(const sequencer *s, int worker) {
    int64_t ahead = 0;
    for (const hand *h = s->hands; h < s->hands + s->workers; h++) {
        ahead += h->version >= 0 || (h->batch != NO_BATCH && h->batch < s->hands[worker].batch);
    }
    return ahead <= s->bound;
}

void sequencer_enter(sequencer *s, int worker) {
    s->hands[worker].version = s->granted;
}

bool sequencer_may_grant(const sequencer *s, int worker) {
    const hand *own = &s->hands[worker];
    const hand *end = s->hands + s->workers;
    for (const hand *other = s->hands; other < end; other++) {
        int64_t no_younger = 0;
        for (const hand *h = s->hands; h < end; h++) {
            no_younger += h != own && h->version >= 0 && h->version <= other->version;
        }
        if (other != own && other->version >= 0 &&
            s->granted + no_younger > other->version + s->bound) {
            return false;
        }
    }
    return true;
}

int64_t sequencer_grant(sequencer *s, int worker) {
    hand *own = &s->hands[worker];
    int64_t staleness = s->granted++ - own->version;
    *own = (hand){own->queued, s->next < s->end ? s->next++ : NO_BATCH, -1};
    return staleness;
}

bool sequencer_is_done(const sequencer *s) {
    for (const hand *h = s->hands; h < s->hands + s->workers; h++) {
        if (h->batch != NO_BATCH) {
            return false;
        }
    }
    return true;
}
