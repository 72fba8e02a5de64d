/* The transport between GPUs, on NCCL.
 *
 * A communicator runs its collectives in their order on a stream of its own, which events tie to
 * the rank's. NCCL has no deadline, so none of its calls is let block, and the host watches it in
 * every wait for the rank's stream. A failure is final, for all the communicators of that stream.
 */
#ifndef TRIGA_BACKENDS_CUDA_NCCL_TRANSPORT_H
#define TRIGA_BACKENDS_CUDA_NCCL_TRANSPORT_H

#include "device/communicator.h"

extern const transport transport_nccl;

#endif
