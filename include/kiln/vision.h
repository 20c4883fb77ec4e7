/* Pictures in; boxes or classes out. kiln.h has the rules that all functions share.
 *
 *     kiln_boxes found;
 *     status = kiln_detector_create(model, NULL, NULL, &detector);
 *     if (!status) status = kiln_image_load("dog.jpg", &image);
 *     if (!status) status = kiln_detector_run(detector, (const kiln_image *[]){image}, 1, &found);
 */
#ifndef KILN_VISION_H
#define KILN_VISION_H

#include <kiln/engine.h>
#include <kiln/picture.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Images ---- */

/* Upright, 8-bit RGB. It never changes, so any thread may make one and any number read it. */
typedef struct kiln_image kiln_image;

/* Larger pictures are refused before they are decoded. */
#define KILN_MAX_IMAGE_PIXELS 250000000

typedef struct kiln_pixels {
    const uint8_t *data; /* rows from the top; within one, a pixel's channels are together */
    int width, height;
    kiln_channel_order channels; /* AUTO is RGB */
    size_t row_bytes;            /* 0 if rows have no gaps */
} kiln_pixels;

/* JPEG, PNG or BMP, told apart by content, and turned as its EXIF orientation says. */
KILN_API kiln_status kiln_image_load(const char *path, kiln_image **out_image);
KILN_API kiln_status kiln_image_decode(const void *bytes, size_t size, kiln_image **out_image);

/* Copies the pixels. */
KILN_API kiln_status kiln_image_from_pixels(const kiln_pixels *pixels, kiln_image **out_image);

/* Valid until the image is freed. */
KILN_API kiln_pixels kiln_image_pixels(const kiln_image *image);

/* No other call may be using the image. */
KILN_API void kiln_image_free(kiln_image *image);

/* ---- Options ---- */

typedef struct kiln_rectangle {
    int x, y, width, height;
} kiln_rectangle;

/* What is left at zero comes from the model. The input is (pixel - mean) * scale, with pixels from
 * 0 to 255, and with means and scales in the order of the network's channels. */
typedef struct kiln_vision_options {
    const char *labels_path; /* one class on each line */
    kiln_fit fit;
    kiln_channel_order channels;
    bool has_mean;
    float mean[3];
    const char *mean_path; /* a .binaryproto or .ppm, in place of `mean` */
    float scale[3];
    kiln_rectangle crop; /* the part of each upright picture to look at */

    bool has_threshold, has_nms;
    float threshold; /* a box's score must exceed it; by default 0.25 */
    float nms;       /* the overlap past which a weaker box goes; by default 0.45 */
    int top;         /* how many classes a classifier gives; by default 5 */
} kiln_vision_options;

/* Makes the options, bar `crop` and `top`, the model's own: detectors and classifiers start from
 * them, and kiln_engine_save stores them. No other call may be using the model. */
KILN_API kiln_status kiln_model_set_vision_options(kiln_model *model,
                                                   const kiln_vision_options *options);

/* Its pointers live as long as the detector or the classifier. */
typedef struct kiln_vision_info {
    const kiln_engine *engine; /* for kiln_engine_describe */
    int width, height;         /* of the network's input */
    int batch;                 /* pictures in each run of the network */
    int class_count;
    const char *const *labels; /* one for each class: its name, or else its number */
    const char *preprocessing; /* in words, on one line */
} kiln_vision_info;

/* ---- Detection ----
 * One thread at a time may run a detector or a classifier. */

typedef struct kiln_detector kiln_detector;

/* The top-left corner and the size, in pixels of the upright picture, and clipped to it. */
typedef struct kiln_box {
    int class_id;
    const char *label;
    float score;
    float x, y, width, height;
} kiln_box;

typedef struct kiln_boxes {
    const kiln_box *items; /* by falling score */
    int count;
} kiln_boxes;

/* Of the build options' batch sizes, the first is used. The model may be closed afterwards. Any
 * thread. */
KILN_API kiln_status kiln_detector_create(const kiln_model *model, const kiln_build_options *build,
                                          const kiln_vision_options *options,
                                          kiln_detector **out_detector);

/* A detector for one more thread, on the engine and the settings of the one that was created, which
 * must outlive it. Any thread, also while `original` runs. */
KILN_API kiln_status kiln_detector_share(const kiln_detector *original,
                                         kiln_detector **out_detector);

/* No other call may be using the detector. */
KILN_API void kiln_detector_destroy(kiln_detector *detector);

/* Any thread. */
KILN_API kiln_vision_info kiln_detector_describe(const kiln_detector *detector);

/* Takes any number of images, and fills one result for each. The boxes are the detector's, and are
 * valid until its next run. */
KILN_API kiln_status kiln_detector_run(kiln_detector *detector, const kiln_image *const *images,
                                       int count, kiln_boxes *results);

/* ---- Classification ---- */

typedef struct kiln_classifier kiln_classifier;

typedef struct kiln_class {
    int class_id;
    const char *label;
    float score; /* as the network gives it */
} kiln_class;

typedef struct kiln_classes {
    const kiln_class *items; /* by falling score */
    int count;
} kiln_classes;

/* These work as the detector's do. */
KILN_API kiln_status kiln_classifier_create(const kiln_model *model,
                                            const kiln_build_options *build,
                                            const kiln_vision_options *options,
                                            kiln_classifier **out_classifier);
KILN_API kiln_status kiln_classifier_share(const kiln_classifier *original,
                                           kiln_classifier **out_classifier);
KILN_API void kiln_classifier_destroy(kiln_classifier *classifier);
KILN_API kiln_vision_info kiln_classifier_describe(const kiln_classifier *classifier);
KILN_API kiln_status kiln_classifier_run(kiln_classifier *classifier,
                                         const kiln_image *const *images, int count,
                                         kiln_classes *results);

#ifdef __cplusplus
}
#endif

#endif
