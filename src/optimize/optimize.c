#include "optimize/optimize.h"

#include "optimize/rewrite.h"

static kiln_pass *const passes[] = {
    kiln_merge_views,
    kiln_drop_identity,
    kiln_drop_expansion,
    kiln_fold_padding,
    kiln_drop_idle_taps,
    kiln_reduce_whole_pool,
    kiln_cascade_pools,
    kiln_recognize_gate,
    kiln_recognize_layer_norm,
    kiln_scale_product,
    kiln_delay_transpose,
    kiln_fold_arithmetic,
    kiln_merge_views,
    kiln_drop_identity,
    /* Darknet activates before its residual add, and ResNet after it. */
    kiln_fuse_activation,
    kiln_fuse_residual,
    kiln_fuse_activation,
    /* Fusing leaves the reshapes between two dense layers side by side. */
    kiln_merge_views,
    kiln_drop_identity,
    kiln_merge_shuffle,
};

kiln_status kiln_optimize(kiln_graph *graph) {
    KILN_TRY(kiln_graph_prune(graph));
    for (size_t i = 0; i < KILN_COUNT_OF(passes); i++)
        KILN_TRY(kiln_run_pass(graph, passes[i]));
    return NULL;
}
