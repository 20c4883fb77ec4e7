/* Video, through the ffmpeg program. */
#ifndef KILN_VISION_VIDEO_H
#define KILN_VISION_VIDEO_H

#include "vision/image.h"

typedef struct kiln_video kiln_video;

/* Fails with KILN_UNAVAILABLE, saying what to install. */
kiln_status kiln_require_ffmpeg(void);

kiln_status kiln_video_open(const char *path, kiln_video **out_video);
/* Gives NULL at the end. A video that is damaged fails there, after all the frames that it has. */
kiln_status kiln_video_read(kiln_video *video, kiln_image **out_frame);

/* An MP4 at the frame rate of the video `original`. It appears only once it is committed. */
kiln_status kiln_video_create(const char *path, const char *original, int width, int height,
                              kiln_video **out_video);
kiln_status kiln_video_write(kiln_video *video, const kiln_image *frame);
kiln_status kiln_video_commit(kiln_video *video);

/* For both kinds, at any point. Accepts NULL. */
void kiln_video_close(kiln_video *video);

#endif
