#ifndef TRIGA_BACKENDS_CUDA_KERNELS_MOVEMENT_H
#define TRIGA_BACKENDS_CUDA_KERNELS_MOVEMENT_H

#include "backends/cuda/kernels/route.h"

/* Strides count units, which are elements or up to 16 bytes of neighbouring ones. */
typedef struct move_part {
    void *to;
    const void *from;
    int64_t count; /* of units, or of tiles */
    route order;
} move_part;

enum { MOST_MOVE_PARTS = 8, MOVE_TILE = 32 };

typedef struct move_job {
    int unit_bytes;
    int part_count;
    move_part parts[MOST_MOVE_PARTS];
} move_job;

/* For a copy whose sides are dense along different axes. `tiles.order` goes from tile to tile: its
 * first two axes are `across` and `down`, in steps of a tile. */
typedef struct transpose_job {
    int unit_bytes;
    route_axis across; /* along which the destination is dense */
    route_axis down;   /* and the source */
    move_part tiles;
} transpose_job;

LAUNCHER launch_move(const move_job *job, cudaStream_t queue);
LAUNCHER launch_transpose(const transpose_job *job, cudaStream_t queue);

#endif
