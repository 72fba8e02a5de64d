/* Device names and lists, and the table of back ends. */
#ifndef TRIGA_RUNTIME_DEVICES_H
#define TRIGA_RUNTIME_DEVICES_H

#include "device/backend.h"

typedef struct device_list {
    const device *items[TRGA_MAX_DEVICES];
    int count;
} device_list;

/* Both take NULL for the default device. A list has no device twice, and only one kind unless it
 * is for the processes of a world. */
trga_status device_find(const device **found, const char *name);
trga_status device_list_parse(device_list *list, const char *names);
trga_status device_list_check_kind(const device_list *list);

/* A stream for transfers outside any team, which is the caller's alone until it is returned. Each
 * device keeps one spare, so this allocates only at first and when threads overlap. */
trga_status device_borrow_stream(stream **borrowed, const device *d);

/* Waits for the stream's work, and returns the first failure of `status` and that. Accepts NULL. */
trga_status device_return_stream(stream *borrowed, trga_status status);

#endif
