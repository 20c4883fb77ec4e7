/* Tells a model's format from its bytes, and explains files that are not what they should be. */
#ifndef KILN_IMPORT_IDENTIFY_H
#define KILN_IMPORT_IDENTIFY_H

#include "import/source.h"

typedef enum kiln_format {
    KILN_FORMAT_DARKNET,
    KILN_FORMAT_CAFFE,
    KILN_FORMAT_ONNX,
} kiln_format;

/* Fails on an empty file, a Git LFS pointer, a saved web page, an archive and the like. */
kiln_status kiln_refuse_impostor(const kiln_source_file *file);

/* `weights->bytes` may be NULL. */
kiln_status kiln_identify_format(const kiln_source_file *model, const kiln_source_file *weights,
                                 kiln_format *out_format);

/* As it was identified when the source was made. */
kiln_format kiln_source_format(const kiln_source *source);

#endif
