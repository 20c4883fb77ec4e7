/* Typed reads of one block of a prototxt. A bad value is recorded as the builder's failure, and the
 * fallback is returned in its place. */
#ifndef KILN_IMPORT_CAFFE_SETTINGS_H
#define KILN_IMPORT_CAFFE_SETTINGS_H

#include "graph/builder.h"
#include "import/caffe/prototxt.h"

typedef struct kiln_block {
    kiln_builder *b;
    kiln_field *message; /* NULL if absent, which reads as empty */
    int64_t batch;       /* what `$#batch_size#$` stands for */
} kiln_block;

/* Repeated fields: the first of that name, and the one after `field`. NULL at the end. */
kiln_field *kiln_block_first(kiln_block block, const char *key);
kiln_field *kiln_field_next(const kiln_field *field);
int kiln_block_count(kiln_block block, const char *key);

/* One field's value. An integer lies between `minimum` and 2^31 - 1. */
const char *kiln_field_text(kiln_block block, const kiln_field *field);
int kiln_field_int(kiln_block block, const kiln_field *field, int minimum);
float kiln_field_float(kiln_block block, const kiln_field *field);
kiln_block kiln_field_block(kiln_block block, kiln_field *field);

/* Fields that may be given once. */
bool kiln_block_has(kiln_block block, const char *key);
const char *kiln_block_text(kiln_block block, const char *key, const char *fallback);
int kiln_block_int(kiln_block block, const char *key, int fallback, int minimum);
float kiln_block_float(kiln_block block, const char *key, float fallback);
bool kiln_block_bool(kiln_block block, const char *key, bool fallback);
kiln_block kiln_block_child(kiln_block block, const char *key);
/* `names` lists the values from 0 up, between spaces. */
int kiln_block_enum(kiln_block block, const char *key, const char *names, int fallback);
/* An axis of `x`, which may count from the end. */
int kiln_block_axis(kiln_block block, const char *key, int fallback, const kiln_tensor *x);
/* A block of nothing but `dim` fields, each at least `minimum`. */
kiln_shape kiln_block_dims(kiln_block block, int minimum);

/* Fails on a field that was not read, unless it is known not to change the result. */
void kiln_block_refuse_unread(kiln_block block);

/* Equal but for letter case and underscores, as INNER_PRODUCT and InnerProduct are. */
bool kiln_same_word(const char *a, const char *b);

#endif
