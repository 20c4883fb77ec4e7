/* Every command that the program has. Both lists end with NULL. */
#ifndef KILN_CLI_COMMANDS_H
#define KILN_CLI_COMMANDS_H

#include "command.h"

extern const kiln_command *const kiln_commands[];

/* Those behind `kiln ck`. */
extern const kiln_command *const kiln_ck_programs[];

#endif
