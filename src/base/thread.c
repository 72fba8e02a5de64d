/* Threads that block signals, and a monitor that spins before it sleeps. */
#include "base/thread.h"

#include <math.h>
#include <signal.h>
#include <time.h>

#include "base/numbers.h"
#include "base/system.h"
#include "base/text.h"

/* A few times what it costs to sleep and be woken. */
#define SPIN_SECONDS 200e-6

enum { LOCK_ATTEMPTS = 200 };

trga_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (int i = 0; i < COUNT_OF(faults); i++) {
        sigdelset(&blocked, faults[i]);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error != 0) {
        return FAIL(TRGA_ERROR_MEMORY, "cannot start a thread: %s; use fewer devices or threads",
                    text_errno(error).chars);
    }
    return TRGA_OK;
}

static int init_monotonic_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    int error = pthread_condattr_init(&attributes);
    if (error == 0) {
        pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
        error = pthread_cond_init(condition, &attributes);
        pthread_condattr_destroy(&attributes);
    }
    return error;
}

trga_status monitor_init(monitor *m, bool spins) {
    *m = (monitor){.mutex = PTHREAD_MUTEX_INITIALIZER, .spins = spins};
    int error = init_monotonic_condition(&m->changed);
    if (error != 0) {
        return FAIL(TRGA_ERROR_MEMORY, "cannot create a lock: %s", text_errno(error).chars);
    }
    return TRGA_OK;
}

void monitor_destroy(monitor *m) {
    pthread_cond_destroy(&m->changed);
    pthread_mutex_destroy(&m->mutex);
}

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void monitor_lock(monitor *m) {
    for (int attempt = 0; m->spins && attempt < LOCK_ATTEMPTS; attempt++) {
        if (pthread_mutex_trylock(&m->mutex) == 0) {
            return;
        }
        relax();
    }
    pthread_mutex_lock(&m->mutex);
}

void monitor_unlock(monitor *m) {
    pthread_mutex_unlock(&m->mutex);
}

/* The lock orders the state itself, so the count of changes needs no ordering of its own. */
static unsigned changes_of(monitor *m) {
    return atomic_load_explicit(&m->changes, memory_order_relaxed);
}

void monitor_notify(monitor *m) {
    atomic_store_explicit(&m->changes, changes_of(m) + 1, memory_order_relaxed);
    pthread_cond_broadcast(&m->changed);
}

static void spin(monitor *m, unsigned seen) {
    if (m->spins) {
        monitor_unlock(m);
        double end = system_seconds() + SPIN_SECONDS;
        while (changes_of(m) == seen && system_seconds() < end) {
            relax();
        }
        monitor_lock(m);
    }
}

void monitor_wait(monitor *m) {
    unsigned seen = changes_of(m);
    spin(m, seen);
    while (changes_of(m) == seen) {
        pthread_cond_wait(&m->changed, &m->mutex);
    }
}

bool monitor_wait_for(monitor *m, double *seconds) {
    unsigned seen = changes_of(m);
    spin(m, seen);
    while (changes_of(m) == seen && *seconds > 0) {
        double start = system_seconds();
        double slice = fmin(*seconds, 1);
        double end = start + slice;
        struct timespec until = {(time_t)end, (long)((end - floor(end)) * 1e9)};
        bool woken = pthread_cond_timedwait(&m->changed, &m->mutex, &until) == 0;
        *seconds -= woken ? fmin(system_seconds() - start, slice) : slice;
    }
    return changes_of(m) != seen;
}
