/* Turns the signals that ask a process to stop into a run that stops and is saved. */
#ifndef TRIGA_CLI_SIGNALS_H
#define TRIGA_CLI_SIGNALS_H

#include "triga/triga.h"

/* `timeout` signals its child and then the whole group, and a shell passes on the SIGHUP that the
 * terminal has sent already. A signal this soon after the first is the same request. */
enum { SIGNAL_ECHO_MS = 100 };

/* From now on the first signal interrupts the model's run. A second one, or any while the model is
 * NULL, ends the process at once. */
void signals_interrupt(trga_model *model);

/* From now on a signal ends the process at once, and removes this file if it is not NULL. */
void signals_remove_on_exit(const char *path);

/* The first signal that has come, or 0. */
int signals_received(void);

#endif
