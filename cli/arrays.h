/* The .npy files that commands read as inputs, and the files that outputs are named after. */
#ifndef KILN_CLI_ARRAYS_H
#define KILN_CLI_ARRAYS_H

#include "base/npy.h"
#include "command.h"

typedef struct kiln_input_file {
    const char *name; /* NULL for the only input */
    const char *path;
    kiln_npy array;
} kiln_input_file;

typedef KILN_LIST(kiln_input_file) kiln_input_files;

/* kiln_input_files: --input [NAME=]X.npy, repeatable. */
kiln_option_parser kiln_option_input;

/* Reads a file's header. The call keeps the file. */
kiln_status kiln_call_read_array(kiln_call *call, const char *path, kiln_npy *out_array);

/* Reads the files' headers, and makes their shapes those of the build. */
kiln_status kiln_call_open_inputs(kiln_call *call, kiln_input_files *files);

/* The values for each of the graph's inputs, in its type. The call keeps them. */
kiln_status kiln_call_load_inputs(kiln_call *call, const kiln_input_files *files,
                                  const kiln_graph *graph, const void *const **out_inputs);

/* A tensor's name as part of a file's: no slash, and not too long. NULL without memory. */
char *kiln_safe_file_name(kiln_arena *arena, const char *name);

/* The same for each of the graph's outputs, made distinct. */
kiln_status kiln_output_file_names(kiln_arena *arena, const kiln_graph *graph,
                                   const char *const **out_names);

#endif
