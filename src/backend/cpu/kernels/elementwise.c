/* Activations and arithmetic, over blocks. */
#include "backend/cpu/kernels/epilogue.h"
#include "backend/cpu/kernels/functions.h"
#include "graph/ops.h"

INLINE vec activate_vector(kiln_activation_kind kind, float alpha, float beta, vec x) {
    const vec zero = {0};
    switch (kind) {
    case KILN_ACT_LINEAR:
        return vec_fma(x, vec_splat(alpha), vec_splat(beta));
    case KILN_ACT_RELU:
        return vec_max(zero, x);
    case KILN_ACT_LEAKY:
        return vec_leak(x, vec_splat(alpha));
    case KILN_ACT_CLIP:
        return vec_clamp(x, alpha, beta);
    case KILN_ACT_SIGMOID:
        return vec_sigmoid(x);
    case KILN_ACT_TANH:
        return vec_tanh(x);
    case KILN_ACT_ELU:
        return beta * vec_select(x >= 0, x, alpha * vec_expm1(x));
    case KILN_ACT_SWISH:
        return x / vec_one_plus_exp2(-alpha * LOG2_E * x);
    case KILN_ACT_MISH:
        return vec_mish(x);
    case KILN_ACT_HARD_MISH:
        return x * vec_clamp(vec_fma(x, vec_splat(0.5f), vec_splat(1)), 0, 1);
    case KILN_ACT_HARD_SIGMOID:
        return vec_clamp(vec_fma(x, vec_splat(alpha), vec_splat(beta)), 0, 1);
    case KILN_ACT_HARD_SWISH:
        return vec_hard_swish(x);
    case KILN_ACT_GELU:
        return vec_gelu(x);
    case KILN_ACT_GELU_TANH: /* (1 + tanh(u)) / 2 is sigmoid(2 u) */
        return x * vec_sigmoid(1.5957691216f * x * (1 + 0.044715f * x * x));
    case KILN_ACT_SOFTPLUS:
        return vec_max(zero, x) + vec_log1p(vec_exp(-vec_abs(x)));
    case KILN_ACT_THRESHOLD:
        return vec_select(x > alpha, vec_splat(1), zero);
    case KILN_ACT_EXP: /* squaring reaches the end of the range, and infinity */
        x = vec_exp(0.5f * x);
        return x * x;
    case KILN_ACT_LOG:
        return vec_log(x);
    case KILN_ACT_SQRT:
        return vec_sqrt(x);
    case KILN_ACT_ABS:
        return vec_abs(x);
    case KILN_ACT_ROUND:
        return vec_round(x);
    case KILN_ACT_ERF:
        return vec_erf(x);
    case KILN_ACT_POWER:
        if (alpha == 2 || alpha == 3)
            return alpha == 2 ? x * x : x * x * x;
        if (fabsf(alpha) == 0.5f)
            return alpha > 0 ? vec_sqrt(x) : 1 / vec_sqrt(x);
        break;
    default:
        break;
    }
    for (int i = 0; i < LANES; i++)
        x[i] = (float)kiln_activate((kiln_activation){kind, alpha, beta}, x[i]);
    return x;
}

INLINE void activate_block(kiln_activation_kind kind, float alpha, float beta, kiln_cpu_block b) {
    if (b.in_strides[0] == b.columns && b.out_stride == b.columns) {
        b.columns *= b.rows; /* rows with no gaps fill whole vectors together */
        b.rows = 1;
    }
    for (int r = 0; r < b.rows; r++) {
        const float *in = b.in[0] + r * b.in_strides[0];
        float *out = b.out + r * b.out_stride;
        int c = 0;
        for (; c + LANES <= b.columns; c += LANES)
            vec_store(out + c, activate_vector(kind, alpha, beta, vec_load(in + c)));
        if (c < b.columns) {
            vec x = vec_load_part(in + c, b.columns - c);
            vec_store_part(out + c, activate_vector(kind, alpha, beta, x), b.columns - c);
        }
    }
}

/* The activations that networks spend time on get a loop of their own. */
#define ACTIVATE_CASE(kind)                                                \
    case kind:                                                             \
        activate_block(kind, activation->alpha, activation->beta, *block); \
        break

