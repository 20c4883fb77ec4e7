#include "backend/cpu/stage.h"

#include <limits.h>

static kiln_cpu_extent extent_of(const kiln_tensor *tensor) {
    const int64_t *dims = tensor->shape.dims;
    return (kiln_cpu_extent){dims[1], dims[2], dims[3]};
}

void *kiln_cpu_new_stage(kiln_cpu_program *program, const kiln_node *node, size_t size) {
    kiln_cpu_stage *stage = kiln_arena_alloc(kiln_cpu_arena(program), 1, size);
    if (!stage)
        return NULL;
    *stage = (kiln_cpu_stage){
        .node = node,
        .kernels = program->machine.kernels,
        .in_view = kiln_cpu_view(program, node->inputs[0]),
        .out_view = kiln_cpu_view(program, node->outputs[0]),
        .batch = node->inputs[0]->shape.dims[0],
        .in = extent_of(node->inputs[0]),
        .out = extent_of(node->outputs[0]),
        .window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}},
        .band_rows = 1,
        .band_units = 1,
        .panels = 1,
        .least_units = 1,
        .most_units = INT_MAX,
        .unit_multiple = 1,
        .panel_multiple = 1,
    };
    return stage;
}

kiln_cpu_taps kiln_cpu_taps_inside(int64_t start, int size, int dilation, int64_t limit) {
    int64_t first = start < 0 ? kiln_ceil_div(-start, dilation) : 0;
    int64_t end = kiln_min(size, kiln_ceil_div(limit - start, dilation));
    return end > first ? (kiln_cpu_taps){first, end - first} : (kiln_cpu_taps){0};
}

kiln_cpu_rows kiln_cpu_rows_under(const kiln_cpu_stage *stage, const kiln_cpu_part *part,
                                  int64_t unit) {
    const kiln_window *window = &stage->window;
    int64_t image = unit / stage->out.height, y = unit % stage->out.height;
    int64_t dilation = window->dilation[0];
    kiln_cpu_rows rows = {.stride = dilation * stage->in.width * part->in.pitch,
                          .start = y * window->stride[0] - window->pad_before[0]};
    rows.taps = kiln_cpu_taps_inside(rows.start, window->size[0], dilation, stage->in.height);
    int64_t first = image * stage->in.height + rows.start + rows.taps.first * dilation;
    rows.data = rows.taps.count ? kiln_cpu_pixel(&part->in, first * stage->in.width) : NULL;
    return rows;
}

static kiln_cpu_image image_of(const kiln_cpu_worker *worker, const kiln_view *view) {
    if (!view)
        return (kiln_cpu_image){0};
    return (kiln_cpu_image){kiln_host_address(worker->session, view), 0, kiln_view_pitch(view)};
}

kiln_cpu_part kiln_cpu_bind(const kiln_cpu_stage *stage, const kiln_cpu_worker *worker,
                            bool binds_in, bool binds_out) {
    return (kiln_cpu_part){.in = image_of(worker, binds_in ? stage->in_view : NULL),
                           .out = image_of(worker, binds_out ? stage->out_view : NULL),
                           .residual = image_of(worker, stage->residual_view),
                           .end_panel = stage->panels,
                           .session = worker->session,
                           .scratch = worker->scratch};
}

void kiln_cpu_compute(const kiln_cpu_stage *stage, kiln_cpu_part part) {
    int64_t first = part.first, units = part.end - part.first;
    int64_t pieces = kiln_ceil_div(units, stage->most_units);
    for (int64_t i = 0; i < pieces; i++) {
        part.end = first + kiln_cpu_cut_at(stage->unit_multiple, units, pieces, i + 1);
        stage->compute(stage, &part);
        part.first = part.end;
    }
}

/* Tasks are a grid: for each block of units, each block of panels. */
typedef struct stage_job {
    const kiln_cpu_stage *stage;
    int64_t units;
    int unit_blocks, panel_blocks;
} stage_job;

static void compute_task(const void *context, const kiln_cpu_worker *worker, int task) {
    const stage_job *job = context;
    const kiln_cpu_stage *stage = job->stage;
    int unit_block = task / job->panel_blocks, panel_block = task % job->panel_blocks;
    kiln_cpu_part part = kiln_cpu_bind(stage, worker, true, true);
    part.first = kiln_cpu_cut_at(stage->unit_multiple, job->units, job->unit_blocks, unit_block);
    part.end = kiln_cpu_cut_at(stage->unit_multiple, job->units, job->unit_blocks, unit_block + 1);
    part.first_panel =
        kiln_cpu_cut_at(stage->panel_multiple, stage->panels, job->panel_blocks, panel_block);
    part.end_panel =
        kiln_cpu_cut_at(stage->panel_multiple, stage->panels, job->panel_blocks, panel_block + 1);
    part.has_same_units = worker->is_resumed && panel_block > 0;
    stage->compute(stage, &part);
}

/* Threads split the units for as long as those stay enough to pay for reading all the weights. A
 * thread then reads mostly what it wrote itself; memory that two cores have read is several times
 * slower to write again. Only then do they split the panels. */
int64_t kiln_cpu_unit_shares(const kiln_cpu_program *program, const kiln_cpu_stage *stage) {
    int64_t units = stage->batch * kiln_cpu_image_units(stage);
    int64_t shares = kiln_max(1, kiln_min(program->threads, units / stage->least_units));
    while (program->threads % shares != 0)
        shares--;
    return shares;
}

kiln_status kiln_cpu_add_stage(kiln_cpu_program *program, const kiln_cpu_stage *stage) {
    stage_job job = {stage, stage->batch * kiln_cpu_image_units(stage)};
    int64_t floats = kiln_cpu_floats(stage, stage->in) + kiln_cpu_floats(stage, stage->out);
    int64_t wanted = kiln_cpu_task_count(program, stage->cycles, floats),
            threads = program->threads;
    int64_t fewest = kiln_ceil_div(job.units, stage->most_units);
    int64_t shares = kiln_cpu_unit_shares(program, stage);
    int64_t panel_steps = kiln_ceil_div(stage->panels, stage->panel_multiple);

    int64_t blocks = kiln_min(wanted, job.units / (2LL * stage->least_units)) / shares * shares;
    blocks = kiln_max(blocks, kiln_min(wanted, shares));
    if (blocks < fewest)
        blocks = kiln_round_up(fewest, shares);
    int64_t sharers = threads / shares; /* of each block */
    int64_t panel_blocks = kiln_ceil_div(wanted, blocks);
    panel_blocks = kiln_min(panel_blocks, panel_steps % sharers ? stage->panels : panel_steps);
    /* With too few panels as well, small blocks are better than idle threads. */
    blocks = kiln_max(blocks, kiln_min(wanted, threads) / panel_blocks);
    job.unit_blocks = kiln_min(blocks, job.units);
    job.panel_blocks = panel_blocks;
    kiln_cpu_phase phase = {compute_task, &job, job.unit_blocks * job.panel_blocks,
                            stage->scratch_floats};
    return kiln_cpu_add_phase(program, phase, sizeof job);
}
