/* Local response normalisation of X, if the host has defined its window. */
#include "operands.h"

#ifdef BEFORE
#define FIRST_CHUNK (-CEIL_DIV(BEFORE, CHUNK))
#define END_CHUNK CEIL_DIV(WIDTH + AFTER, CHUNK)

/* Gives WIDTH channels from `channel` on, which lie at `offset`. It reads chunks of CHUNK channels
 * as far as the window reaches. Both divide the number of channels. */
FUNCTION void load_normalized(CONTEXT, float *values, int offset, int channel, bool is_wanted) {
    float sums[WIDTH], subtracted = 0.0f;
    LOAD(values, X, offset, WIDTH, is_wanted ? WIDTH : 0);
    if (SUBTRACTED_CHANNEL >= 0)
        LOAD(&subtracted, X, offset + (SUBTRACTED_CHANNEL - channel) * X_S1, 1, is_wanted);
    EACH (lane, WIDTH)
        sums[lane] = 0.0f;
#if END_CHUNK - FIRST_CHUNK <= 24
    UNROLL
#endif
    for (int start = FIRST_CHUNK * CHUNK; start < END_CHUNK * CHUNK; start += CHUNK) {
        float chunk[CHUNK];
        const bool exists = is_within(start, WIDTH) || is_within(channel + start, X_D1);
        LOAD(chunk, X, offset + start * X_S1, CHUNK, is_wanted && exists ? CHUNK : 0);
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
}
#endif
