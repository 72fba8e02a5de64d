/* Our collectives as NCCL's. */
#ifndef TRIGA_BACKENDS_CUDA_NCCL_COLLECTIVES_H
#define TRIGA_BACKENDS_CUDA_NCCL_COLLECTIVES_H

#include <nccl.h>

#include "backends/cuda/device.h"
#include "device/communicator.h"

enum { NCCL_SCRATCH_BYTES = 1 << 20 };

typedef struct nccl_rank {
    communicator base;
    ncclComm_t comm;
    cudaStream_t queue;
    device_memory *scratch;
} nccl_rank;

static inline bool nccl_went_well(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
}

/* Makes a collective's calls, within a group that the caller has started. */
ncclResult_t nccl_issue(const nccl_rank *self, const collective *what);

#endif
