/* A CSV, TSV or JSON Lines file as a dataset. See docs/tables.md. */
#ifndef TRIGA_DATA_READERS_TABLE_SOURCE_H
#define TRIGA_DATA_READERS_TABLE_SOURCE_H

#include "data/readers/classes.h"
#include "formats/json_lines.h"

#define TABLE_ENDINGS ".csv .tsv .tab .psv " JSON_LINES_ENDINGS

/* By its name, which may also end in .txt. */
bool table_recognizes(const char *path);

/* Of the options it takes `target`, `task`, `preprocessing` and `skip_bad`. */
trga_status table_source_open(trga_dataset **training, const char *path,
                              const trga_dataset_options *options, const class_list *classes);

#endif
