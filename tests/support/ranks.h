/* For test code that runs on a rank's own thread, where cmocka's assertions must not be used. */
#ifndef TRIGA_TESTS_RANKS_H
#define TRIGA_TESTS_RANKS_H

#include <sched.h>
#include <stdatomic.h>

#include "base/error.h"

/* Fails the rank, and so the call that started it. */
#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            return FAIL(TRGA_ERROR_INTERNAL, "%s:%d: expected %s", __FILE__, __LINE__,             \
                        #condition);                                                               \
        }                                                                                          \
    } while (0)

/* Puts the steps of several threads in an order, without the help of the code under test. */
static inline void wait_for_count(atomic_int *counter, int count) {
    while (atomic_load(counter) < count) {
        sched_yield();
    }
}

#endif
