/* A buffer lives from the first step that writes any part of it to the last that reads one. */
#include "plan/packing.h"
#include "plan/steps.h"

typedef struct lifetimes {
    kiln_block *blocks;
    int count;
    kiln_block **by_buffer; /* NULL for a buffer that needs no room in the arena */
} lifetimes;

static void note_use(const kiln_plan *plan, lifetimes *lives, const kiln_tensor *tensor, int step) {
    const kiln_buffer *buffer = kiln_plan_view(plan, tensor)->buffer;
    if (buffer->kind != KILN_BUFFER_ARENA || buffer->bytes == 0)
        return;
    kiln_block **block = &lives->by_buffer[buffer->id];
    if (!*block) {
        *block = &lives->blocks[lives->count++];
        (*block)->bytes = kiln_round_up((int64_t)buffer->bytes, KILN_BUFFER_ALIGNMENT);
        (*block)->first = step;
    }
    (*block)->last = step;
}

static kiln_status assign_offsets(kiln_plan *plan, kiln_arena *scratch) {
    lifetimes lives = {.blocks = KILN_NEW(scratch, kiln_block, plan->buffers.count),
                       .by_buffer = KILN_NEW(scratch, kiln_block *, plan->buffers.count)};
    if (!lives.blocks || !lives.by_buffer)
        return kiln_no_memory();
    for (int index = 0, moment = 0; index < plan->steps.count; index++) {
        const kiln_step *step = plan->steps.items[index];
        moment = step->joins_previous ? moment : index;
        for (int i = 0; i < step->inputs.count; i++)
            note_use(plan, &lives, step->inputs.items[i], moment);
        for (int i = 0; i < step->outputs.count; i++)
            note_use(plan, &lives, step->outputs.items[i], moment);
    }
    kiln_packing packing;
    KILN_TRY(kiln_pack_blocks(lives.blocks, lives.count, &packing));
    plan->arena_bytes = packing.bytes;
    plan->peak_live_bytes = packing.peak_bytes;
    for (int id = 0; id < plan->buffers.count; id++)
        if (lives.by_buffer[id])
            plan->buffers.items[id]->arena_offset = lives.by_buffer[id]->offset;
    return NULL;
}

kiln_status kiln_plan_assign_memory(kiln_plan *plan) {
    kiln_arena scratch = {0};
    kiln_status status = kiln_plan_finish_steps(plan, &scratch);
    if (!status)
        status = assign_offsets(plan, &scratch);
    kiln_arena_free(&scratch);
    return status;
}
