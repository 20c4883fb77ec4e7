#include "measure/agreement.h"

#include <math.h>

/* Devices may treat denormal numbers as zero, which must not count against a tensor of them. */
#define SMALLEST_SCALE 1e-30

/* The columns of an SSD row. */
enum {
    PICTURE,
    CLASS,
    SCORE,
    ROW_WIDTH = 7
};

double kiln_value_at(kiln_values values, int64_t index) {
    switch (values.dtype) {
    case KILN_FLOAT32:
        return ((const float *)values.data)[index];
    case KILN_INT32:
        return ((const int32_t *)values.data)[index];
    case KILN_INT64:
        return (double)((const int64_t *)values.data)[index];
    default:
        return ((const uint8_t *)values.data)[index];
    }
}

double kiln_largest_magnitude(kiln_values values) {
    double largest = 0;
    for (int64_t i = 0; i < values.count; i++) {
        double magnitude = fabs(kiln_value_at(values, i));
        if (magnitude > largest && isfinite(magnitude))
            largest = magnitude;
    }
    return largest;
}

static double distance(double a, double b) {
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isnan(a - b) ? INFINITY : fabs(a - b);
}

static double scale_of(kiln_values expected) {
    double largest = kiln_largest_magnitude(expected);
    return largest > 0 ? fmax(largest, SMALLEST_SCALE) : 1;
}

double kiln_disagreement(kiln_values actual, kiln_values expected) {
    double worst = 0;
    for (int64_t i = 0; i < expected.count; i++) {
        double difference = distance(kiln_value_at(actual, i), kiln_value_at(expected, i));
        worst = difference > worst ? difference : worst;
    }
    return worst / scale_of(expected);
}

double kiln_disagreeing_share(kiln_values actual, kiln_values expected, double bound) {
    double allowed = bound * scale_of(expected);
    int64_t count = 0;
    for (int64_t i = 0; i < expected.count; i++)
        count += distance(kiln_value_at(actual, i), kiln_value_at(expected, i)) > allowed;
    return (double)count / (double)kiln_max(expected.count, 1);
}

typedef struct rows {
    const float (*items)[ROW_WIDTH];
    int64_t count;
} rows;

static rows real_rows(kiln_values values) {
    rows real = {values.data};
    while (real.count < values.count / ROW_WIDTH && real.items[real.count][PICTURE] != -1)
        real.count++;
    return real;
}

static double lowest_score(rows set, float picture) {
    double lowest = INFINITY;
    for (int64_t i = 0; i < set.count; i++)
        if (set.items[i][PICTURE] == picture)
            lowest = fmin(lowest, set.items[i][SCORE]);
    return lowest;
}

static double distance_to_set(const float *row, rows other) {
    /* The other side may have cut it at its lowest score. Scores are at most 1. */
    double nearest = fmin(distance(row[SCORE], lowest_score(other, row[PICTURE])), 1);
    for (int64_t i = 0; i < other.count; i++) {
        const float *candidate = other.items[i];
        if (candidate[PICTURE] != row[PICTURE] || candidate[CLASS] != row[CLASS])
            continue;
        double farthest = 0;
        for (int column = SCORE; column < ROW_WIDTH; column++)
            farthest = fmax(farthest, distance(row[column], candidate[column]));
        nearest = fmin(nearest, farthest);
    }
    return nearest;
}

double kiln_row_disagreement(kiln_values actual, kiln_values expected) {
    rows a = real_rows(actual), b = real_rows(expected);
    double worst = 0;
    for (int64_t i = 0; i < kiln_max(a.count, b.count); i++) {
        bool is_same = i < a.count && i < b.count;
        for (int column = 0; column < ROW_WIDTH && is_same; column++)
            is_same = distance(a.items[i][column], b.items[i][column]) == 0;
        if (!is_same && i < a.count)
            worst = fmax(worst, distance_to_set(a.items[i], b));
        if (!is_same && i < b.count)
            worst = fmax(worst, distance_to_set(b.items[i], a));
    }
    return worst;
}
