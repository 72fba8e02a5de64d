/* The command as one of several processes. Alone it is rank 0 of 1, and these do little. Functions
 * that return false have printed the error. */
#ifndef TRIGA_CLI_PROCESSES_H
#define TRIGA_CLI_PROCESSES_H

#include "flags.h"

extern const flag_group process_flags;

/* Runs a command, between joining and leaving the world if it has those flags. Returns the exit
 * status. */
int processes_run(const command *chosen, settings *flags);

trga_world_info processes(void);

/* Refuses a --backend that cannot connect these devices of this process. */
bool check_backend(settings *flags, int device_count);

/* The JSON object in rank 0's file, which the caller releases, or NULL if it has no such file. */
bool share_file(json_t **object, const char *path);

/* Every rank's number, in lasting memory; or NULL. */
const double *gather_numbers(double own);

#endif
