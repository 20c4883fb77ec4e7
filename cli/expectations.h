/* Another framework's results, as `kiln verify --expect` finds them in a folder. */
#ifndef KILN_CLI_EXPECTATIONS_H
#define KILN_CLI_EXPECTATIONS_H

#include "arrays.h"
#include "measure/verify.h"

/* Without any `inputs`, adds the folder's own. */
kiln_status kiln_adopt_expected_input(kiln_call *call, const char *folder,
                                      kiln_input_files *inputs);

/* Gives the job an expectation for each tensor of its graph that the folder has a file for. */
kiln_status kiln_gather_expectations(kiln_call *call, const char *folder, kiln_verification *job);

#endif
