/* What a device can do at best, and which of those limits holds each step back. */
#ifndef KILN_MEASURE_CEILINGS_H
#define KILN_MEASURE_CEILINGS_H

#include "backend/backend.h"

#include <kiln/profile.h>

/* Sets the profile's ceilings and its steps' bounds. The ceilings come from the cache, or else from
 * timing small graphs on the device, which takes a fraction of a second. If the device cannot run
 * those, there is a notice and the bounds stay unknown. */
kiln_status kiln_profile_add_ceilings(kiln_profile *profile, kiln_device *device,
                                      const kiln_observer *observer);

/* "compute", "memory", "latency" or "unknown". */
const char *kiln_bound_name(kiln_bound bound);

#endif
