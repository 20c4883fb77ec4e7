/* Local response normalisation. A thread computes WIDTH channels of one pixel, from chunks of CHUNK
 * channels that reach as far as the window does. Both divide the number of channels. */
#include "operands.h"

#define FIRST_CHUNK (-CEIL_DIV(BEFORE, CHUNK))
#define END_CHUNK CEIL_DIV(WIDTH + AFTER, CHUNK)

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    AWAIT_INPUTS();
    if (item >= ITEM_COUNT)
        return;
    float values[WIDTH], sums[WIDTH], subtracted = 0.0f;
    LOAD(values, X, OFFSET(X, p), WIDTH, WIDTH);
    if (SUBTRACTED_CHANNEL >= 0)
        LOAD(&subtracted, X, OFFSET_NCHW(X, p.at[0], SUBTRACTED_CHANNEL, p.at[2], p.at[3]), 1, 1);
    EACH (lane, WIDTH)
        sums[lane] = 0.0f;
#if END_CHUNK - FIRST_CHUNK <= 24
    UNROLL
#endif
    for (int start = FIRST_CHUNK * CHUNK; start < END_CHUNK * CHUNK; start += CHUNK) {
        float chunk[CHUNK];
        const bool exists = is_within(start, WIDTH) || is_within(p.at[1] + start, X_D1);
        LOAD(chunk, X, OFFSET(X, p) + start * X_S1, CHUNK, exists ? CHUNK : 0);
        EACH (lane, WIDTH) {
            EACH (i, CHUNK) {
                if (start + i >= lane - BEFORE && start + i <= lane + AFTER)
                    sums[lane] += chunk[i] * chunk[i];
            }
        }
    }
    EACH (lane, WIDTH) {
        const float base = BIAS + ALPHA * (sums[lane] - subtracted * subtracted);
        values[lane] *= BETA == floor(BETA) ? pow(base, -BETA) : fast_exp2(-BETA * fast_log2(base));
    }
    STORE(Y, OFFSET(Y, p), values, WIDTH, WIDTH);
}
