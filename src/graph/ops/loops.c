#include "graph/ops/loops.h"

enum {
    RANGES_PER_THREAD = 8
};

typedef struct job {
    const kiln_node *node;
    const kiln_operands *operands;
    kiln_range_kernel *kernel;
} job;

static void run_range(void *context, size_t first, size_t count) {
    const job *work = context;
    work->kernel(work->node, work->operands, (int64_t)first, (int64_t)(first + count));
}

kiln_status kiln_run_ranges(const kiln_node *node, const kiln_operands *operands, int64_t count,
                            kiln_range_kernel *kernel) {
    if (operands->share_count) {
        int64_t first = count * operands->share / operands->share_count;
        int64_t end = count * (operands->share + 1) / operands->share_count;
        if (first < end)
            kernel(node, operands, first, end);
        return NULL;
    }
    job work = {node, operands, kernel};
    int64_t threads = (int64_t)pthreadpool_get_threads_count(operands->threads);
    int64_t length = threads > 1 ? kiln_ceil_div(count, threads * RANGES_PER_THREAD) : count;
    if (count > 0)
        pthreadpool_parallelize_1d_tile_1d(operands->threads, run_range, &work, count, length, 0);
    return NULL;
}

kiln_status kiln_run_elements(const kiln_node *node, const kiln_operands *operands,
                              kiln_range_kernel *kernel) {
    return kiln_run_ranges(node, operands, kiln_shape_elements(&node->outputs[0]->shape), kernel);
}

kiln_cursor kiln_cursor_at(const kiln_shape *shape, int64_t position) {
    kiln_cursor cursor = {.shape = shape, .position = position};
    for (int axis = shape->rank - 1; axis >= 0 && position > 0; axis--) {
        cursor.index[axis] = position % shape->dims[axis];
        position /= shape->dims[axis];
    }
    return cursor;
}

kiln_strides kiln_broadcast_strides(const kiln_shape *shape) {
    kiln_strides strides = {0};
    kiln_shape_strides(shape, strides.along);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == 1)
            strides.along[axis] = 0;
    return strides;
}

double kiln_sample_plane(const float *plane, int64_t height, int64_t width, double down,
                         double across) {
    double sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        int64_t row = (int64_t)floor(down) + corner / 2;
        int64_t column = (int64_t)floor(across) + corner % 2;
        if (row >= 0 && row < height && column >= 0 && column < width)
            sum += (1 - fabs(down - (double)row)) * (1 - fabs(across - (double)column)) *
                   plane[row * width + column];
    }
    return sum;
}
