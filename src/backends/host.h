/* The part of the back end interface that is the same for every device in the host's memory.
 *
 * A device_memory address is an ordinary pointer, and a stream does its work before the call that
 * queues it returns. So there is never anything to wait for, and events hold nothing. */
#ifndef TRIGA_BACKENDS_HOST_H
#define TRIGA_BACKENDS_HOST_H

#include "base/numbers.h"
#include "device/backend.h"

/* Gives "portable" for the features and the kernels. */
trga_status host_describe(trga_device_info *info, const device *d);

trga_status host_allocate(device_memory **memory, const device *d, uint64_t bytes);
void host_release(const device *d, device_memory *memory);

trga_status host_synchronize(stream *s);

trga_status host_event_create(event **created, const device *d);
void host_event_destroy(event *e);
trga_status host_event_record(stream *s, event *e);
trga_status host_event_await(stream *s, event *e);

/* These run on the calling thread. */
trga_status host_upload(stream *s, device_memory *to, const void *from, uint64_t bytes);
trga_status host_download(stream *s, void *to, const device_memory *from, uint64_t bytes);
trga_status host_copy(stream *s, device_memory *to, const device_memory *from, uint64_t bytes);
trga_status host_zero(stream *s, device_memory *to, uint64_t bytes);
trga_status host_combine(stream *s, const combination *what);
trga_status host_combine_part(stream *s, const combination *what, range part);

#endif
