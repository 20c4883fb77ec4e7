/* Labels and preprocessing that travel with a model, as more of its source's files. */
#ifndef KILN_VISION_STORED_OPTIONS_H
#define KILN_VISION_STORED_OPTIONS_H

#include "import/source.h"

#include <kiln/vision.h>

/* The words for kiln_fit and kiln_channel_order, by value. */
extern const char *const kiln_fit_names[KILN_FIT_CROP + 1];
extern const char *const kiln_channel_names[KILN_CHANNELS_GRAY + 1];

/* Fills the numbers that `options` leaves at zero, and checks them all. Labels and a mean image
 * stay in the source. */
kiln_status kiln_complete_vision_options(const kiln_source *source, kiln_vision_options *options);

#endif
