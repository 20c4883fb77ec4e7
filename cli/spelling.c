#include "spelling.h"

#include "base/shape.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum {
    LONGEST_NAME = 32,
    SHORTEST_PREFIX = 3,
    FARTHEST = 2,
};

/* Levenshtein's: letters added, dropped or changed, whatever their case. */
static size_t edit_distance(const char *typed, size_t typed_length, const char *name) {
    size_t row[LONGEST_NAME + 1], length = strnlen(name, LONGEST_NAME);
    for (size_t k = 0; k <= length; k++)
        row[k] = k;
    for (size_t i = 0; i < typed_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t k = 1; k <= length; k++) {
            size_t changed = diagonal + (tolower((unsigned char)typed[i]) != name[k - 1]);
            diagonal = row[k];
            row[k] = kiln_min(changed, kiln_min(row[k], row[k - 1]) + 1);
        }
    }
    return row[length];
}

void kiln_spelling_consider(kiln_spelling *spelling, const char *name) {
    size_t shared = kiln_min(spelling->length, strlen(name));
    size_t distance = edit_distance(spelling->typed, spelling->length, name);
    /* One that starts the other, such as `batch` and `batch-size`, is near too. */
    if (shared >= SHORTEST_PREFIX && strncasecmp(spelling->typed, name, shared) == 0)
        distance = kiln_min(distance, FARTHEST);
    if (distance > FARTHEST || distance >= shared)
        return;
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = name;
        spelling->distance = distance;
    }
}
