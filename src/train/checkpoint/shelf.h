/* The shelf: the folder in which a run keeps its checkpoints, named by their steps. Files of other
 * names are left alone. */
#ifndef TRIGA_TRAIN_CHECKPOINT_SHELF_H
#define TRIGA_TRAIN_CHECKPOINT_SHELF_H

#include "base/file.h"

file_path shelf_path(const char *shelf, int64_t step);

/* The step of the newest checkpoint before step `before`, or 0. */
trga_status shelf_find(int64_t *step, const char *shelf, int64_t before);

/* Removes all checkpoints but those of these two steps. */
trga_status shelf_prune(const char *shelf, int64_t newest, int64_t previous);

/* Makes the shelf, with no checkpoint on it. It is then new until it is pruned, which tells a run
 * that never had a checkpoint from one whose checkpoints were removed. */
trga_status shelf_clear(const char *shelf);
bool shelf_is_new(const char *shelf);

#endif
