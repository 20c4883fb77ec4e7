/* What the convolution kernels share. W holds the weights with the scale folded in, as
 * [phase][panel][DEPTH_ROOM][PANEL]: a column for each output channel, and a row for each tap and,
 * within it, each input channel of the group. */
#include "activation.h"
#include "window.h"

#define DEPTH (TAPS_H * TAPS_W * IN_PER_GROUP)

/* The constants of WIDTH neighbouring output channels. */
typedef struct {
    float bias[WIDTH], slope[WIDTH];
} channel_terms;

FUNCTION channel_terms load_terms(CONTEXT, int channel, int valid) {
    channel_terms terms;
    EACH (lane, WIDTH)
        terms.bias[lane] = terms.slope[lane] = 0.0f;
#ifdef BIAS_TYPE
    LOAD(terms.bias, BIAS, channel * BIAS_LANE, WIDTH, valid);
#endif
#ifdef SLOPE_TYPE
    LOAD(terms.slope, SLOPE, channel * SLOPE_LANE, WIDTH, valid);
#endif
    return terms;
}

/* Turns the sums of WIDTH channels at `p` into results, and stores the `valid` ones. */
FUNCTION void finish(CONTEXT, const float *sums, const channel_terms *terms, position p,
                     int valid) {
    float values[WIDTH];
#ifdef RESIDUAL_TYPE
    float residual[WIDTH];
    LOAD(residual, RESIDUAL, OFFSET(RESIDUAL, p), WIDTH, valid);
#endif
    EACH (lane, WIDTH) {
        const float slope = terms->slope[lane];
        float value = sums[lane] + terms->bias[lane];
#ifdef RESIDUAL_TYPE
        value = BEFORE_RESIDUAL(value) + residual[lane];
#endif
        values[lane] = ACTIVATE(value);
    }
    STORE(Y, OFFSET(Y, p), values, WIDTH, valid);
}
