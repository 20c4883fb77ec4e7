/* Settings and references, read as Darknet reads them: a number ends at the first junk. */
#include "base/text.h"
#include "import/darknet/darknet.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void reject(kiln_darknet *d, const kiln_cfg_setting *setting, const char *reason) {
    kiln_builder_fail(d->b, "%s=%.60s (line %d) %s", setting->key, setting->value, setting->line,
                      reason);
}

const char *kiln_darknet_text(kiln_darknet *d, const char *key, const char *fallback) {
    const kiln_cfg_setting *setting = kiln_cfg_find(d->section, key);
    return setting ? setting->value : fallback;
}

int kiln_darknet_int(kiln_darknet *d, const char *key, int fallback, int minimum) {
    const kiln_cfg_setting *setting = kiln_cfg_find(d->section, key);
    if (!setting)
        return fallback;
    char *end;
    long value = strtol(setting->value, &end, 10);
    if (end == setting->value)
        reject(d, setting, "is not a whole number");
    else if (value < minimum)
        reject(d, setting, "is too small");
    else if (value > KILN_DARKNET_MAX_SETTING)
        reject(d, setting, "is too large: the limit is 16777216");
    else
        return (int)value;
    return fallback;
}

bool kiln_darknet_flag(kiln_darknet *d, const char *key) {
    return kiln_darknet_int(d, key, 0, -KILN_DARKNET_MAX_SETTING) != 0;
}

float kiln_darknet_float(kiln_darknet *d, const char *key, float fallback) {
    const kiln_cfg_setting *setting = kiln_cfg_find(d->section, key);
    if (!setting)
        return fallback;
    char *end;
    float value = (float)kiln_parse_double(setting->value, &end);
    if (end != setting->value && isfinite(value))
        return value;
    reject(d, setting, "is not a number");
    return fallback;
}

int kiln_darknet_list(kiln_darknet *d, const char *key, const double **out_values) {
    *out_values = NULL;
    const kiln_cfg_setting *setting = kiln_cfg_find(d->section, key);
    if (!setting)
        return 0;
    int count = 1;
    for (const char *c = setting->value; *c; c++)
        count += *c == ',';
    double *values = KILN_NEW(d->scratch, double, count);
    if (!values) {
        kiln_builder_check(d->b, kiln_no_memory());
        return 0;
    }
    const char *item = setting->value;
    for (int i = 0; i < count; i++, item += strcspn(item, ",") + 1) {
        char *end;
        values[i] = kiln_parse_double(item, &end); /* an empty item is 0 */
        if ((end == item && *item && *item != ',') ||
            !(fabs(values[i]) <= KILN_DARKNET_MAX_SETTING)) {
            reject(d, setting, "is not a list of numbers");
            return 0;
        }
    }
    *out_values = values;
    return count;
}

void kiln_darknet_refuse(kiln_darknet *d, const char *key) {
    const kiln_cfg_setting *setting = kiln_cfg_find(d->section, key);
    if (setting && strcmp(setting->value, "0") != 0)
        kiln_builder_check(d->b, kiln_fail(KILN_UNSUPPORTED, "%s=%.60s (line %d) is not supported",
                                           key, setting->value, setting->line));
}

int kiln_darknet_resolve(kiln_darknet *d, const char *key, double reference) {
    int index = (int)reference < 0 ? d->index + (int)reference : (int)reference;
    if (index >= 0 && index < d->index)
        return index;
    kiln_builder_fail(d->b, "%s=%d refers to layer %d, which is not an earlier layer", key,
                      (int)reference, index);
    return -1;
}

int kiln_darknet_references(kiln_darknet *d, const char *key, const int **out_indices) {
    static const int input = -1;
    *out_indices = &input;
    const double *references;
    int count = kiln_darknet_list(d, key, &references);
    int *indices = KILN_NEW(d->scratch, int, count + 1);
    if (!count)
        kiln_builder_fail(d->b, "the setting '%s' is missing", key);
    if (!indices)
        kiln_builder_check(d->b, kiln_no_memory());
    if (!count || !indices)
        return 1;
    for (int i = 0; i < count; i++)
        indices[i] = kiln_darknet_resolve(d, key, references[i]);
    *out_indices = indices;
    return count;
}

kiln_tensor *kiln_darknet_read(kiln_darknet *d, int index) {
    kiln_tensor *x = d->layers[index].output;
    kiln_builder_check(d->b, KILN_APPEND(d->scratch, d->inputs, x));
    return x;
}

kiln_tensor *kiln_darknet_read_image(kiln_darknet *d, int index) {
    if (d->layers[index].why_not_image)
        return kiln_builder_fail(d->b, "%s", d->layers[index].why_not_image);
    kiln_tensor *x = kiln_darknet_read(d, index);
    if (x->shape.rank == 4)
        return x;
    return kiln_emit_reshape(d->b, x, KILN_SHAPE(x->shape.dims[0], x->shape.dims[1], 1, 1));
}

kiln_tensor *kiln_darknet_read_flat(kiln_darknet *d, int index) {
    kiln_tensor *x = kiln_darknet_read(d, index);
    int64_t length = kiln_shape_span(&x->shape, 1, x->shape.rank);
    return kiln_emit_reshape(d->b, x, KILN_SHAPE(x->shape.dims[0], length));
}
