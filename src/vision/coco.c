/* COCO's annotation files. */
#include "base/json.h"
#include "vision/dataset.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int kiln_coco_category(int class_id) {
    static const int unused_ids[] = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
    int id = class_id + 1;
    for (size_t i = 0; i < KILN_COUNT_OF(unused_ids); i++)
        id += id >= unused_ids[i];
    return id;
}

/* An image or a category. */
typedef struct record {
    const cJSON *json, *id;
    kiln_truth truth; /* an image's boxes, or a category's class */
} record;

typedef struct table {
    record *records; /* by id, which is also the order in which COCO breaks ties of score */
    int count;
} table;

/* An id is a number or a string. */
static int compare_ids(const void *left, const void *right) {
    const cJSON *a = ((const record *)left)->id, *b = ((const record *)right)->id;
    if (cJSON_IsString(a) && cJSON_IsString(b))
        return strcmp(a->valuestring, b->valuestring);
    if (cJSON_IsString(a) || cJSON_IsString(b))
        return cJSON_IsString(a) ? 1 : -1;
    return (a->valuedouble > b->valuedouble) - (a->valuedouble < b->valuedouble);
}

static kiln_status read_table(kiln_arena *arena, const cJSON *root, const char *key,
                              table *out_table) {
    const cJSON *array = kiln_json_get_array(root, key), *item;
    if (!array)
        return kiln_fail(KILN_BAD_INPUT, "has no \"%s\" array, so it is not a COCO annotation file",
                         key);
    *out_table = (table){KILN_NEW(arena, record, cJSON_GetArraySize(array))};
    if (!out_table->records)
        return kiln_no_memory();
    cJSON_ArrayForEach(item, array) {
        const cJSON *id = cJSON_GetObjectItemCaseSensitive(item, "id");
        if (!id)
            return kiln_fail(KILN_BAD_INPUT, "%s[%d] has no id", key, out_table->count);
        out_table->records[out_table->count++] = (record){item, id};
    }
    qsort(out_table->records, out_table->count, sizeof(record), compare_ids);
    return NULL;
}

static record *find(const table *records, const cJSON *object, const char *key) {
    record wanted = {.id = cJSON_GetObjectItemCaseSensitive(object, key)};
    return wanted.id
               ? bsearch(&wanted, records->records, records->count, sizeof wanted, compare_ids)
               : NULL;
}

/* By name if every name is a label. Else a full set of categories is in the order of their ids. */
static kiln_status match_categories(kiln_dataset *dataset, const table *categories) {
    const char *unmatched = NULL;
    for (record *category = categories->records; category < categories->records + categories->count;
         category++) {
        const char *name = kiln_json_get_string(category->json, "name");
        KILN_TRY(kiln_dataset_find_class(dataset, name ? name : "", &category->truth.class_id));
        if (category->truth.class_id < 0 && !unmatched)
            unmatched = name ? name : "";
    }
    int classes = dataset->pipeline->info.class_count, background = dataset->pipeline->background;
    bool skips_background = background >= 0 && categories->count == classes - 1;
    if (unmatched && categories->count != classes && !skips_background)
        return kiln_fail(
            KILN_BAD_INPUT,
            "its %d categories do not match the model's %d classes, and '%.60s' is not a label%s",
            categories->count, classes, unmatched,
            dataset->pipeline->has_labels ? "" : "; give --labels");
    for (int i = 0; unmatched && i < categories->count; i++)
        categories->records[i].truth.class_id = i + (skips_background && i >= background);
    return NULL;
}

static kiln_status read_annotation(kiln_arena *arena, const cJSON *annotation, const table *images,
                                   const table *categories) {
    record *image = find(images, annotation, "image_id");
    record *category = find(categories, annotation, "category_id");
    if (!image || !category)
        return kiln_fail(KILN_BAD_INPUT, "its %s is not listed",
                         image ? "category_id" : "image_id");
    const cJSON *corner_and_size = kiln_json_get_array(annotation, "bbox");
    double box[4];
    for (int i = 0; i < 4; i++)
        if (!isfinite(box[i] = cJSON_GetNumberValue(cJSON_GetArrayItem(corner_and_size, i))))
            return kiln_fail(KILN_BAD_INPUT, "needs a bbox of four numbers");
    bool is_crowd = kiln_json_get_number(annotation, "iscrowd") > 0 ||
                    cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(annotation, "iscrowd"));
    return KILN_APPEND(
        arena, image->truth.boxes,
        (kiln_true_box){category->truth.class_id, is_crowd, box[0], box[1], box[2], box[3]});
}

static kiln_status read_document(kiln_dataset *dataset, const char *folder, const cJSON *root) {
    table images, categories;
    KILN_TRY(read_table(&dataset->arena, root, "images", &images));
    KILN_TRY(read_table(&dataset->arena, root, "categories", &categories));
    KILN_TRY(match_categories(dataset, &categories));
    const cJSON *annotations = kiln_json_get_array(root, "annotations"), *annotation;
    int index = 0;
    cJSON_ArrayForEach(annotation, annotations) {
        KILN_TRY(kiln_annotate(read_annotation(&dataset->arena, annotation, &images, &categories),
                               "annotations[%d]", index++));
    }
    for (const record *image = images.records; image < images.records + images.count; image++) {
        const char *name = kiln_json_get_string(image->json, "file_name");
        if (!name)
            return kiln_fail(KILN_BAD_INPUT, "an image has no file_name");
        KILN_TRY(kiln_dataset_add_named(dataset, folder, name, image->truth));
    }
    return NULL;
}

kiln_status kiln_dataset_read_coco(kiln_dataset *dataset, const char *folder, const char *path) {
    cJSON *root;
    KILN_TRY(kiln_json_read_file(path, &root));
    kiln_status status = read_document(dataset, folder, root);
    cJSON_Delete(root);
    return kiln_annotate(status, "%s", path);
}
