/* Reductions, softmax, normalisation and ArgMax. Each works on a sequence of vectors, whose lanes
 * are either neighbouring lines or neighbouring elements of one line. */
#include "backend/cpu/kernels/exports.h"
#include "backend/cpu/kernels/functions.h"

/* Sums are taken this many vectors at a time, so that a long line loses little to rounding. */
#define BATCH 256

typedef struct sequence {
    const float *in;
    float *out;
    int64_t in_step, out_step;
    int count;
    int lanes, last_lanes; /* of each vector but the last, and of the last */
    bool is_one_line;
} sequence;

INLINE int lines_per_sequence(const kiln_cpu_lines *lines) {
    return lines->side_by_side ? LANES : 1;
}

INLINE sequence sequence_at(const kiln_cpu_lines *lines, int line) {
    if (lines->side_by_side) {
        int lanes = lanes_of(lines->count - line);
        return (sequence){.in = lines->in + line,
                          .out = lines->out + line,
                          .in_step = lines->in_stride,
                          .out_step = lines->out_stride,
                          .count = lines->length,
                          .lanes = lanes,
                          .last_lanes = lanes};
    }
    int count = (lines->length - 1) / LANES + 1;
    return (sequence){.in = lines->in + line * lines->in_stride,
                      .out = lines->out + line * lines->out_stride,
                      .in_step = LANES,
                      .out_step = LANES,
                      .count = count,
                      .lanes = LANES,
                      .last_lanes = lines->length - (count - 1) * LANES,
                      .is_one_line = true};
}

INLINE int lanes_at(const sequence *s, int i) {
    return i == s->count - 1 ? s->last_lanes : s->lanes;
}

INLINE vec load_at(const sequence *s, int i) {
    return vec_load_part(s->in + i * s->in_step, lanes_at(s, i));
}

INLINE void store_at(const sequence *s, int i, vec value) {
    vec_store_part(s->out + i * s->out_step, value, lanes_at(s, i));
}

INLINE vec neutral_of(kiln_reduce_kind kind) {
    if (kind == KILN_REDUCE_MAX || kind == KILN_REDUCE_MIN)
        return vec_splat(kind == KILN_REDUCE_MAX ? -INFINITY : INFINITY);
    return vec_splat(kind == KILN_REDUCE_PRODUCT ? 1 : 0);
}

INLINE vec merge(kiln_reduce_kind kind, vec total, vec x) {
    if (kind == KILN_REDUCE_MAX || kind == KILN_REDUCE_MIN)
        return kind == KILN_REDUCE_MAX ? vec_max(x, total) : vec_min(x, total);
    return kind == KILN_REDUCE_PRODUCT ? total * x : total + x;
}

/* Gives every lane the merger of them all. */
INLINE vec merge_lanes(kiln_reduce_kind kind, vec x) {
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x = merge(kind, x, vec_permute(x, vec_lane_numbers() ^ distance));
    return vec_splat(x[0]);
}

/* Reduces each element less `shift`, and gives each lane the result of its line. */
INLINE vec fold(kiln_reduce_kind kind, const sequence *s, vec shift) {
    vec total = neutral_of(kind);
    for (int first = 0; first < s->count; first += BATCH) {
        int end = s->count - first < BATCH ? s->count : first + BATCH;
        vec part = neutral_of(kind);
        for (int i = first; i < end; i++) {
            vec x = load_at(s, i) - shift;
            x = kind == KILN_REDUCE_SUM_ABS ? vec_abs(x) : x;
            x = kind == KILN_REDUCE_SUM_SQUARES ? x * x : x;
            if (i == s->count - 1)
                x = vec_select(vec_first_lanes(s->last_lanes), x, neutral_of(kind));
            part = merge(kind, part, x);
        }
        total = merge(kind, total, part);
    }
    return s->is_one_line ? merge_lanes(kind, total) : total;
}

void KERNEL(reduce)(kiln_reduce_kind kind, float divisor, const kiln_cpu_lines *lines) {
    for (int line = 0; line < lines->count; line += lines_per_sequence(lines)) {
        sequence s = sequence_at(lines, line);
        vec result = kind == KILN_REDUCE_MEAN ? fold(KILN_REDUCE_SUM, &s, (vec){0}) / divisor
                                              : fold(kind, &s, (vec){0});
        vec_store_part(s.out, result, s.is_one_line ? 1 : s.lanes);
    }
}

