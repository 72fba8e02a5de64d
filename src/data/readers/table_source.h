/* A CSV or TSV file as a dataset. See docs/tables.md. */
#ifndef TRIGA_DATA_READERS_TABLE_SOURCE_H
#define TRIGA_DATA_READERS_TABLE_SOURCE_H

#include "data/readers/classes.h"

/* By its name: .csv, .tsv, .tab, .psv or .txt in any letter case, and perhaps .gz after it. */
bool table_recognizes(const char *path);

/* Of the options it takes `target`, `task`, `preprocessing` and `skip_bad`. */
trga_status table_source_open(trga_dataset **training, const char *path,
                              const trga_dataset_options *options, const class_list *classes);

#endif
