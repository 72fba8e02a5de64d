/* What a test can set and see of the simulated GPUs. It needs no CUDA header.
 *
 * The machine is described by the environment, when the runtime is first called. A list has a value
 * for each GPU, and its last value serves for the rest.
 *
 *     TRIGA_SIM_GPUS              how many there are                       4
 *     TRIGA_SIM_MEMORY            list of MiB                              16384
 *     TRIGA_SIM_CAPABILITY        list of compute capabilities             90
 *     TRIGA_SIM_MULTIPROCESSORS   list; few, so that small shapes fill it  4
 *     TRIGA_SIM_DRIVER            the driver's CUDA version, such as 11040 the toolkit's
 *     CUDA_VISIBLE_DEVICES        as for real; GPU n has the UUID GPU-nnnnnnnn-nnnn-...
 */
#ifndef TRIGA_TESTS_CUDA_SIM_CONTROL_H
#define TRIGA_TESTS_CUDA_SIM_CONTROL_H

#include <stdint.h>

enum { SIM_VIOLATED = 86 }; /* an exit status */

/* Totals for the process. */
typedef struct sim_counts {
    int64_t launches;       /* work queued one piece at a time, other than copies and fills */
    int64_t captures;       /* graphs */
    int64_t replays;        /* likewise */
    int64_t waits;          /* of the host, for work that had not yet run */
    int64_t allocations;    /* of device or pinned memory */
    int64_t live_objects;   /* allocations, streams, events and graphs */
    int64_t pageable_bytes; /* uploaded from memory that is not pinned */
    int64_t pinned_bytes;   /* uploaded from pinned memory */
    int64_t beside_bytes;   /* those of them that went on a stream which has never had a launch */
    int64_t download_bytes;
} sim_counts;

sim_counts sim_count(void);

#endif
