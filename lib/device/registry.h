/* The devices that are open in this process. */
#ifndef DEVICE_REGISTRY_H
#define DEVICE_REGISTRY_H

#include "device/device.h"

void registry_add(berth_device *device);
void registry_remove(berth_device *device);

/* The device with a live block around an address, retained; or NULL. */
berth_device *registry_find_owner(berth_ptr address);

#endif
