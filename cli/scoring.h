/* What the commands that score a saved model share. Functions that return false have printed the
 * error. */
#ifndef TRIGA_CLI_SCORING_H
#define TRIGA_CLI_SCORING_H

#include "past_run.h"
#include "subject.h"

/* Fills in what the flags leave open from the run that wrote the weights. --data becomes the run's
 * own, or with `wants_val` the one that it validated on. */
bool scoring_resolve_flags(settings *flags, past_run *run, bool wants_val);

/* Once the data is open. */
bool scoring_choose_batch(const subject *opened, settings *flags);

/* Whether --data is `source`, which may be NULL. */
bool is_source(const char *source, const settings *flags);

/* Holds out what the run did. `otherwise` is the advice if that cannot be found. */
bool split_as_before(subject *opened, const settings *flags, const past_run *run,
                     const char *otherwise);

#endif
