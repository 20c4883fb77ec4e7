/* Greedy suppression of overlaps, with a group for each image and class. It takes the priors in
 * order of score, a batch at a time, decodes one in each thread, and decides them a tile at a time.
 * So local memory does not grow with the priors, and it stops once the class is full. X holds the
 * scores, and all operands are dense. */
#define MEMBER_PITCH CLASSES
#include "selection.h"

#define IMAGE ((int)GROUP_ID / CLASSES)
#define LABEL ((int)GROUP_ID % CLASSES)
#define SURVIVOR(field, place) Y[(IMAGE * Y_D1 + (field)) * Y_D2 + LABEL * SLOTS + (place)]
#define TILE 32 /* a bit for each in a word */
#define LANE (THREAD_ID % TILE)
#define TILE_COUNT (THREADS / TILE)

typedef struct __attribute__((aligned(16))) {
    float edges[4]; /* left, top, right, bottom */
} box;

typedef struct {
    box boxes[THREADS];
    box kept[LESSER(SLOTS, THREADS)]; /* any later survivors are read back from Y */
    /* Bit j says that a box overlaps the earlier box j of its tile. Its own bit says that it is out
     * whatever becomes of those. */
    uint marks[THREADS];
    uint survivors; /* of the latest tile */
} batch_board;

/* Rounded, where a * b might be fused with a sum. Boxes then fall on the same side of a threshold
 * as on the processor. */
FUNCTION float product(float a, float b) {
    return fma(a, b, 0.0f);
}

FUNCTION box decode(CONTEXT, int prior) {
    const int place = IMAGE * MEMBER_COUNT + prior;
    float shifts[4], corners[4], variances[4];
    LOAD(shifts, LOCATIONS, 4 * (SHARES_LOCATION ? place : place * CLASSES + LABEL), 4, 4);
    LOAD(corners, PRIORS, 4 * prior, 4, 4);
    LOAD(variances, PRIORS, 4 * (MEMBER_COUNT + prior), 4, 4);
    EACH (i, VARIANCE_IS_IN_TARGET ? 0 : 4)
        shifts[i] = product(shifts[i], variances[i]);
    box result;
    EACH (low, 2) {
        const int high = low + 2;
        const float size = corners[high] - corners[low];
        if (CODES_CENTRE) {
            const float centre = (corners[low] + corners[high]) * 0.5f + product(shifts[low], size);
            const float reach = size * exp(shifts[high]) * 0.5f;
            result.edges[low] = centre - reach;
            result.edges[high] = centre + reach;
        } else {
            result.edges[low] = corners[low] + product(shifts[low], SCALES_CORNERS ? size : 1.0f);
            result.edges[high] =
                corners[high] + product(shifts[high], SCALES_CORNERS ? size : 1.0f);
        }
    }
    EACH (i, CLIPS ? 4 : 0)
        result.edges[i] = fmin(fmax(result.edges[i], 0.0f), 1.0f);
    return result;
}

FUNCTION float area(box b) {
    return product(b.edges[2] - b.edges[0], b.edges[3] - b.edges[1]);
}

/* A box with a NaN has one for its area, and so overlaps nothing. Most pairs share too little of
 * `a` alone, which spares the division. */
FUNCTION bool overlaps(box a, box b, float threshold) {
    float lengths[2];
    EACH (i, 2)
        lengths[i] = fmin(a.edges[2 + i], b.edges[2 + i]) - fmax(a.edges[i], b.edges[i]);
    const float shared = product(fmax(lengths[0], 0.0f), lengths[1]);
    const float least = fmax(0.99f * threshold * area(a), 0.0f);
    return shared > least && shared / (area(a) + area(b) - shared) > threshold;
}

FUNCTION box read_survivor(CONTEXT, LOCAL const batch_board *batch, int place) {
    if (SLOTS <= THREADS || place < THREADS)
        return batch->kept[place];
    box result;
    EACH (i, 4)
        result.edges[i] = SURVIVOR(1 + i, place);
    return result;
}

FUNCTION void write_survivor(CONTEXT, int place, float score, box b) {
    SURVIVOR(0, place) = score;
    EACH (i, 4)
        SURVIVOR(1 + i, place) = b.edges[i];
}

/* Compares the tile that starts at `first` with itself and with the `kept` survivors so far. The
 * threads of one lane share the work for one box. */
