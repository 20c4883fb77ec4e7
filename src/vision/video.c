#include "vision/video.h"

#include "base/arena.h"
#include "base/file.h"
#include "vision/ppm.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct kiln_video {
    kiln_arena arena;
    const char *path;
    pid_t process; /* 0 once it has been waited for */
    /* Its standard input and output: a socket, which can be written without SIGPIPE. */
    FILE *channel;
    int messages; /* its standard error */
    kiln_output_file output;
};

/* A path goes to ffmpeg as `file:PATH`, so that it is never an option or an address. Nor may a
 * playlist inside the file lead to one. */
#define FFMPEG "ffmpeg", "-nostdin", "-v", "error"
#define FROM_FILE(url) "-protocol_whitelist", "file", "-i", url, "-map", "0:v:0"
#define FROM_FRAMES(size, rate) \
    "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", rate, "-i", "-"
/* Players want 4:2:0, which needs an even size. */
#define TO_MP4(url) \
    "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-f", "mp4", "-y", url

static kiln_status new_video(const char *path, kiln_video **out_video) {
    kiln_video *video = *out_video = calloc(1, sizeof *video);
    if (!video)
        return kiln_no_memory();
    video->messages = -1;
    video->path = kiln_arena_strdup(&video->arena, path);
    return video->path ? NULL : kiln_no_memory();
}

