/* Reading engine files, which docs/formats.md lays out. kiln_engine_save writes them. */
#ifndef KILN_ENGINE_FILE_H
#define KILN_ENGINE_FILE_H

#include "engine/model.h"

/* Whether the bytes start as an engine file does, even one that is cut short. */
bool kiln_is_engine_file(const kiln_blob *file);

/* Checks the whole file, and fills an empty model. After a failure it can only be closed. */
kiln_status kiln_engine_file_read(kiln_blob *file, kiln_model *model);

#endif
