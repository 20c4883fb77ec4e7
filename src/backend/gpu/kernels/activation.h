/* The functions that kiln_gpu_define_activation's expressions call. Their parameters are constants,
 * so tests of those cost nothing. */

#define LOG2_OF_E 1.442695041f

FUNCTION float prelu(float x, float slope) {
    return x > 0.0f ? x : x * slope;
}

FUNCTION float leaky(float x, float slope) {
    return slope <= 1.0f ? fmax(x, x * slope) : fmin(x, x * slope);
}

FUNCTION float clip(float x, float low, float high) {
    return at_most(at_least(x, low), high);
}

FUNCTION float sigmoid(float x) {
    return fast_reciprocal(1.0f + fast_exp2(x * -LOG2_OF_E));
}

FUNCTION float swish(float x, float sharpness) {
    return x * fast_reciprocal(1.0f + fast_exp2(x * (sharpness * -LOG2_OF_E)));
}

/* With e = exp(x), tanh(softplus(x)) is n / (n + 2) for n = e * (e + 2). Past 2^30 that is 1. */
FUNCTION float mish(float x) {
    float e = fast_exp2(fmin(x * LOG2_OF_E, 30.0f)), n = e * (e + 2.0f);
    return x * (n * fast_reciprocal(n + 2.0f));
}

FUNCTION float hard_swish(float x, float slope, float offset) {
    return x * fmin(fmax(x * slope + offset, 0.0f), 1.0f);
}

FUNCTION float elu(float x, float alpha) {
    return x >= 0.0f ? x : alpha * expm1(x);
}

/* The normal distribution's tail is Abramowitz and Stegun's 26.2.17, good to 1e-7. That takes under
 * half the instructions of erf, and no branch. */
FUNCTION float gelu(float x) {
    float size = fmin(fabs(x), 16.0f), t = fast_reciprocal(1.0f + 0.2316419f * size);
    float series =
        t * (0.127414796f +
             t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f))));
    return at_least(x, 0.0f) - size * series * fast_exp2(size * size * (-0.5f * LOG2_OF_E));
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u). */
FUNCTION float gelu_tanh(float x) {
    return x * sigmoid(1.595769122f * (x + 0.044715f * x * x * x));
}

FUNCTION float softplus(float x) {
    return fmax(x, 0.0f) + log1p(exp(-fabs(x)));
}

FUNCTION float power(float x, float exponent) {
    return exponent == 2.0f ? x * x : exponent == -1.0f ? 1.0f / x : pow(x, exponent);
}
