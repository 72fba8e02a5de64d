/* The folder that a run writes; docs/formats.md specifies its files. */
#ifndef TRIGA_TRAIN_RUN_FOLDER_H
#define TRIGA_TRAIN_RUN_FOLDER_H

#include "triga/train.h"

typedef struct run_folder run_folder;

/* Makes the folder and writes config.json, with `config` (a JSON object or NULL) under "triga".
 * Refuses, changing nothing, a folder that holds a run unless `overwrite`, or one that another
 * run is using. */
trga_status run_folder_open(run_folder **opened, const char *path, const char *config,
                            bool overwrite);
void run_folder_close(run_folder *folder);

/* Each appends a line to metrics.jsonl. */
trga_status run_folder_log_step(run_folder *folder, const trga_progress *progress);
trga_status run_folder_log_validation(run_folder *folder, const trga_progress *progress);

trga_status run_folder_save_model(run_folder *folder, trga_model *model);

#endif
