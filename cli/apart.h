/* Runs a command in a process of its own, so that its peak memory and its failure are its own too.
 * The caller must not have used a device: a copy of the process would not have its threads. */
#ifndef TRIGA_CLI_APART_H
#define TRIGA_CLI_APART_H

#include "flags.h"

typedef struct outcome {
    int exit_status;
    json_t *result;    /* its last line if it succeeded, which the caller releases; else NULL */
    const char *error; /* why it did not */
    int signal;        /* that has asked this process to stop, and was passed on; or 0 */
} outcome;

/* `flags` must have --json. The command's warnings are printed after `name`. From the first call
 * on, a signal to stop no longer ends this process, but only the command. */
outcome run_apart(const command *chosen, settings *flags, const char *name);

#endif
