/* Takes a model as far as is quick. */
#ifndef KILN_TESTS_FUZZ_EXERCISE_H
#define KILN_TESTS_FUZZ_EXERCISE_H

#include "engine/model.h"

/* Infers its shapes. If it is small, also runs it on the processor, and on a picture. */
kiln_status kiln_exercise_model(const kiln_model *model);

#endif
