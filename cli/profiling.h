/* --trace and --profile. Functions that return false have printed the error. */
#ifndef TRIGA_CLI_PROFILING_H
#define TRIGA_CLI_PROFILING_H

#include "flags.h"

extern const flag_group profiling_flags;

/* Refuses what would otherwise fail only after the run. */
bool profiling_check(const settings *flags);

/* How many steps are to be recorded, which is 0 without either flag. */
int profiling_steps(const settings *flags);

/* Writes the trace, and sets `*profile` to a JSON array of ops; each only if it is asked for. */
bool profiling_finish(json_t **profile, trga_model *model, const settings *flags);

/* Both take NULL for no profile. The first returns `line`. */
json_t *with_profile(json_t *line, json_t *profile);
void print_profile(const json_t *profile);

#endif
