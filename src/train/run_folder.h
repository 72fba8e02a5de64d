/* The folder that a run writes; docs/formats.md specifies its files. */
#ifndef TRIGA_TRAIN_RUN_FOLDER_H
#define TRIGA_TRAIN_RUN_FOLDER_H

#include "triga/train.h"

typedef struct run_folder run_folder;

/* The files that it appends to. */
enum { LOG_METRICS, LOG_SPEED, LOG_EVENTS, LOG_KINDS };

/* Makes the folder and writes config.json, with `config` (a JSON object or NULL) under "triga".
 * Refuses, changing nothing, a folder that holds a run unless `overwrite`, or one that another
 * run is using. */
trga_status run_folder_open(run_folder **opened, const char *path, const char *config,
                            bool overwrite);
void run_folder_close(run_folder *folder);

/* To resume: makes and locks the folder, and leaves what it holds as it is. Then either begins a
 * run, which is refused where that would cost a model or files that are not a run's, */
trga_status run_folder_lock(run_folder **opened, const char *path);
trga_status run_folder_begin(run_folder *folder, const char *config);

/* or goes on from a checkpoint. A run that is `finished` keeps the config that it was made with. */
trga_status run_folder_continue(run_folder *folder, const char *config,
                                const int64_t log_bytes[LOG_KINDS], bool finished);

/* Seconds that a rank has spent on steps. */
enum { TIME_COMPUTE, TIME_COMMUNICATION, TIME_DATA, TIME_KINDS };

typedef struct rank_times {
    double seconds[TIME_KINDS];
} rank_times;

/* What is logged of a step beside its progress. A zeroed one says nothing. */
typedef struct step_details {
    int64_t samples;         /* since the logged step before, */
    double seconds;          /* and the time that they took */
    const rank_times *times; /* NULL, or for each rank of the world */
    const int64_t *shares;   /* of the work, in any unit, for each of */
    int share_count;
    bool is_async;
    int64_t staleness, max_staleness;
} step_details;

/* Each appends to the logs. `more` may be NULL. */
trga_status run_folder_log_step(run_folder *folder, const trga_progress *progress,
                                const step_details *more);
trga_status run_folder_log_validation(run_folder *folder, const trga_progress *progress);

trga_status run_folder_save_model(run_folder *folder, trga_model *model);

void run_folder_log_sizes(int64_t sizes[LOG_KINDS], const run_folder *folder);

/* These two may be called by another thread while lines are logged. */
const char *run_folder_shelf(const run_folder *folder); /* the folder of its checkpoints */
trga_status run_folder_sync_logs(const run_folder *folder);

#endif
