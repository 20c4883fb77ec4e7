/* The answers of a model whose classes form a tree, and whose scores are each given the parent. The
 * tree is in the graph's metadata. */
#ifndef KILN_VISION_HIERARCHY_H
#define KILN_VISION_HIERARCHY_H

#include "graph/builder.h"

/* Multiplies each of [rows, classes] scores by all its ancestors'. */
kiln_tensor *kiln_emit_absolute_scores(kiln_builder *b, kiln_tensor *scores);

/* Rewrites a region head as Darknet reads it. A box whose objectness exceeds the threshold has one
 * class, the last whose absolute score exceeds one half, and that score as its own. */
kiln_tensor *kiln_emit_most_specific(kiln_builder *b, kiln_tensor *head, int anchors,
                                     float threshold);

#endif