static int spawn(kiln_video *video, int channel, const char *const *arguments) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO && !error; descriptor++)
        error = posix_spawn_file_actions_adddup2(
            &actions, descriptor == STDERR_FILENO ? video->messages : channel, descriptor);
    if (!error)
        error = posix_spawnp(&video->process, arguments[0], &actions, NULL,
                             (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static kiln_status start(kiln_video *video, const char *const *arguments) {
    int ends[2];
    video->messages = memfd_create("ffmpeg", MFD_CLOEXEC);
    if (video->messages < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return kiln_fail(KILN_UNAVAILABLE, "cannot start ffmpeg: %s", strerror(errno));
    video->channel = fdopen(ends[0], "r");
    int error = video->channel ? spawn(video, ends[1], arguments) : errno;
    close(ends[1]);
    if (!video->channel)
        close(ends[0]);
    if (!error)
        return NULL;
    video->process = 0;
    if (error == ENOENT)
        return kiln_fail(KILN_UNAVAILABLE,
                         "video needs the ffmpeg program, which is not on the PATH; install it "
                         "(on Debian or Ubuntu: sudo apt-get install ffmpeg)");
    return kiln_fail(KILN_UNAVAILABLE, "cannot start ffmpeg: %s", strerror(error));
}

static int reap(kiln_video *video) {
    int result = 0;
    while (video->process && waitpid(video->process, &result, 0) < 0 && errno == EINTR)
        continue;
    video->process = 0;
    return result;
}

/* ffmpeg reports a truncated file, but exits with success. */
static kiln_status finish(kiln_video *video, kiln_code code) {
    shutdown(fileno(video->channel), SHUT_RDWR);
    int result = reap(video);
    char message[200] = {0};
    if (pread(video->messages, message, sizeof message - 1, 0) <= 0 && result == 0)
        return NULL;
    message[strcspn(message, "\r\n")] = '\0';
    return kiln_fail(code, "%s: ffmpeg: %s", video->path, message[0] ? message : "stopped early");
}

void kiln_video_close(kiln_video *video) {
    if (!video)
        return;
    if (video->process)
        kill(video->process, SIGKILL);
    reap(video);
    if (video->channel)
        fclose(video->channel);
    if (video->messages >= 0)
        close(video->messages);
    kiln_output_file_discard(&video->output);
    kiln_arena_free(&video->arena);
    free(video);
}

static kiln_status close_on_failure(kiln_status status, kiln_video **video) {
    if (status) {
        kiln_video_close(*video);
        *video = NULL;
    }
    return status;
}

kiln_status kiln_require_ffmpeg(void) {
    kiln_video *probe;
    kiln_status status = new_video("ffmpeg", &probe);
    if (!status)
        status = start(probe, (const char *[]){"ffmpeg", "-version", NULL});
    kiln_video_close(probe);
    return status;
}

/* ---- Reading ---- */

/* Each PPM frame gives its own size, after any rotation. YUV4MPEG's header gives the frame rate. */
static kiln_status start_reading(const char *path, bool only_header, kiln_video **out_video) {
    KILN_TRY(new_video(path, out_video));
    const char *url = kiln_arena_printf(&(*out_video)->arena, "file:%s", path);
    if (!url)
        return kiln_no_memory();
    const char *frames[] = {FFMPEG, FROM_FILE(url), "-vsync", "passthrough", "-pix_fmt", "rgb24",
                            "-c:v", "ppm",          "-f",     "image2pipe",  "-",        NULL};
    const char *header[] = {FFMPEG, FROM_FILE(url), "-frames:v",    "1", "-pix_fmt",
                            "gray", "-f",           "yuv4mpegpipe", "-", NULL};
    return start(*out_video, only_header ? header : frames);
}

kiln_status kiln_video_open(const char *path, kiln_video **out_video) {
    return close_on_failure(start_reading(path, false, out_video), out_video);
}

kiln_status kiln_video_read(kiln_video *video, kiln_image **out_frame) {
    *out_frame = NULL;
    kiln_ppm_header header;
    if (!kiln_read_ppm_header(video->channel, &header))
        return finish(video, KILN_BAD_INPUT);
    KILN_TRY(kiln_annotate(kiln_image_create(header.width, header.height, out_frame), "%s",
                           video->path));
    if (fread((*out_frame)->pixels, kiln_image_row_bytes(*out_frame), header.height,
              video->channel) == (size_t)header.height)
        return NULL;
    kiln_image_free(*out_frame);
    *out_frame = NULL;
    return finish(video, KILN_BAD_INPUT);
}

/* ---- Writing ---- */

/* As "30000:1001". */
static kiln_status read_frame_rate(const char *path, char out_rate[32]) {
    kiln_video *probe;
    kiln_status status = start_reading(path, true, &probe);
    if (!status && fscanf(probe->channel, "YUV4MPEG2 W%*u H%*u F%31[0-9:]", out_rate) != 1)
        status = kiln_fail(KILN_BAD_INPUT, "%s: ffmpeg does not give its frame rate", path);
    kiln_video_close(probe);
    return status;
}

static kiln_status start_writing(kiln_video *video, const char *original, int width, int height) {
    char rate[32];
    KILN_TRY(read_frame_rate(original, rate));
    KILN_TRY(kiln_output_file_open(video->path, &video->output));
    const char *size = kiln_arena_printf(&video->arena, "%dx%d", width, height);
    const char *url = kiln_arena_printf(
        &video->arena, "file:%s", video->output.temporary ? video->output.temporary : video->path);
    if (!size || !url)
        return kiln_no_memory();
    return start(video, (const char *[]){FFMPEG, FROM_FRAMES(size, rate), TO_MP4(url), NULL});
}

kiln_status kiln_video_create(const char *path, const char *original, int width, int height,
                              kiln_video **out_video) {
    kiln_status status = new_video(path, out_video);
    return close_on_failure(status ? status : start_writing(*out_video, original, width, height),
                            out_video);
}

kiln_status kiln_video_write(kiln_video *video, const kiln_image *frame) {
    size_t size = kiln_image_row_bytes(frame) * frame->height;
    for (size_t done = 0; done < size;) {
        ssize_t sent =
            send(fileno(video->channel), frame->pixels + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            KILN_TRY(finish(video, KILN_IO_ERROR));
            return kiln_fail(KILN_IO_ERROR, "%s: ffmpeg stopped early", video->path);
        }
        done += sent < 0 ? 0 : (size_t)sent;
    }
    return NULL;
}

kiln_status kiln_video_commit(kiln_video *video) {
    KILN_TRY(finish(video, KILN_IO_ERROR));
    return kiln_output_file_commit(&video->output);
}
