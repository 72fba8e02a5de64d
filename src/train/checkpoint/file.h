/* The file of a checkpoint: safetensors, with a JSON record in its metadata and a checksum as its
 * last tensor. Those two never change, so that any release can tell damage from a newer version. */
#ifndef TRIGA_TRAIN_CHECKPOINT_FILE_H
#define TRIGA_TRAIN_CHECKPOINT_FILE_H

#include "formats/safetensors.h"
#include "train/checkpoint/snapshot.h"

#define CHECKPOINT_KEY_RECORD "triga.checkpoint"

/* Writes a whole file or none. */
trga_status checkpoint_file_write(const char *path, const char *record,
                                  const snapshot_tensor *tensors, int count);

/* Reads all of the file, and fails unless it has a record and its checksum holds. */
trga_status checkpoint_file_open(trga_weights **file, const char *path);

/* Reads the tensor of that name and shape, or with NULL only checks that it is there. It is
 * quickest if that is the `expected`th. */
trga_status checkpoint_file_read(float *row_major, const trga_weights *file,
                                 const snapshot_tensor *tensor, int expected);

#endif
