#include "optimize/optimize.h"

#include "optimize/rewrite.h"

kiln_pass *const kiln_passes[] = {
    kiln_merge_views,
    kiln_drop_identity,
    kiln_drop_expansion,
    kiln_fold_padding,
    kiln_drop_idle_taps,
    kiln_reduce_whole_pool,
    kiln_cascade_pools,
    /* Converters from channels-last frameworks leave transposes inside the patterns below. */
    kiln_delay_transpose,
    kiln_drop_identity,
    kiln_recognize_gate,
    kiln_recognize_hard_sigmoid,
    kiln_recognize_layer_norm,
    kiln_scale_product,
    kiln_drop_nan_guard,
    kiln_delay_transpose,
    kiln_fold_arithmetic,
    /* A sum moves only once its term comes straight from a convolution. */
    kiln_delay_transpose,
    kiln_merge_views,
    kiln_drop_identity,
    /* Darknet activates before its residual add, and ResNet after it. */
    kiln_fuse_activation,
    kiln_fuse_residual,
    kiln_fuse_activation,
    /* Fusing leaves the reshapes between two dense layers side by side. */
    kiln_merge_views,
    kiln_drop_identity,
    kiln_recognize_shuffle,
    kiln_split_picks,
    kiln_reorder_weights,
    kiln_widen_concat,
    NULL,
};

kiln_status kiln_optimize(kiln_graph *graph) {
    KILN_TRY(kiln_graph_prune(graph));
    for (kiln_pass *const *pass = kiln_passes; *pass; pass++)
        KILN_TRY(kiln_run_pass(graph, *pass));
    return NULL;
}