void KERNEL(activate)(const kiln_activation *activation, const kiln_cpu_block *block) {
    switch (activation->kind) {
        ACTIVATE_CASE(KILN_ACT_RELU);
        ACTIVATE_CASE(KILN_ACT_LEAKY);
        ACTIVATE_CASE(KILN_ACT_CLIP);
        ACTIVATE_CASE(KILN_ACT_SIGMOID);
        ACTIVATE_CASE(KILN_ACT_SWISH);
        ACTIVATE_CASE(KILN_ACT_MISH);
        ACTIVATE_CASE(KILN_ACT_HARD_SWISH);
        ACTIVATE_CASE(KILN_ACT_GELU);
    default:
        activate_block(activation->kind, activation->alpha, activation->beta, *block);
    }
}

INLINE void combine_vector(kiln_cpu_formula formula, const kiln_cpu_block *b, int r, int c,
                           int lanes) {
    vec x = vec_load_part(b->in[0] + r * b->in_strides[0] + c, lanes);
    vec p = vec_load_part(b->in[1] + r * b->in_strides[1] + c, lanes);
    switch (formula) {
    case KILN_CPU_ADD:
        x += p;
        break;
    case KILN_CPU_SUB:
        x -= p;
        break;
    case KILN_CPU_MUL:
        x *= p;
        break;
    case KILN_CPU_DIV:
        x /= p;
        break;
    case KILN_CPU_MAX:
        x = vec_select(vec_is_nan(x), x, vec_max(x, p));
        break;
    case KILN_CPU_MIN:
        x = vec_select(vec_is_nan(x), x, vec_min(x, p));
        break;
    case KILN_CPU_PRELU:
        x = vec_leak(x, p);
        break;
    case KILN_CPU_SIGMOID_IF:
        x = vec_select(p > 0, vec_sigmoid(x), x);
        break;
    case KILN_CPU_MUL_ADD:
        x = vec_fma(x, p, vec_load_part(b->in[2] + r * b->in_strides[2] + c, lanes));
        break;
    }
    vec_store_part(b->out + r * b->out_stride + c, x, lanes);
}

INLINE void combine_block(kiln_cpu_formula formula, kiln_cpu_block b) {
    for (int r = 0; r < b.rows; r++) {
        int c = 0;
        for (; c + LANES <= b.columns; c += LANES)
            combine_vector(formula, &b, r, c, LANES);
        if (c < b.columns)
            combine_vector(formula, &b, r, c, b.columns - c);
    }
}

#define COMBINE_CASE(formula)           \
    case formula:                       \
        combine_block(formula, *block); \
        break

void KERNEL(combine)(kiln_cpu_formula formula, const kiln_cpu_block *block) {
    switch (formula) {
        COMBINE_CASE(KILN_CPU_ADD);
        COMBINE_CASE(KILN_CPU_MUL);
        COMBINE_CASE(KILN_CPU_SIGMOID_IF);
        COMBINE_CASE(KILN_CPU_MUL_ADD);
    default:
        combine_block(formula, *block);
    }
}

/* The block is not copied: a wide load of fresh narrow stores waits for all stores before them. */
INLINE void apply_in_place(const kiln_cpu_activation *activation, int channel, kiln_cpu_block *b) {
    if (activation->slopes) {
        b->in[1] = activation->slopes + channel;
        b->in_strides[1] = 0;
        KERNEL(combine)(KILN_CPU_PRELU, b);
    } else if (activation->function.kind != KILN_ACT_NONE) {
        KERNEL(activate)(&activation->function, b);
    }
}

void KERNEL(apply_epilogue)(const kiln_cpu_target *target, int first_row, int rows, int columns) {
    float *data = target->data + first_row * target->stride;
    kiln_cpu_block block = {rows, columns, data, {data}, target->stride, {target->stride}};
    if (target->residual) {
        apply_in_place(&target->epilogue->before, target->channel, &block);
        block.in[1] = target->residual + first_row * target->residual_stride;
        block.in_strides[1] = target->residual_stride;
        KERNEL(combine)(KILN_CPU_ADD, &block);
    }
    apply_in_place(&target->epilogue->after, target->channel, &block);
}
