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

/* What the threads of one device can do at best. */
typedef struct trga_roofline {
    size_t size;
    double flops_per_s; /* in FP32 multiply-adds, each of which counts as two */
    double bytes_per_s; /* read from and written to memory */
} trga_roofline;

/* Measures that of this process's first device of the model, which must be a "cpu". It takes about
 * a second, and 512 MiB. */
TRGA_API trga_status trga_model_roofline(trga_roofline *limits, trga_model *model);

typedef struct trga_kernel_time {
    const char *name;   /* of its op */
    const char *shapes; /* and its fused steps, for people to read */
    const char *method; /* such as "winograd"; empty if the op has only one */
    int64_t calls;      /* in all the programs that the model has compiled */
    double seconds;     /* of its fastest run */
    double flops;       /* as the op's definition has them, also where its method needs fewer */
    double bytes;
    double library_seconds; /* of oneDNN's, without the fused steps; 0 if there is none */
} trga_kernel_time;

/* Returns whether to go on. The library owns `kernel`, until the callback returns. */
typedef bool (*trga_kernel_time_fn)(const trga_kernel_time *kernel, void *user);

/* Times each distinct kernel that this process's first device has compiled, alone and on stand-in
 * operands, for about `seconds` in all. The model is left as it was. */
TRGA_API trga_status trga_model_time_kernels(trga_model *model, double seconds,
                                             trga_kernel_time_fn take, void *user);

#endif
