/* The making of a pipeline, shared by the files that each decide a part of it. A setting comes from
 * the first of these that has it: the caller, an engine file, an nvinfer file, the model. */
#ifndef KILN_VISION_SETUP_H
#define KILN_VISION_SETUP_H

#include "graph/builder.h"
#include "vision/pipeline.h"

typedef struct kiln_setup {
    kiln_pipeline *pipeline;
    const kiln_source *source;
    const kiln_nvinfer *nvinfer; /* or NULL */
    kiln_vision_options options; /* the caller's, then the engine file's */
    kiln_observer observer;
    kiln_builder builder; /* of the imported graph */
    bool is_channels_last;

    KILN_LIST(const char *) labels;
    const char *labels_origin;
    bool is_ultralytics; /* an ONNX detector that is laid out as YOLOv5 or YOLOv8 is */
} kiln_setup;

/* labels.c: reads the labels, if there are any; and later fits them to the count of classes. */
kiln_status kiln_setup_read_labels(kiln_setup *setup);
kiln_status kiln_setup_fit_labels(kiln_setup *setup);

/* outputs.c: settles the task and the classes, and gives the graph its new outputs. */
kiln_status kiln_setup_outputs(kiln_setup *setup);

/* box_rules.c: makes the pipeline a detector. Gives the lowest of the classes' thresholds, which is
 * all that the graph applies. */
kiln_status kiln_setup_box_rules(kiln_setup *setup, int classes, kiln_result_form form,
                                 float *out_threshold);

/* preprocessing.c: finds the input's size; and later settles the sampler, and gives the graph its
 * new inputs. */
kiln_status kiln_setup_measure_input(kiln_setup *setup);
kiln_status kiln_setup_inputs(kiln_setup *setup);

#endif
