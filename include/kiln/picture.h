/* Ways to turn a picture into a network's input. AUTO leaves the choice to the model. */
#ifndef KILN_PICTURE_H
#define KILN_PICTURE_H

typedef enum kiln_channel_order {
    KILN_CHANNELS_AUTO,
    KILN_CHANNELS_RGB,
    KILN_CHANNELS_BGR,
    KILN_CHANNELS_GRAY,
} kiln_channel_order;

typedef enum kiln_fit {
    KILN_FIT_AUTO,
    KILN_FIT_STRETCH,   /* fills the input, whatever the aspect ratio */
    KILN_FIT_LETTERBOX, /* keeps the aspect ratio, and pads */
    KILN_FIT_CROP,      /* keeps the aspect ratio, and cuts off what overhangs */
} kiln_fit;

#endif
