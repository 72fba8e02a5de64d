/* A checkpoint's record: its version, the settings of its run, and where that run stands. */
#ifndef TRIGA_TRAIN_CHECKPOINT_RECORD_H
#define TRIGA_TRAIN_CHECKPOINT_RECORD_H

#include "formats/json.h"
#include "train/fit.h"

enum { CHECKPOINT_VERSION = 1 };

/* New text, for memory_free. */
trga_status record_print(char **text, const run_state *state, json_t *settings);

/* Sets the members of `state` that a record has. Refuses one of a newer version, one that makes no
 * sense, and one whose run has other settings than these or is longer than `state`'s. */
trga_status record_read(run_state *state, const char *text, const json_t *settings);

#endif
