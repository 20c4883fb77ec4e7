/* Stands for a step whose results have no elements. */
#include "operands.h"

KERNEL run(PARAMETERS) {
    BEGIN();
    AWAIT_INPUTS();
}
