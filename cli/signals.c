/* The handler of SIGINT, SIGTERM, SIGUSR1 and SIGHUP. */
#include "signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "setup.h"

static _Atomic(trga_model *) running;
static _Atomic(const char *) draft;
static atomic_int received;
static atomic_llong received_ms;

static void on_signal(int number) {
    trga_model *model = atomic_load(&running);
    long long now = (long long)(seconds_now() * 1000) + 1; /* never 0 */
    long long first = 0;
    if (model != NULL && atomic_compare_exchange_strong(&received_ms, &first, now)) {
        atomic_store(&received, number);
        trga_interrupt(model);
    } else if (model == NULL || now - first > SIGNAL_ECHO_MS) {
        const char *path = atomic_load(&draft);
        if (path != NULL) {
            unlink(path);
        }
        _exit(EXIT_SIGNALLED + number);
    }
}

void signals_interrupt(trga_model *model) {
    atomic_store(&running, model);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);

    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) { /* as by nohup */
        sigaction(SIGHUP, &action, NULL);
    }
}

void signals_remove_on_exit(const char *path) {
    atomic_store(&draft, path);
    signals_interrupt(NULL);
}

int signals_received(void) {
    return atomic_load(&received);
}
