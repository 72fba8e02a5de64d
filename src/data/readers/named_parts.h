/* A folder of tables or text whose parts are named: train.tsv and dev.tsv, or train/ and val/. */
#ifndef TRIGA_DATA_READERS_NAMED_PARTS_H
#define TRIGA_DATA_READERS_NAMED_PARTS_H

#include "data/readers/classes.h"

/* Whether a folder has a table named train, and no folders, which would be those of images. */
bool holds_training_table(const char *folder);

typedef trga_status (*part_reader)(trga_dataset **data, const char *path,
                                   const trga_dataset_options *options, const class_list *classes);

/* Opens the training part, and then the validation part as that one is read. A source without named
 * parts is all for training. `validation` may be NULL. On failure the caller frees the datasets. */
trga_status named_parts_open(trga_dataset **training, trga_dataset **validation, const char *source,
                             const trga_dataset_options *options, const class_list *classes,
                             part_reader read);

#endif
