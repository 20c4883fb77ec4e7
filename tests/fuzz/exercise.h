/* Takes a model as far as is quick. */
#ifndef KILN_TESTS_FUZZ_EXERCISE_H
#define KILN_TESTS_FUZZ_EXERCISE_H

#include "engine/model.h"

/* Infers its shapes. If its weights are small it is built too, and if all of it is small, run on
 * the processor and on a picture. */
kiln_status kiln_exercise_model(const kiln_model *model);

#endif
