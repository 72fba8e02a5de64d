/* The training step that `triga export` writes as StableHLO. It goes by flags of `train`, which are
 * derived from the command's own. Functions that return false have printed the error. */
#ifndef TRIGA_CLI_EXPORT_STEP_H
#define TRIGA_CLI_EXPORT_STEP_H

#include "subject.h"

extern const flag_group step_flags;

/* Before the model is opened: takes the flags that were not given from its run, and checks them. */
bool step_check_flags(settings *flags);

/* Sets the options' sizes and recipe. */
bool step_resolve(trga_export_options *options, settings *flags, subject *opened);

#endif
