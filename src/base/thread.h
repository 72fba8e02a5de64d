/* Starting the library's own threads, and waiting for them with little delay. */
#ifndef TRIGA_BASE_THREAD_H
#define TRIGA_BASE_THREAD_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"

/* The thread blocks all signals but faults, so that a program's handlers run on its own threads. */
trga_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* A lock over some state, and a way to wait until that state changes. */
typedef struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_uint changes;
    bool spins; /* briefly, before it sleeps; worthwhile only if every thread has a core */
} monitor;

trga_status monitor_init(monitor *m, bool spins);
void monitor_destroy(monitor *m);

void monitor_lock(monitor *m);
void monitor_unlock(monitor *m);

/* The rest are called with the lock held. */

void monitor_notify(monitor *m);

/* Gives up the lock until the next notification. */
void monitor_wait(monitor *m);

/* The same for at most `*seconds`, from which it takes the time slept; false if they ran out. Time
 * for which the whole process was suspended counts as a second at most. */
bool monitor_wait_for(monitor *m, double *seconds);

#endif
