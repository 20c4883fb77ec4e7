#include "expectations.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef KILN_LIST(kiln_expectation) expectation_list;

/* Leaves the path NULL if the folder has no such file. */
static kiln_status find_file(kiln_call *call, const char *folder, const char *prefix,
                             const char *name, const char **out_path) {
    char *path = kiln_arena_printf(&call->arena, "%s/%s%s.npy", folder, prefix, name);
    *out_path = path && access(path, F_OK) == 0 ? path : NULL;
    return path ? NULL : kiln_no_memory();
}

kiln_status kiln_adopt_expected_input(kiln_call *call, const char *folder,
                                      kiln_input_files *inputs) {
    DIR *listing = opendir(folder);
    if (!listing)
        return kiln_fail(KILN_BAD_INPUT, "%s: cannot open the folder: %s", folder, strerror(errno));
    closedir(listing);
    if (inputs->count)
        return NULL;
    kiln_input_file file = {0};
    KILN_TRY(find_file(call, folder, "", "input", &file.path));
    if (!file.path)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "--expect needs the input that gave those results: --input X.npy, or "
                         "input.npy in %s",
                         folder);
    return KILN_APPEND(&call->arena, *inputs, file);
}

static kiln_status expect_if_present(kiln_call *call, const char *folder, kiln_port port,
                                     const char *file_name, expectation_list *list) {
    const char *path;
    KILN_TRY(find_file(call, folder, "expected.", file_name, &path));
    if (!path)
        KILN_TRY(find_file(call, folder, "", file_name, &path));
    if (!path)
        return NULL;
    kiln_npy array;
    kiln_blob *values;
    KILN_TRY(kiln_call_read_array(call, path, &array));
    KILN_TRY(kiln_npy_values(&array, KILN_FLOAT32, &values));
    KILN_TRY(kiln_call_keep(call, values));
    return KILN_APPEND(&call->arena, *list,
                       (kiln_expectation){port.name, port.tensor, array.shape, values->data});
}

static int compare_expectations(const void *a, const void *b) {
    const kiln_expectation *left = a, *right = b;
    int order = left->tensor->id - right->tensor->id;
    return order ? order : strverscmp(left->name, right->name);
}

static kiln_status expect_inner_tensors(kiln_call *call, const char *folder,
                                        const kiln_graph *graph, expectation_list *list) {
    for (size_t i = 0; i < graph->tensors_by_name.capacity; i++) {
        kiln_map_entry entry = graph->tensors_by_name.slots[i];
        kiln_tensor *tensor = entry.key ? entry.value : NULL;
        /* One with no readers may have been pruned. */
        if (!tensor || !tensor->producer || tensor->is_output || !tensor->readers.count)
            continue;
        const char *file_name = kiln_safe_file_name(&call->arena, entry.key);
        if (!file_name)
            return kiln_no_memory();
        KILN_TRY(expect_if_present(call, folder, (kiln_port){entry.key, tensor}, file_name, list));
    }
    return NULL;
}

kiln_status kiln_gather_expectations(kiln_call *call, const char *folder, kiln_verification *job) {
    const kiln_graph *graph = job->graph;
    expectation_list list = {0};
    const char *const *names;
    KILN_TRY(kiln_output_file_names(&call->arena, graph, &names));
    KILN_TRY(expect_inner_tensors(call, folder, graph, &list));
    const char *missing = NULL;
    for (int i = 0; i < graph->outputs.count; i++) {
        int before = list.count;
        KILN_TRY(expect_if_present(call, folder, graph->outputs.items[i], names[i], &list));
        missing = !missing && list.count == before ? names[i] : missing;
    }
    if (!list.count)
        return kiln_fail(KILN_BAD_INPUT, "%s has no file named after a tensor, such as %s.npy",
                         folder, missing ? missing : "NAME");
    if (missing)
        kiln_say("%s has no %s.npy, so not every output is compared with it", folder, missing);
    qsort(list.items, list.count, sizeof *list.items, compare_expectations);
    job->expectations = list.items;
    job->expectation_count = list.count;
    return NULL;
}
