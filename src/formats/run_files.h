/* The names of the files in a run's folder, and in a study's. docs/formats.md specifies them. */
#ifndef TRIGA_FORMATS_RUN_FILES_H
#define TRIGA_FORMATS_RUN_FILES_H

/* A run's model, and that of the run it replaces until it has one of its own. */
#define RUN_MODEL_FILE "model.safetensors"
#define RUN_REPLACED_MODEL_FILE "model.replaced.safetensors"

#define RUN_CONFIG_FILE "config.json"
#define RUN_CONFIG_KEY "triga"
#define RUN_METRICS_FILE "metrics.jsonl"
#define RUN_SPEED_FILE "speed.jsonl"
#define RUN_SUMMARY_FILE "summary.json"
#define RUN_REPORT_FILE "report.html"
#define STUDY_FILE "study.json"

/* With the time at which it was begun between them. */
#define RUN_EVENTS_START "events.out.tfevents."
#define RUN_EVENTS_END ".triga"

enum { LARGEST_RUN_JSON = 16 << 20 };

#endif
