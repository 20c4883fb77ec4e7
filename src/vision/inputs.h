/* Finding the pictures and videos that a person means. */
#ifndef KILN_VISION_INPUTS_H
#define KILN_VISION_INPUTS_H

#include "base/arena.h"

typedef struct kiln_input {
    const char *path;
    bool is_video;
} kiln_input;

typedef KILN_LIST(kiln_input) kiln_inputs;
typedef KILN_LIST(const char *) kiln_paths;

typedef enum kiln_input_kind {
    KILN_INPUT_UNKNOWN, /* missing, too, or a pipe */
    KILN_INPUT_PICTURE,
    KILN_INPUT_VIDEO,
    KILN_INPUT_FOLDER,
    KILN_INPUT_LIST,
} kiln_input_kind;

/* By content, or where that says nothing, by extension. */
kiln_input_kind kiln_input_kind_of(const char *path);

/* Appends a folder's pictures and videos, by name, and its subfolders to a list that may be NULL.
 * Hidden files are left out. */
kiln_status kiln_list_folder(kiln_arena *arena, const char *folder, kiln_inputs *inputs,
                             kiln_paths *subfolders);

/* Appends a file, a folder's files, or those that a list file names. A file that is no picture is
 * appended too, and fails when its turn comes. Borrows `path`. */
kiln_status kiln_add_inputs(kiln_arena *arena, const char *path, const kiln_observer *observer,
                            kiln_inputs *inputs);

#endif
