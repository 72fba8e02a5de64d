/* Device names and lists, and the table of back ends. */
#ifndef TRIGA_RUNTIME_DEVICES_H
#define TRIGA_RUNTIME_DEVICES_H

#include "device/backend.h"

typedef struct device_list {
    const device *items[TRGA_MAX_DEVICES];
    int count;
} device_list;

/* Both take NULL for the default device. A list has one kind of device, and none twice. */
trga_status device_find(const device **found, const char *name);
trga_status device_list_parse(device_list *list, const char *names);

#endif
