/* Sorting numbers, and the statistics that need them sorted. */
#ifndef KILN_BASE_SORT_H
#define KILN_BASE_SORT_H

/* Ascending. Leaves each value once, and gives how many there then are. */
int kiln_sort_distinct(int *values, int count);

/* These take at least one value, and no NaN. */

/* Sorts the values ascending, and gives their median. */
double kiln_median(double *values, int count);

/* Interpolates between ascending values; `fraction` runs from 0 to 1. */
double kiln_quantile(const double *sorted, int count, double fraction);

#endif
