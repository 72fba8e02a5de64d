/* Where a model's time goes, on every rank. See docs/profiling.md.
 *
 *     trga_model_record(model, 10);
 *     trga_fit(NULL, model, data, &recipe, NULL);
 *     trga_model_write_trace(model, "trace.json");
 *
 * All the processes that a model spans make these calls together. */
#ifndef TRIGA_PROFILE_H
#define TRIGA_PROFILE_H

#include "triga/model.h"

/* Drops what has been recorded, and records the next `batches` batches, which may be 0. They are of
 * the same use as the first, so validation between training steps is left out. Results stay the
 * same, but a GPU is slower meanwhile, as it is waited for after each kernel. Moving the model
 * drops its record too. */
TRGA_API trga_status trga_model_record(trga_model *model, int batches);

/* Writes the record as a timeline that Perfetto opens: whole, or not at all. */
TRGA_API trga_status trga_model_write_trace(trga_model *model, const char *path);

/* Sums over the ranks and the recorded batches, without the first unless it is the only one. */
typedef struct trga_op_time {
    const char *name; /* such as "matmul", which includes what is fused into it */
    bool is_exchange; /* between ranks; `seconds` is then the time spent waiting for it */
    int64_t calls;
    double seconds;
    double flops; /* of products and convolutions; else 0 */
    double bytes; /* read and written, or exchanged */
} trga_op_time;

/* Returns whether to go on. The library owns `op`, until the callback returns. */
typedef bool (*trga_op_time_fn)(const trga_op_time *op, void *user);

/* Gives `take` each kind of operation in the record, the one that took longest first. */
TRGA_API trga_status trga_model_list_times(trga_model *model, trga_op_time_fn take, void *user);

#endif
