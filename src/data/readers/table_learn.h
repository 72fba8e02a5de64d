/* Works out from a table what its columns are, and so its preprocessing and classes. */
#ifndef TRIGA_DATA_READERS_TABLE_LEARN_H
#define TRIGA_DATA_READERS_TABLE_LEARN_H

#include "data/readers/table_target.h"

/* Of a label: a number's value, so that 1 and 1.0 are one class, or else its cell_word_key. */
cell_key table_label_key(const char *label);

/* Fills in `classes` for a classification, unless it has a count. The results go in `memory`. */
trga_status table_learn(const char **preprocessing, class_list *classes, table_rows *rows,
                        int target, trga_task task, arena *memory);

/* The same for the target alone, of which the position is set. */
trga_status table_learn_target(table_target *target, table_rows *rows, trga_task task);

/* The failure for a table of which no row is left. */
trga_status table_without_rows(const table_rows *rows, int target);

#endif
