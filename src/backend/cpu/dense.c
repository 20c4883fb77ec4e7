/* A convolution with one output pixel, such as a fully connected layer at batch 1. Its time goes
 * in reading weights, so those that would meet a zero, as a ReLU leaves many, are not read. */
#include "backend/cpu/conv.h"

/* A skipped row of a panel should be whole pages of memory, or the hardware fetches it anyway. */
#define MOST_COLUMNS 1024

/* Lists one group's inputs that are not zero, with their rows of the weights. */
static int list_inputs(const kiln_cpu_conv *conv, const kiln_cpu_part *part, int group,
                       float *values, int *indices) {
    const kiln_window *w = &conv->stage.window;
    kiln_cpu_rows rows = kiln_cpu_rows_under(&conv->stage, part, 0);
    kiln_cpu_taps across =
        kiln_cpu_taps_inside(-w->pad_before[1], w->size[1], w->dilation[1], conv->stage.in.width);
    int count = 0, depth = conv->depth;
    for (int y = 0; y < rows.taps.count; y++) {
        for (int x = across.first; x < across.first + across.count; x++) {
            int64_t column = (int64_t)x * w->dilation[1] - w->pad_before[1];
            const float *in = rows.data + y * rows.stride + column * part->in.pitch + group * depth;
            int first_row = ((rows.taps.first + y) * w->size[1] + x) * depth;
            for (int k = 0; k < depth; k++) {
                values[count] = in[k];
                indices[count] = first_row + k;
                count += in[k] != 0;
            }
        }
    }
    return count;
}

static void compute_dense(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    float *values = part->scratch + MOST_COLUMNS;
    int *indices = (int *)(values + conv->column_floats);
    kiln_cpu_sparse_row row = {.values = values, .indices = indices, .sums = part->scratch};
    for (int p = part->first_panel, listed_group = -1; p < part->end_panel; p++) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, p);
        if (panel.group != listed_group)
            row.count = list_inputs(conv, part, panel.group, values, indices);
        listed_group = panel.group;
        row.columns = panel.columns;
        row.weights = panel.weights;
        row.target = kiln_cpu_target_at(conv, part, &panel, 0, 1);
        stage->kernels->sparse_row(&row);
    }
}

void kiln_cpu_use_dense(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    kiln_cpu_cut_panels(program, conv, MOST_COLUMNS / stage->kernels->lanes,
                        (int64_t)conv->taps * conv->depth);
    stage->name = "dense";
    stage->compute = compute_dense;
    stage->must_lead = true;
    stage->scratch_floats = MOST_COLUMNS + 2 * conv->column_floats;
    stage->cycles = (double)stage->weight_floats / 4;
}
