/* What a source hands to the importer of its format. */
#ifndef KILN_IMPORT_FORMAT_H
#define KILN_IMPORT_FORMAT_H

#include "base/text.h"
#include "graph/builder.h"
#include "import/limits.h"
#include "import/source.h"

typedef struct kiln_import_job {
    const kiln_source *source;
    kiln_source_file model, weights; /* weights.bytes is NULL without a weights file */
    const kiln_import_options *options;
    kiln_builder *builder; /* of an empty graph */
    kiln_arena *scratch;   /* freed after the import */
    kiln_text *shape_note; /* see kiln_note_other_shape */
} kiln_import_job;

/* Each adds the inputs, layers and outputs, and names the file at fault in a failure. The source
 * then seeds and links the graph. */
kiln_status kiln_import_darknet(const kiln_import_job *job);
kiln_status kiln_import_caffe(const kiln_import_job *job);
kiln_status kiln_import_onnx(const kiln_import_job *job);

/* The shape that the options give for an input, or NULL. */
const kiln_shape *kiln_chosen_shape(const kiln_import_options *options, const char *input_name);

/* If the shapes differ past the batch, any failure of the import says so first: it is the likely
 * cause, as with a picture whose channels come last. */
void kiln_note_other_shape(const kiln_import_job *job, const char *input_name, kiln_shape chosen,
                           kiln_shape declared);

/* For formats whose own batch is a training setting: the options' batch, else the first chosen
 * shape's, else 1. */
int64_t kiln_chosen_batch(const kiln_import_options *options);

#endif
