/* The settings of a run: what must not change between its checkpoint and its resumption.
 *
 * Checkpoints outlive releases, so they are in a user's terms, and not in those of the graph, which
 * a later release may build differently. A key's meaning never changes. */
#ifndef TRIGA_TRAIN_CHECKPOINT_SETTINGS_H
#define TRIGA_TRAIN_CHECKPOINT_SETTINGS_H

#include "formats/json.h"
#include "train/fit.h"

/* After a failure too, they are to be released. */
trga_status run_settings_describe(json_t **settings, const fit *f);

/* Names the first of the `saved` settings that is now different. One that only `present` has is
 * from a later release than the checkpoint, and passes. */
trga_status run_settings_compare(json_t *saved, const json_t *present);

#endif
