/* A gather that picks channels of a picture by constant indices, as a channel shuffle does. */
#include "backend/cpu/stage.h"
#include "graph/element.h"

/* So many pixels stay in the L1 cache until all their channels are done. */
#define MOST_PIXELS 32

typedef struct shuffle_stage {
    kiln_cpu_stage stage;
    KILN_LIST(kiln_cpu_pick) picks;
} shuffle_stage;

bool kiln_cpu_is_shuffle(const kiln_node *node) {
    const kiln_tensor *indices = node->inputs[1];
    return node->attrs.axis == 1 && node->inputs[0]->shape.rank == 4 && indices->is_constant &&
           indices->shape.rank == 1;
}

static void compute_shuffle(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const shuffle_stage *shuffle = (const shuffle_stage *)stage;
    kiln_cpu_block block = kiln_cpu_pixel_block(stage, part);
    stage->kernels->shuffle(shuffle->picks.items, &block);
}

static int source_of(const kiln_cpu_stage *stage, int channel) {
    const kiln_tensor *indices = stage->node->inputs[1];
    int64_t index = kiln_load_integer(indices->dtype, indices->values->data, channel);
    return kiln_gathered_index(index, stage->in.channels);
}

/* Covers the sources of the output vector that starts at `channel`, from the lowest up. */
static kiln_status add_picks(kiln_arena *arena, shuffle_stage *shuffle, int channel) {
    const kiln_cpu_stage *stage = &shuffle->stage;
    int lanes = stage->kernels->lanes, count = kiln_min(lanes, stage->out.channels - channel);
    for (int covered = 0, left = count; left > 0;) {
        kiln_cpu_pick pick = {.first = stage->in.channels};
        for (int i = 0; i < count; i++) {
            int source = source_of(stage, channel + i);
            pick.first = source >= covered ? kiln_min(pick.first, source) : pick.first;
        }
        pick.count = kiln_min(lanes, stage->in.channels - pick.first);
        covered = pick.first + pick.count;
        for (int i = 0; i < lanes; i++) {
            int source = i < count ? source_of(stage, channel + i) : -1;
            pick.lanes[i] = source >= pick.first && source < covered ? source - pick.first : -1;
            left -= pick.lanes[i] >= 0;
        }
        pick.is_last = left == 0;
        KILN_TRY(KILN_APPEND(arena, shuffle->picks, pick));
    }
    return NULL;
}

kiln_status kiln_cpu_make_shuffle(kiln_cpu_program *program, const kiln_node *node,
                                  kiln_cpu_stage **out_stage) {
    shuffle_stage *shuffle = kiln_cpu_new_stage(program, node, sizeof *shuffle);
    if (!shuffle)
        return kiln_no_memory();
    kiln_cpu_stage *stage = *out_stage = &shuffle->stage;
    for (int c = 0; c < stage->out.channels; c += stage->kernels->lanes)
        KILN_TRY(add_picks(kiln_cpu_arena(program), shuffle, c));
    stage->name = "shuffle";
    stage->compute = compute_shuffle;
    stage->band_units = stage->out.width;
    stage->most_units = MOST_PIXELS;
    stage->cycles =
        2.0 * stage->batch * stage->out.height * stage->out.width * shuffle->picks.count;
    return NULL;
}
