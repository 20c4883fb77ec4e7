/* SSD's DetectionOutput, as two kernels: one for the classes side by side, and one that merges
 * them. */
#include "backend/gpu/portable/draft.h"

#define LOCAL_BYTES_PER_THREAD 68 /* a selection_board and a batch_board */

static kiln_draft_launch launch_for(const kiln_draft *d, int64_t lines, int64_t members) {
    int threads = kiln_draft_threads_for_line(d, members, LOCAL_BYTES_PER_THREAD);
    return (kiln_draft_launch){lines, threads, 1500 + 40 * (double)members / threads, 4};
}

static int64_t at_most(int64_t count, int limit_or_none) {
    return limit_or_none < 0 ? count : kiln_min(count, limit_or_none);
}

static void read_dense(kiln_draft *d, const char *name, int slot) {
    const kiln_view *view = kiln_draft_input_view(d, slot);
    kiln_draft_read(d, name, view, kiln_view_fastest_axis(view));
}

void kiln_draft_suppress_boxes(kiln_draft *d) {
    const kiln_detection_output_attrs *ssd = &d->node->attrs.detection_output;
    const kiln_shape *scores = &d->node->inputs[1]->shape;
    const kiln_view *survivors = kiln_draft_output_view(d, 0);
    int64_t priors = kiln_shape_span(scores, 1, scores->rank) / ssd->classes;
    kiln_draft_define(d, "MEMBER_COUNT", priors);
    kiln_draft_define(d, "CLASSES", ssd->classes);
    kiln_draft_define(d, "BACKGROUND", ssd->background);
    kiln_draft_define(d, "CANDIDATES", ssd->keep_top_k ? at_most(priors, ssd->top_k) : 0);
    kiln_draft_define(d, "SLOTS", survivors->shape.dims[2] / ssd->classes);
    kiln_draft_define(d, "CODES_CENTRE", ssd->coding == KILN_BOX_CENTRE_SIZE);
    kiln_draft_define(d, "SCALES_CORNERS", ssd->coding == KILN_BOX_CORNER_SIZE);
    kiln_draft_define(d, "SHARES_LOCATION", ssd->share_location);
    kiln_draft_define(d, "VARIANCE_IS_IN_TARGET", ssd->variance_in_target);
    kiln_draft_define(d, "CLIPS", ssd->clips);
    kiln_draft_define_float(d, "ABOVE", ssd->score_threshold);
    kiln_draft_define_float(d, "NMS_THRESHOLD", ssd->nms_threshold);
    kiln_draft_define_float(d, "ETA", ssd->eta);
    read_dense(d, "LOCATIONS", 0);
    read_dense(d, "X", 1);
    read_dense(d, "PRIORS", 2);
    kiln_draft_write(d, "Y", survivors, KILN_NO_LANES);
    kiln_draft_write(d, "COUNTS", kiln_draft_output_view(d, 1), KILN_NO_LANES);
    kiln_draft_propose(d, "suppress_boxes.cl",
                       launch_for(d, scores->dims[0] * ssd->classes, priors), "suppress boxes");
}

void kiln_draft_merge_boxes(kiln_draft *d) {
    const kiln_detection_output_attrs *ssd = &d->node->attrs.detection_output;
    const int64_t *survivors = d->node->inputs[0]->shape.dims;
    const kiln_view *rows = kiln_draft_output_view(d, 0);
    kiln_draft_define(d, "MEMBER_COUNT", survivors[2]);
    kiln_draft_define(d, "CLASSES", ssd->classes);
    kiln_draft_define(d, "SLOTS", survivors[2] / ssd->classes);
    kiln_draft_define(d, "KEPT", rows->shape.dims[2] / survivors[0]);
    read_dense(d, "X", 0);
    read_dense(d, "COUNTS", 1);
    kiln_draft_write(d, "Y", rows, 3);
    kiln_draft_scratch(d, "CHOSEN", rows->shape.dims[2]);
    kiln_draft_propose(d, "merge_boxes.cl", launch_for(d, survivors[0], survivors[2]),
                       "merge boxes");
}
