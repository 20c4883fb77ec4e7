#include "base/sort.h"

#include <stdlib.h>

static int compare_ints(const void *a, const void *b) {
    int left = *(const int *)a, right = *(const int *)b;
    return (left > right) - (left < right);
}

int kiln_sort_distinct(int *values, int count) {
    if (count < 2)
        return count;
    qsort(values, count, sizeof *values, compare_ints);
    int distinct = 1;
    for (int i = 1; i < count; i++)
        if (values[i] != values[distinct - 1])
            values[distinct++] = values[i];
    return distinct;
}

static int compare_doubles(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double kiln_median(double *values, int count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return kiln_quantile(values, count, 0.5);
}

double kiln_quantile(const double *sorted, int count, double fraction) {
    double position = fraction * (count - 1);
    int below = (int)position;
    if (position == below || sorted[below] == sorted[below + 1]) /* they may be infinite */
        return sorted[below];
    return sorted[below] + (sorted[below + 1] - sorted[below]) * (position - below);
}
