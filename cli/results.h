/* Checks on the files that a command was asked to write. They come before the work, so that a slip
 * costs neither a long run nor a file. */
#ifndef KILN_CLI_RESULTS_H
#define KILN_CLI_RESULTS_H

#include "command.h"

/* Each result needs a folder and a file of its own, which is no input. */
kiln_status kiln_check_result_files(kiln_call *call);

#endif
