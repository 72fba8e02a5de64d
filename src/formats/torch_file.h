/* The containers that torch.save has written: a zip archive since PyTorch 1.6, before that a row of
 * pickles followed by the storages, and at first a tar archive. */
#ifndef TRIGA_FORMATS_TORCH_FILE_H
#define TRIGA_FORMATS_TORCH_FILE_H

#include "formats/weights.h"

/* Judges by the first bytes. */
bool torch_file_recognize(const weights_part *part);

/* A weights_reader. */
trga_status torch_file_list(trga_weights *weights, const weights_part *part);

#endif
