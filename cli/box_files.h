/* The files that `kiln detect` writes: COCO's, YOLO's and KITTI's text, and drawn copies. */
#ifndef KILN_CLI_BOX_FILES_H
#define KILN_CLI_BOX_FILES_H

#include "picture_job.h"
#include "vision/video.h"

/* Each is NULL if it is not wanted. */
typedef struct kiln_box_paths {
    const char *coco, *yolo_folder, *kitti_folder, *drawn_folder;
} kiln_box_paths;

/* Starts as {job, paths}. */
typedef struct kiln_box_files {
    const kiln_picture_job *job;
    kiln_box_paths paths;
    const char **stems; /* by input: a name that no other input's results have */
    kiln_json_list coco;
    kiln_video *video; /* the drawn copy of input `video_input` */
    int video_input;
} kiln_box_files;

/* Names every result, and fails if one would replace an input. Writes nothing. */
kiln_status kiln_box_files_plan(kiln_box_files *files);
kiln_status kiln_box_files_open(kiln_box_files *files);
/* What can be written on any thread, and then what must be written in order. */
kiln_status kiln_box_files_write(const kiln_box_files *files, kiln_item *item);
kiln_status kiln_box_files_append(kiln_box_files *files, const kiln_item *item);
kiln_status kiln_box_files_commit(kiln_box_files *files);
void kiln_box_files_close(kiln_box_files *files);

#endif
