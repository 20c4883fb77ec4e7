#ifndef KILN_PLAN_STEPS_H
#define KILN_PLAN_STEPS_H

#include "plan/plan.h"

/* Checks that the steps compute every node in a valid order, and gives each view node's layers to
 * the last step that writes its memory, or else the first that reads it. */
kiln_status kiln_plan_finish_steps(kiln_plan *plan, kiln_arena *scratch);

#endif
