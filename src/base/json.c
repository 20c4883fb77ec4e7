#include "base/json.h"

#include "base/blob.h"
#include "base/utf8.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#define MAX_JSON_BYTES (1 << 30)

/* Takes `item`. */
static cJSON *add(kiln_json *json, cJSON *parent, const char *key, cJSON *item) {
    bool added = item && !json->failed;
    if (added && !json->root)
        json->root = item;
    else if (added)
        added = key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item);
    if (added)
        return item;
    json->failed = true;
    cJSON_Delete(item);
    return NULL;
}

cJSON *kiln_json_object(kiln_json *json, cJSON *parent, const char *key) {
    return add(json, parent, key, cJSON_CreateObject());
}

cJSON *kiln_json_array(kiln_json *json, cJSON *parent, const char *key) {
    return add(json, parent, key, cJSON_CreateArray());
}

void kiln_json_string(kiln_json *json, cJSON *parent, const char *key, const char *value) {
    kiln_text valid = {0};
    kiln_text_append_utf8(&valid, value);
    add(json, parent, key, valid.failed ? NULL : cJSON_CreateString(valid.data));
    kiln_text_free(&valid);
}

void kiln_json_number(kiln_json *json, cJSON *parent, const char *key, double value) {
    add(json, parent, key, isfinite(value) ? cJSON_CreateNumber(value) : cJSON_CreateNull());
}

void kiln_json_bool(kiln_json *json, cJSON *parent, const char *key, bool value) {
    add(json, parent, key, cJSON_CreateBool(value));
}

void kiln_json_shape(kiln_json *json, cJSON *parent, const char *key, const kiln_shape *shape) {
    cJSON *dims = kiln_json_array(json, parent, key);
    for (int i = 0; i < shape->rank; i++)
        kiln_json_number(json, dims, NULL, (double)shape->dims[i]);
}

void kiln_json_shapes(kiln_json *json, cJSON *parent, const char *key, const kiln_shape *shapes,
                      int count) {
    cJSON *list = kiln_json_array(json, parent, key);
    for (int i = 0; i < count; i++)
        kiln_json_shape(json, list, NULL, &shapes[i]);
}

void kiln_json_finish(kiln_json *json, kiln_text *out) {
    locale_t previous = uselocale(kiln_c_locale());
    char *printed = json->failed ? NULL : cJSON_Print(json->root);
    uselocale(previous);
    if (printed) {
        kiln_text_append(out, printed, strlen(printed));
        kiln_text_append(out, "\n", 1);
    } else {
        out->failed = true;
    }
    cJSON_free(printed);
    cJSON_Delete(json->root);
    *json = (kiln_json){0};
}

/* Says why cJSON stopped where it did. */
static kiln_status explain(const char *start, const char *stop) {
    size_t line = 1;
    int depth = 0;
    for (const char *c = start; c < stop; c++) {
        line += *c == '\n';
        depth += (*c == '[' || *c == '{') - (*c == ']' || *c == '}');
    }
    if (depth >= CJSON_NESTING_LIMIT)
        return kiln_fail(KILN_UNSUPPORTED, "line %zu: nesting is past the limit of %d levels", line,
                         CJSON_NESTING_LIMIT);
    return kiln_fail(KILN_BAD_INPUT, "line %zu: not valid JSON", line);
}

kiln_status kiln_json_parse(const void *bytes, size_t size, cJSON **out_root) {
    *out_root = NULL;
    if (size > MAX_JSON_BYTES)
        return kiln_fail(KILN_UNSUPPORTED, "is past the limit of 1 GB for a text file");
    const char *start = (const char *)bytes + kiln_bom_length(bytes, size);
    const char *end = (const char *)bytes + size, *stop = start;
    locale_t previous = uselocale(kiln_c_locale());
    errno = 0; /* cJSON fails alike on bad text and without memory */
    *out_root = cJSON_ParseWithLengthOpts(start, end - start, &stop, false);
    bool lacks_memory = !*out_root && errno == ENOMEM;
    uselocale(previous);
    if (lacks_memory)
        return kiln_no_memory();
    while (*out_root && stop < end && (unsigned char)*stop <= ' ')
        stop++;
    if (*out_root && stop == end)
        return NULL;
    cJSON_Delete(*out_root);
    *out_root = NULL;
    if (size >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0))
        return kiln_fail(KILN_BAD_INPUT, "is UTF-16 text; save it as UTF-8");
    return explain(start, stop);
}

kiln_status kiln_json_read_file(const char *path, cJSON **out_root) {
    *out_root = NULL;
    kiln_blob *file;
    KILN_TRY(kiln_blob_read_file(path, &file));
    kiln_status status = kiln_json_parse(file->data, file->size, out_root);
    kiln_blob_release(file);
    return kiln_annotate(status, "%s", path);
}

const char *kiln_json_get_string(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

double kiln_json_get_number(const cJSON *object, const char *key) {
    return cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

const cJSON *kiln_json_get_array(const cJSON *object, const char *key) {
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsArray(member) ? member : NULL;
}
