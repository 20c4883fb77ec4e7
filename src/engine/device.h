/* Choosing and opening a device. */
#ifndef KILN_ENGINE_DEVICE_H
#define KILN_ENGINE_DEVICE_H

#include "backend/backend.h"

/* `name` is as in --device; NULL is "auto". A named device is opened or is an error. `auto` gives
 * one notice if it passes over a GPU that the machine has. */
kiln_status kiln_device_open(const char *name, int threads, const kiln_observer *observer,
                             kiln_device **out_device);

/* Fails if no machine could have a device of this name. */
kiln_status kiln_device_check_name(const char *name);

/* A driver does not survive fork(): in the child of a process that had opened one of its devices, a
 * call may never return. There nothing of such a device can be used, nor even freed. */
bool kiln_device_is_lost(const kiln_device *device);
kiln_status kiln_device_check_not_lost(const kiln_device *device);

/* Accepts NULL. */
void kiln_device_close(kiln_device *device);

/* "auto", "fp32" or "fp16". */
const char *kiln_precision_name(kiln_precision precision);

#endif
