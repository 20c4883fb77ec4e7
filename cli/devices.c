/* kiln devices: what can be used here, and why the rest cannot. */
#include "command.h"

#include "measure/table.h"

#include <stdio.h>

typedef struct listing {
    kiln_table table;
    kiln_json json;
    cJSON *devices;
} listing;

/* `device` is NULL for one that cannot be used, and `text` is then the reason. */
static void add_row(listing *list, const char *id, const kiln_device *device, const char *text) {
    bool has_fp16 = device && device->has_fp16, prefers_fp16 = device && device->prefers_fp16;
    kiln_table_cell(&list->table, "%s", id);
    kiln_table_cell(&list->table, device ? "yes" : "no");
    kiln_table_color(&list->table, device ? KILN_GREEN : KILN_RED);
    kiln_table_cell(&list->table, "%s",
                    !device        ? "-"
                    : prefers_fp16 ? "fp16, fp32"
                    : has_fp16     ? "fp32, fp16"
                                   : "fp32");
    kiln_table_cell(&list->table, "%s", text);

    kiln_json *json = &list->json;
    cJSON *row = kiln_json_object(json, list->devices, NULL);
    kiln_json_string(json, row, "id", id);
    kiln_json_bool(json, row, "available", device != NULL);
    kiln_json_string(json, row, device ? "description" : "reason", text);
    kiln_json_bool(json, row, "is_gpu", device && device->is_gpu);
    kiln_json_bool(json, row, "has_fp16", has_fp16);
    kiln_json_bool(json, row, "prefers_fp16", prefers_fp16);
}

static void add_backend(listing *list, const kiln_backend *backend) {
    int count = 0;
    kiln_status failure = backend->count_devices(&count);
    if (failure || count == 0)
        add_row(list, backend->name, NULL, failure ? kiln_status_message(failure) : "no device");
    kiln_status_free(failure);
    for (int index = 0; index < count; index++) {
        kiln_device *device = NULL;
        char id[sizeof device->id];
        snprintf(id, sizeof id, "%s:%d", backend->name, index);
        failure = backend->open(&(kiln_device_options){.index = index}, &device);
        if (failure)
            add_row(list, id, NULL, kiln_status_message(failure));
        else
            add_row(list, device->id, device, device->description);
        kiln_status_free(failure);
        kiln_device_close(device);
    }
}

static kiln_status list_devices(kiln_call *call) {
    static const kiln_column columns[] = {
        {"Device", KILN_COLUMN_TEXT},
        {"Usable", KILN_COLUMN_TEXT},
        {"Precisions", KILN_COLUMN_TEXT},
        {"Description", KILN_COLUMN_WRAPPED},
        {0},
    };
    kiln_device *best;
    KILN_TRY(kiln_device_open(NULL, 0, NULL, &best));
    listing list = {.table = {.columns = columns, .uses_color = kiln_wants_color()}};
    cJSON *root = kiln_json_object(&list.json, NULL, NULL);
    kiln_json_string(&list.json, root, "auto", best->id);
    list.devices = kiln_json_array(&list.json, root, "devices");
    for (int i = 0; kiln_backends[i]; i++)
        add_backend(&list, kiln_backends[i]);

    kiln_text text = {0};
    kiln_table_finish(&list.table, &text);
    kiln_text_printf(&text, "\nThe default is %s.\n", best->id);
    kiln_device_close(best);
    return kiln_call_report(call, &text, &list.json);
}

const kiln_command kiln_devices_command = {
    .name = "devices",
    .summary = "List the devices that can be used here, and why the rest cannot",
    .details = "A device's default precision is listed first.",
    .shared = KILN_TAKES_JSON,
    .run = list_devices,
};
