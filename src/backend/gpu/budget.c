/* Compiling is most of a build, so a network gets only so many candidates in all. They go where the
 * time is. A contest's n-th candidate is taken to gain its time over n * (n - 1), which is what one
 * more draw adds to the best of several. */
#include "backend/gpu/contest.h"

#include <math.h>

#define FIXED_US 0.9            /* of any step's time, whichever kernel wins */
#define LEAST_GAIN (1 / 3000.0) /* of the network's time, for a candidate to be worth compiling */
enum {
    USUAL_BUDGET = 256,
    LEAST_PER_CONTEST = 3, /* on average, in a network of very many shapes */
    /* Where compiling cannot use several cores. */
    SERIAL_PER_CONTEST = 2,
    SERIAL_SPARE = 8,
};

static double stake_us(const kiln_gpu_contest *c) {
    return c->uses * fmax(c->task->candidates.items[0].estimate_us - FIXED_US, 0.1);
}

/* Lets in every candidate that would gain at least this much, and counts them. */
static int set_quotas(kiln_gpu_contest *const *contests, int count, double least_gain_us) {
    int total = 0;
    for (int i = 0; i < count; i++) {
        kiln_gpu_contest *c = contests[i];
        double worthwhile = 0.5 + sqrt(0.25 + stake_us(c) / least_gain_us);
        c->quota = (int)fmin(worthwhile, c->task->candidates.count);
        total += c->was_cached ? 0 : c->quota;
    }
    return total;
}

void kiln_gpu_share_budget(const kiln_gpu_device *device, kiln_gpu_contest *const *contests,
                           int count) {
    double least_gain_us = 0;
    for (int i = 0; i < count; i++)
        least_gain_us += LEAST_GAIN * stake_us(contests[i]);
    int64_t budget = device->compiles_serially ? SERIAL_SPARE + SERIAL_PER_CONTEST * count
                                               : kiln_max(USUAL_BUDGET, LEAST_PER_CONTEST * count);
    while (set_quotas(contests, count, least_gain_us) > budget)
        least_gain_us *= 1.05;
}
