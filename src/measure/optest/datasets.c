/* nntest's datasets: folders of JSON files, each of which maps one case's variables to numbers. */
#include "import/paths.h"
#include "measure/optest/nntest.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_FOLDER_DEPTH = 4 /* which also ends a loop of links */
};

/* Stands for LSTM among the operators. */
#define NOT_OFFERED ((kiln_case_op)(KILN_CASE_OP_COUNT + 1))

typedef struct clue {
    const char *text;
    kiln_case_op op;
} clue;

/* In a folder's name. One that is part of another comes after it. */
static const clue folder_clues[] = {
    {"depthwiseconv", KILN_CASE_DEPTHWISECONV},
    {"fullyconnected", KILN_CASE_FULLYCONNECTED},
    {"resizebilinear", KILN_CASE_RESIZEBILINEAR},
    {"reshape", KILN_CASE_RESHAPE},
    {"softmax", KILN_CASE_SOFTMAX},
    {"avgpool", KILN_CASE_AVGPOOL},
    {"maxpool", KILN_CASE_MAXPOOL},
    {"gemm", KILN_CASE_GEMM},
    {"conv", KILN_CASE_CONV},
};

/* At the start of a variable's name. These operators cannot be mistaken. */
static const clue variable_clues[] = {
    {"CK_CONV_", KILN_CASE_CONV}, {"CK_DEPTHWISE_", KILN_CASE_DEPTHWISECONV},
    {"CK_GEMM_", KILN_CASE_GEMM}, {"CK_POOL_", KILN_CASE_AVGPOOL},
    {"CK_LSTM_", NOT_OFFERED},
};

typedef struct reader {
    kiln_arena *arena;
    kiln_case_op fallback;
    kiln_op_cases *cases;
    int *skipped;
} reader;

static bool has_variable(const cJSON *dataset, const char *prefix) {
    for (const cJSON *item = dataset->child; item; item = item->next)
        if (strncmp(item->string, prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

static kiln_case_op find_operator(const reader *r, const cJSON *dataset, const char *folder) {
    kiln_case_op named = r->fallback;
    for (int i = KILN_COUNT_OF(folder_clues) - 1; i >= 0; i--)
        if (strcasestr(folder, folder_clues[i].text))
            named = folder_clues[i].op;
    for (size_t i = 0; i < KILN_COUNT_OF(variable_clues); i++) {
        kiln_case_op op = variable_clues[i].op;
        if (has_variable(dataset, variable_clues[i].text))
            return op == KILN_CASE_AVGPOOL && named == KILN_CASE_MAXPOOL ? named : op;
    }
    return named;
}

/* The name of the folder that holds a file, wherever the path starts. */
static const char *folder_name(kiln_arena *arena, const char *file) {
    const char *folder = kiln_path_beside(arena, file, ".");
    char *whole = folder ? realpath(folder, NULL) : NULL;
    const char *name = kiln_arena_strdup(arena, whole ? kiln_base_name(whole) : "");
    free(whole);
    return folder ? name : NULL;
}

static kiln_status add_case(reader *r, const char *path, const cJSON *dataset) {
    if (!cJSON_IsObject(dataset) || !has_variable(dataset, "CK_"))
        return kiln_fail(KILN_BAD_INPUT, "expected an object of CK_ variables, as nntest has them");
    const char *folder = folder_name(r->arena, path);
    if (!folder)
        return kiln_no_memory();
    kiln_case_op op = find_operator(r, dataset, folder);
    if (op == KILN_CASE_OP_COUNT)
        return kiln_fail(KILN_BAD_INPUT, "neither its variables nor its folder's name tell the "
                                         "operator; name one before the path");
    if (op == NOT_OFFERED) {
        ++*r->skipped;
        return NULL;
    }
    kiln_nntest_variables variables = {dataset};
    kiln_op_case c = kiln_nntest_case(&variables, op, KILN_NNTEST_CONV_SIDE);
    KILN_TRY(variables.status);
    c.name = kiln_arena_printf(r->arena, "%s/%s", folder, kiln_base_name(path));
    return c.name ? KILN_APPEND(r->arena, *r->cases, c) : kiln_no_memory();
}

static kiln_status read_file(reader *r, const char *path) {
    cJSON *dataset;
    KILN_TRY(kiln_json_read_file(path, &dataset));
    kiln_status status = add_case(r, path, dataset);
    cJSON_Delete(dataset);
    return kiln_annotate(status, "%s", path);
}

/* CK keeps its own JSON files in hidden folders. */
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static kiln_status read_folder(reader *r, const char *folder, int depth) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0)
        return kiln_fail(KILN_BAD_INPUT, "%s: cannot list: %s", folder, strerror(errno));
    kiln_status status = NULL;
    for (int i = 0; i < count && !status; i++) {
        const char *path = kiln_path_inside(r->arena, folder, entries[i]->d_name);
        if (!path)
            status = kiln_no_memory();
        else if (kiln_is_folder(path))
            status = depth < MAX_FOLDER_DEPTH ? read_folder(r, path, depth + 1) : NULL;
        else if (kiln_has_extension(path, "json"))
            status = read_file(r, path);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

kiln_status kiln_add_dataset_cases(kiln_arena *arena, const char *path, kiln_case_op fallback,
                                   kiln_op_cases *cases, int *skipped) {
    reader r = {arena, fallback, cases, skipped};
    int before = cases->count + *skipped;
    KILN_TRY(kiln_is_folder(path) ? read_folder(&r, path, 0) : read_file(&r, path));
    if (cases->count + *skipped == before)
        return kiln_fail(KILN_BAD_INPUT, "%s: the folder holds no JSON files", path);
    return NULL;
}
