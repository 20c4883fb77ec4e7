/* Lining two profiles up by their source layers, however each was fused. */
#ifndef KILN_MEASURE_COMPARE_H
#define KILN_MEASURE_COMPARE_H

#include "base/arena.h"
#include "base/json.h"

typedef KILN_LIST(const char *) kiln_name_list;

typedef struct kiln_saved_row {
    kiln_name_list layers; /* never empty: a row without layers stands under its own name */
    double time_ms;
} kiln_saved_row;

/* A profile as some tool saved it. */
typedef struct kiln_saved_profile {
    const char *description; /* the tool, and what else the file says of the run */
    KILN_LIST(kiln_saved_row) rows;
    double sum_ms;
    double latency_ms; /* NaN if the file has none */
    int batch;         /* 0 if it has none */
} kiln_saved_profile;

/* Reads kiln's JSON, tensorrt-time's profiler.json and results.json, or trtexec's profile. */
kiln_status kiln_read_saved_profile(const cJSON *root, kiln_arena *arena,
                                    kiln_saved_profile *out_profile);

/* The fewest rows of both profiles that stand for the same layers. */
typedef struct kiln_layer_group {
    kiln_name_list layers;
    int row_counts[2];
    double times_ms[2];
} kiln_layer_group;

typedef KILN_LIST(kiln_layer_group) kiln_layer_groups;

/* In the first profile's order, followed by what only the second has. */
kiln_status kiln_line_up(const kiln_saved_profile profiles[2], kiln_arena *arena,
                         kiln_layer_groups *out_groups);

#endif
