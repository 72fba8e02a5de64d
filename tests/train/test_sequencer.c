/* Workers of any speeds keep to the bound, never all wait, and use each batch once. */
#include "support/random.h"
#include "support/testing.h"
#include "train/servers/sequencer.h"

enum { MOST_WORKERS = 6, MOST_BATCHES = 80 };

typedef struct outcome {
    int uses[MOST_BATCHES];
    int64_t stalest;
    bool in_order;
} outcome;

static bool move(outcome *o, sequencer *s, int worker) {
    const hand *own = &s->hands[worker];
    if (own->batch != NO_BATCH && own->version < 0 && sequencer_may_enter(s, worker)) {
        sequencer_enter(s, worker);
        return true;
    }
    if (own->version < 0 || !sequencer_may_grant(s, worker)) {
        return false;
    }
    int64_t passed = s->granted - own->version;
    o->uses[own->batch]++;
    o->in_order = o->in_order && own->batch == s->granted;
    assert_int_equal(sequencer_grant(s, worker), passed);
    o->stalest = max_i64(o->stalest, passed);
    return true;
}

/* The first workers are asked first and most often, so the last are as slow as they are let be. */
static outcome run_stretch(sequencer *s, rng *r, int64_t batches, bool stops) {
    outcome o = {.in_order = true};
    sequencer_begin(s, (range){0, batches});
    while (!sequencer_is_done(s)) {
        int first = rng_one_in(r, 4) ? (int)rng_int(r, 0, s->workers - 1) : 0;
        int tried = 0;
        while (tried < s->workers && !move(&o, s, (first + tried) % s->workers)) {
            tried++;
        }
        assert_true(tried < s->workers);
        if (stops && rng_one_in(r, 30)) {
            sequencer_stop(s);
        }
    }
    return o;
}

TEST(any_order_of_arrival_keeps_the_bound_and_uses_each_batch_once) {
    int reached = 0;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        rng r = {.seed = seed};
        hand hands[MOST_WORKERS];
        sequencer s = {.hands = hands, .workers = (int)rng_int(&r, 1, MOST_WORKERS)};
        s.bound = rng_int(&r, 0, 8);
        int64_t batches = rng_int(&r, 1, MOST_BATCHES);
        bool stops = rng_one_in(&r, 2);
        outcome o = run_stretch(&s, &r, batches, stops);
        assert_true(o.stalest <= s.bound);
        assert_true(o.in_order || s.bound > 0);
        assert_true(s.end == s.granted && (stops || s.end == batches));
        for (int batch = 0; batch < MOST_BATCHES; batch++) {
            assert_int_equal(o.uses[batch], batch < s.end);
        }
        reached += s.bound > 0 && o.stalest == s.bound;
    }
    assert_true(reached > 500); /* or fast workers would be held back needlessly */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_order_of_arrival_keeps_the_bound_and_uses_each_batch_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
