/* Predicts how long a training step takes, and how much memory, under each placement. See
 * docs/plan.md. */
#ifndef TRIGA_PLAN_H
#define TRIGA_PLAN_H

#include "triga/train.h"

/* Accelerators that need not be here. The rates are those that work reaches, not peaks. */
typedef struct trga_cluster {
    size_t size;
    int hosts, devices_per_host;
    uint64_t memory;          /* bytes that a model may use, on each device */
    double flops, half_flops; /* a second, in products of F32 and of F16 or BF16 */
    double memory_bytes_per_s;
    double kernel_seconds; /* what any kernel costs beyond its work */

    /* What one device sends, within its host and to other hosts; and the time of one hop. */
    double link_bytes_per_s, link_seconds;
    double network_bytes_per_s, network_seconds;
} trga_cluster;

typedef struct trga_plan_options {
    size_t size;
    const char *devices;         /* to measure and plan for, as trga_model_to takes them; */
    const trga_cluster *cluster; /* or else these */

    /* As for trga_model_to. What they leave 0 of the placement is the planner's to choose. */
    const trga_device_options *device_options;
} trga_plan_options;

typedef struct trga_placement {
    int data_parallel;
    int tensor_parallel, pipeline_parallel, zero, micro_batches; /* for trga_device_options, */
    bool recompute;                                              /* as is this */

    double step_seconds;
    double exchange_seconds; /* of those, what the device that waits longest cannot hide */
    double bubble;           /* the share of a step for which an average stage is idle */
    uint64_t memory;         /* bytes, on the fullest device */
    uint64_t traffic;        /* bytes that the busiest device sends in a step */
} trga_placement;

/* Returns whether to go on. The library owns `placement`, until the callback returns. */
typedef bool (*trga_placement_fn)(const trga_placement *placement, void *user);

/* Gives `take` the placements in which the recipe's batches fit, the fastest first, or fails with
 * TRGA_ERROR_MEMORY if there is none. The model is neither moved nor given weights. In a world, all
 * the processes plan for their devices together, and get the same placements. */
TRGA_API trga_status trga_plan(const trga_model *model, const trga_recipe *recipe,
                               const trga_plan_options *options, trga_placement_fn take,
                               void *user);

#endif