FUNCTION void mark_overlaps(CONTEXT, LOCAL batch_board *batch, int first, int kept,
                            float threshold) {
    const box own = batch->boxes[first + LANE];
    const int share = PART / TILE;
    uint marks = 0;
    for (int base = 0; base < kept; base += TILE_COUNT) {
        const box other = read_survivor(IN_CONTEXT, batch, LESSER(base + share, kept - 1));
        if (overlaps(own, other, threshold))
            marks |= 1u << LANE;
    }
    for (int base = 0; base < TILE; base += TILE_COUNT) {
        const int j = base + share;
        if (j < LANE && overlaps(own, batch->boxes[first + j], threshold))
            marks |= 1u << j;
    }
    if (marks)
        ATOMIC_OR(&batch->marks[first + LANE], marks);
}

/* The boxes of a marked tile that survive, among those whose bits are `open`. */
FUNCTION uint find_survivors(LOCAL const uint *marks, uint open) {
    uint survivors = 0;
    EACH (i, TILE) {
        const uint with_it = survivors | (open & ~marks[i] & 1u << i);
        survivors = marks[i] & survivors ? survivors : with_it;
    }
    return survivors;
}

typedef struct {
    int kept;
    float threshold;
} progress;

/* Adds the survivors among the batch's first `count` boxes. `score` is that of this thread's. */
FUNCTION void suppress(CONTEXT, LOCAL batch_board *batch, int count, float score, progress *at) {
    NO_UNROLL
    for (int next = 0; next < count && at->kept < SLOTS;) {
        /* While each survivor lowers the threshold, the rest of its tile is marked again. */
        const bool is_falling = ETA < 1.0f && at->threshold > 0.5f;
        const int first = next / TILE * TILE;
        mark_overlaps(IN_CONTEXT, batch, first, at->kept, at->threshold);
        BARRIER();
        if (THREAD_ID - LANE == first) {
            uint survivors = find_survivors(batch->marks + first, ~0u << next % TILE);
            survivors &= is_falling ? -survivors : ~0u;
            const int place = at->kept + popcount(survivors & ((1u << LANE) - 1));
            if (survivors >> LANE & 1 && place < SLOTS)
                write_survivor(IN_CONTEXT, place, score, batch->boxes[THREAD_ID]);
            if (survivors >> LANE & 1 && place < LESSER(SLOTS, THREADS))
                batch->kept[place] = batch->boxes[THREAD_ID];
            if (LANE == 0)
                batch->survivors = survivors;
        }
        GLOBAL_BARRIER();
        const uint survivors = batch->survivors;
        at->kept = LESSER(at->kept + (int)popcount(survivors), SLOTS);
        at->threshold *= is_falling && survivors ? ETA : 1.0f;
        /* Past the one survivor, or past the tile if there was none. */
        next = first + (is_falling ? (int)popcount(2 * survivors - 1) : TILE);
    }
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY selection_board board;
    LOCAL_ARRAY batch_board batch;
    AWAIT_INPUTS();
    stock priors;
    open_stock(IN_CONTEXT, IMAGE * MEMBER_COUNT * CLASSES + LABEL, &priors);
    progress at = {0, NMS_THRESHOLD};
    NO_UNROLL
    for (int left = LABEL == BACKGROUND ? 0 : CANDIDATES; left > 0 && at.kept < SLOTS;) {
        const int count = take_best(IN_CONTEXT, &priors, LESSER(left, BATCH), &board);
        const int prior = THREAD_ID < count ? member_of(board.best[THREAD_ID]) : 0;
        batch.boxes[THREAD_ID] = decode(IN_CONTEXT, prior);
        batch.marks[THREAD_ID] = THREAD_ID < count ? 0 : ~0u;
        const float score = value_of(IN_CONTEXT, priors.start, prior);
        BARRIER();
        suppress(IN_CONTEXT, &batch, count, score, &at);
        left = count == BATCH ? left - BATCH : 0;
    }

    const box none = {{0.0f}};
    EACH_MEMBER (place, SLOTS) {
        if (place >= at.kept && place < SLOTS)
            write_survivor(IN_CONTEXT, place, -FLOAT_INFINITY, none);
    }
    if (THREAD_ID == 0)
        COUNTS[GROUP_ID] = at.kept;
}
