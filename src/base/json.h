/* cJSON with kiln's failures, and with users' names made valid UTF-8. */
#ifndef KILN_BASE_JSON_H
#define KILN_BASE_JSON_H

#include "base/text.h"

#include <cjson/cJSON.h>

/* A document being written. Starts as {0}. After a failed allocation additions do nothing, so a
 * writer checks once, at the end. */
typedef struct kiln_json {
    cJSON *root;
    bool failed;
} kiln_json;

/* Each adds a value to `parent`: under `key` in an object, or with a NULL key to an array. The
 * first value of a document has a NULL parent, and is its root. */
cJSON *kiln_json_object(kiln_json *json, cJSON *parent, const char *key);
cJSON *kiln_json_array(kiln_json *json, cJSON *parent, const char *key);
void kiln_json_string(kiln_json *json, cJSON *parent, const char *key, const char *value);
/* NaN and infinities become null. */
void kiln_json_number(kiln_json *json, cJSON *parent, const char *key, double value);
void kiln_json_bool(kiln_json *json, cJSON *parent, const char *key, bool value);
void kiln_json_shape(kiln_json *json, cJSON *parent, const char *key, const kiln_shape *shape);
void kiln_json_shapes(kiln_json *json, cJSON *parent, const char *key, const kiln_shape *shapes,
                      int count);

/* Appends the document and a newline to `out`, and frees it. A failure is left in `out`. */
void kiln_json_finish(kiln_json *json, kiln_text *out);

/* The bytes need no terminator, and may start with a byte-order mark. A failure names the line.
 * The caller frees the result with cJSON_Delete. */
kiln_status kiln_json_parse(const void *bytes, size_t size, cJSON **out_root);
kiln_status kiln_json_read_file(const char *path, cJSON **out_root);

/* A member of `object`, which may be NULL. One that is absent or of another type is NULL or NaN. */
const char *kiln_json_get_string(const cJSON *object, const char *key);
double kiln_json_get_number(const cJSON *object, const char *key);
const cJSON *kiln_json_get_array(const cJSON *object, const char *key);

#endif
