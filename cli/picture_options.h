/* The options that say how pictures are prepared and boxes kept. */
#ifndef KILN_CLI_PICTURE_OPTIONS_H
#define KILN_CLI_PICTURE_OPTIONS_H

#include "command.h"

#include <kiln/vision.h>

/* The fields of both tables lie in a kiln_vision_options. The first has --labels, --mean, --scale,
 * --channels and --resize; the second --threshold and --nms. */
extern const kiln_option kiln_picture_options[], kiln_box_options[];

kiln_option_parser kiln_option_rectangle; /* kiln_rectangle */

#define KILN_CROP_OPTION(offset) \
    { "crop", "X,Y,W,H", kiln_option_rectangle, offset, "look only at this part of each picture" }

#endif
