/* Pictures with their right answers, read from the usual layouts. */
#ifndef KILN_VISION_DATASET_H
#define KILN_VISION_DATASET_H

#include "base/map.h"
#include "vision/inputs.h"
#include "vision/pipeline.h"

typedef struct kiln_true_box {
    int class_id;
    bool is_crowd;
    double x, y, width, height; /* the top-left corner, and the size */
} kiln_true_box;

typedef struct kiln_truth {
    int class_id;
    KILN_LIST(kiln_true_box) boxes;
    bool is_relative; /* the boxes are in fractions of the picture, not pixels */
} kiln_truth;

/* Starts as {.pipeline = pipeline}. The caller frees its arena. */
typedef struct kiln_dataset {
    const kiln_pipeline *pipeline;
    kiln_arena arena;
    kiln_inputs inputs;
    KILN_LIST(kiln_truth) truths; /* by input */
    int absent;                   /* pictures that the truth names, and the folder lacks */
    const char *first_absent;
    kiln_map classes_by_name; /* made when first needed */
} kiln_dataset;

/* For a classifier, `truth` is a val.txt. With NULL it is the folder's own val.txt, or else each
 * subfolder is a class. For a detector it is COCO's JSON, or a folder of YOLO's text files. With
 * NULL those lie beside the pictures, or in the matching `labels` folder. */
kiln_status kiln_dataset_read(kiln_dataset *dataset, const char *folder, const char *truth);

/* A val.txt, as a map from file names to their kiln_truth. */
kiln_status kiln_dataset_read_val(kiln_dataset *dataset, const char *path, kiln_map *out_truths);

/* ---- For the readers ---- */

/* The class with that label, or with a label that starts with that word; or -1. */
kiln_status kiln_dataset_find_class(kiln_dataset *dataset, const char *name, int *out_class);
/* Adds the picture `name` of the folder, or counts it as absent. */
kiln_status kiln_dataset_add_named(kiln_dataset *dataset, const char *folder, const char *name,
                                   kiln_truth truth);

kiln_status kiln_dataset_read_coco(kiln_dataset *dataset, const char *folder, const char *path);

/* The id that COCO's 2017 files give one of their 80 classes. */
int kiln_coco_category(int class_id);

#endif