void KERNEL(softmax)(bool logarithm, const kiln_cpu_lines *lines) {
    for (int line = 0; line < lines->count; line += lines_per_sequence(lines)) {
        sequence s = sequence_at(lines, line), powers = s;
        vec largest = fold(KILN_REDUCE_MAX, &s, (vec){0});
        for (int i = 0; i < s.count; i++)
            store_at(&s, i, vec_exp(load_at(&s, i) - largest));
        powers.in = s.out;
        powers.in_step = s.out_step;
        vec sum = fold(KILN_REDUCE_SUM, &powers, (vec){0});
        vec term = logarithm ? vec_log(sum) : 1 / sum;
        for (int i = 0; i < s.count; i++)
            store_at(&s, i,
                     logarithm ? load_at(&s, i) - largest - term : load_at(&powers, i) * term);
    }
}

void KERNEL(normalize)(const kiln_normalize_attrs *normalize, const kiln_cpu_lines *lines) {
    bool is_standard = normalize->kind == KILN_NORMALIZE_STANDARD;
    float divisor = is_standard ? (float)lines->length : 1;
    for (int line = 0; line < lines->count; line += lines_per_sequence(lines)) {
        sequence s = sequence_at(lines, line);
        vec mean = is_standard ? fold(KILN_REDUCE_SUM, &s, (vec){0}) / divisor : (vec){0};
        vec spread = fold(KILN_REDUCE_SUM_SQUARES, &s, mean) / divisor;
        vec factor = 1 / vec_sqrt(spread + normalize->epsilon);
        for (int i = 0; i < s.count; i++)
            store_at(&s, i, (load_at(&s, i) - mean) * factor);
    }
}

/* Each lane's best element so far. */
typedef struct leaders {
    ivec key, index;
} leaders;

INLINE ivec select_integers(ivec mask, ivec if_true, ivec if_false) {
    return (mask & if_true) | (~mask & if_false);
}

/* Integers that are the larger the better x is. NaN counts as the largest value. */
INLINE ivec key_of(const kiln_top_k_attrs *top, vec x) {
    ivec size = (ivec)vec_abs(x), key = select_integers((ivec)x < 0, -size, size);
    key = select_integers(vec_is_nan(x), (ivec){0} + INT32_MAX, key);
    return top->smallest ? -key : key;
}

INLINE leaders better_of(const kiln_top_k_attrs *top, leaders a, leaders b) {
    ivec wins_tie = top->last_wins ? b.index > a.index : b.index < a.index;
    ivec wins = (b.key > a.key) | ((b.key == a.key) & wins_tie);
    return (leaders){select_integers(wins, b.key, a.key), select_integers(wins, b.index, a.index)};
}

/* Gives each lane the index of the best element of its line. */
INLINE ivec find_best(const kiln_top_k_attrs *top, const sequence *s) {
    const leaders none = {(ivec){0} + INT32_MIN};
    leaders best = none;
    for (int i = 0; i < s->count; i++) {
        ivec key =
            select_integers(vec_first_lanes(lanes_at(s, i)), key_of(top, load_at(s, i)), none.key);
        ivec index = s->is_one_line ? vec_lane_numbers() + i * LANES : (ivec){0} + i;
        best = better_of(top, best, (leaders){key, index});
    }
    if (!s->is_one_line)
        return best.index;
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        ivec other = vec_lane_numbers() ^ distance;
        best = better_of(top, best,
                         (leaders){(ivec)vec_permute((vec)best.key, other),
                                   (ivec)vec_permute((vec)best.index, other)});
    }
    return best.index;
}

void KERNEL(best)(const kiln_top_k_attrs *top, const kiln_cpu_lines *lines, int64_t *out_indices) {
    const kiln_top_k_attrs attrs = *top;
    for (int line = 0; line < lines->count; line += lines_per_sequence(lines)) {
        sequence s = sequence_at(lines, line);
        ivec best = find_best(&attrs, &s);
        for (int lane = 0; lane < (s.is_one_line ? 1 : s.lanes); lane++) {
            s.out[lane] = s.in[s.is_one_line ? best[0] : best[lane] * s.in_step + lane];
            out_indices[s.out - lines->out + lane] = best[lane];
        }
    }
}
