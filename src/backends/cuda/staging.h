/* Uploads, which overlap the work that is ahead of them in their stream.
 *
 * The bytes go into a ring of pinned memory at once, and from there, on a stream for copies, into a
 * ring on the device. Only the last, quick copy to their place waits its turn. The host waits only
 * when it is a whole ring ahead of the device. */
#ifndef TRIGA_BACKENDS_CUDA_STAGING_H
#define TRIGA_BACKENDS_CUDA_STAGING_H

#include "backends/cuda/stream.h"

/* The rings grow with the uploads, up to this. */
#define MOST_STAGING_BYTES (UINT64_C(256) << 20)

trga_status cuda_upload(stream *base, device_memory *to, const void *from, uint64_t bytes);

/* Once its stream is idle. Accepts NULL. */
void staging_free(struct staging *rings);

trga_status cuda_allocate_pinned(void **memory, stream *s, uint64_t bytes);
void cuda_release_pinned(stream *s, void *memory);

#endif
