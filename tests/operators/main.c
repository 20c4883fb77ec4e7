/* Runs the table of operator cases on one device, at each of its precisions, against the reference
 * kernels.
 *
 *   test_operators [DEVICE [TEXT] [K/N] [--threads=N] [--tune] [--verbose]]
 *
 * TEXT keeps the cases whose names hold it, such as "conv" or "embedded fp16". K/N keeps the Kth of
 * every N of those. */
#include "operators/case.h"
#include "support/expect.h"
#include "support/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct suite {
    kiln_device *device;
    const char *filter;
    long shard, shard_count;
    int threads;
    bool tunes, is_verbose;
    int matched, ran, failed;
} suite;

static bool parse_shard(const char *text, suite *s) {
    char *slash, *end;
    long shard = strtol(text, &slash, 10);
    if (*slash != '/')
        return false;
    long count = strtol(slash + 1, &end, 10);
    if (*end || shard < 1 || shard > count)
        return false;
    s->shard = shard - 1;
    s->shard_count = count;
    return true;
}

static void parse_argument(const char *text, suite *s) {
    if (strcmp(text, "--tune") == 0)
        s->tunes = true;
    else if (strcmp(text, "--verbose") == 0)
        s->is_verbose = true;
    else if (strncmp(text, "--threads=", 10) == 0)
        s->threads = (int)strtol(text + 10, NULL, 10);
    else if (!parse_shard(text, s))
        s->filter = text;
}

static void report(suite *s, const char *name, kiln_status status) {
    if (status)
        printf("FAILED %s\n    %s\n", name, kiln_status_message(status));
    s->failed += status != NULL;
    kiln_status_free(status);
}

static void run_graph(suite *s, const char *case_name, const kiln_graph *graph, bool is_embedded) {
    for (int is_half = 0; is_half <= s->device->has_fp16; is_half++) {
        char name[512];
        snprintf(name, sizeof name, "%s: %s %s", case_name, is_embedded ? "embedded" : "alone",
                 is_half ? "fp16" : "fp32");
        if (!strstr(name, s->filter) || s->matched++ % s->shard_count != s->shard)
            continue;
        if (s->is_verbose)
            printf("%s\n", name);
        kiln_compile_options options = {
            .precision = is_half ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32,
            .skip_tuning = !s->tunes,
        };
        report(s, name, kiln_test_check(s->device, graph, &options));
        s->ran++;
    }
}

/* Returns whether embedding would make a difference. */
static bool run_case(suite *s, const operator_case *test, bool is_embedded) {
    kiln_builder b = {0};
    case_builder c = {&b, is_embedded};
    kiln_status status = case_build(test, &c);
    if (status)
        report(s, test->name, status);
    else
        run_graph(s, test->name, b.graph, is_embedded);
    kiln_graph_destroy(b.graph);
    return c.has_feature_map;
}

int main(int argc, char **argv) {
    suite s = {.filter = "", .shard_count = 1, .threads = 1};
    for (int i = 2; i < argc; i++)
        parse_argument(argv[i], &s);
    setvbuf(stdout, NULL, _IOLBF, 0);

    kiln_status status =
        kiln_test_open_device(argc > 1 ? argv[1] : "reference", s.threads, &s.device);
    if (status) {
        int result = kiln_status_code(status) == KILN_UNAVAILABLE ? KILN_TEST_SKIPPED : 2;
        printf("%s\n", kiln_status_message(status));
        kiln_status_free(status);
        return result;
    }
    for (size_t i = 0; case_families[i]; i++)
        for (const operator_case *test = case_families[i]; test->name; test++)
            if (run_case(&s, test, false))
                run_case(&s, test, true);
    printf("%s: %d cases ran, %d failed\n", s.device->id, s.ran, s.failed);
    s.device->backend->close(s.device);
    return s.failed || !s.ran;
}
