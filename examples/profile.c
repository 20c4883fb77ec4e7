/* Times a network, which needs no weights for that, and prints each step's share.
 *
 *     profile MODEL */
#include <kiln/kiln.h>

#include <stdio.h>

static void print_notice(void *stream, const char *message) {
    fprintf(stream, "%s\n", message);
}

static void print_profile(const kiln_profile *profile) {
    printf("%s on %s: %.4f ms\n", profile->model, profile->device, profile->latency.median);
    for (int i = 0; i < profile->step_count; i++)
        printf("%10.4f ms  %s\n", profile->steps[i].time_ms, profile->steps[i].name);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: profile MODEL\n", stderr);
        return 2;
    }
    kiln_build_options build = {.allow_seeded_weights = true,
                                .observer = {.notice = print_notice, .user = stderr}};
    kiln_profile_options measure = {.skip_ceilings = true};
    kiln_model *model = NULL;
    kiln_engine *engine = NULL;
    kiln_profile *profile = NULL;
    kiln_status status = kiln_model_open(argv[1], NULL, &model);
    if (!status)
        status = kiln_engine_build(model, &build, &engine);
    if (!status)
        status = kiln_engine_profile(engine, &measure, &profile);
    if (!status)
        print_profile(profile);

    int exit_status = status ? 1 : 0;
    if (status)
        fprintf(stderr, "%s\n", kiln_status_message(status));
    kiln_status_free(status);
    kiln_profile_free(profile);
    kiln_engine_destroy(engine);
    kiln_model_close(model);
    return exit_status;
}
