/* The inside of a run folder. */
#ifndef TRIGA_TRAIN_RUN_FOLDER_INSIDE_H
#define TRIGA_TRAIN_RUN_FOLDER_INSIDE_H

#include "formats/run_files.h"
#include "train/run/journal.h"
#include "train/run_folder.h"

struct run_folder {
    file_path path, model, replaced_model, config, checkpoints;
    bool only_a_lock; /* metrics.jsonl was made to be locked, and no run has begun */
    journal logs[LOG_KINDS];
    char *line; /* room for the longest */
    size_t line_size;
};

/* Names the logs, and opens none. They are to be closed after a failure too. */
trga_status logs_create(run_folder *folder);
void logs_close(run_folder *folder);

/* For a new run, and for one that goes on from where they had these sizes. */
trga_status logs_clear(run_folder *folder);
trga_status logs_rewind(run_folder *folder, const int64_t sizes[LOG_KINDS]);

#endif
