/* The host's side of kernels/window.h, which explains the terms. */
#ifndef KILN_BACKEND_GPU_PORTABLE_WINDOW_H
#define KILN_BACKEND_GPU_PORTABLE_WINDOW_H

#include "backend/gpu/portable/draft.h"

#define KILN_CHANNEL_AXIS 1

/* A window along one axis. */
typedef struct kiln_sweep {
    int taps, stride, dilation, pad;
    int phases, phase_shift;
    int tile;
} kiln_sweep;

/* With a tile of 1. */
kiln_sweep kiln_sweep_of(const kiln_window *window, int axis, bool is_transposed);

/* The input cells that a tile reads. */
int64_t kiln_sweep_cells(const kiln_sweep *sweep);

/* How many axes can be unrolled, innermost first, if a cell takes this many instructions. */
int kiln_sweep_unrolled_axes(const kiln_sweep sweeps[2], double cell_instructions);

void kiln_draft_window(kiln_draft *d, const kiln_sweep sweeps[2], int unrolled_axes);

/* Defines WIDTH and the walk ITEM, for threads that each compute a tile of the output's pixels and
 * `width` of its channels. Returns how many there are. */
int64_t kiln_draft_pixel_items(kiln_draft *d, int width, int tile_h, int tile_w);

/* How many channels one access to the node's first input, or else to its output, can move. */
int kiln_draft_channel_run(const kiln_draft *d);

#endif
