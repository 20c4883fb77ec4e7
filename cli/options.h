/* Turning arguments into a call, and the help that describes them. */
#ifndef KILN_CLI_OPTIONS_H
#define KILN_CLI_OPTIONS_H

#include "command.h"

/* An option that commands share. Its field is in the kiln_call. */
typedef struct kiln_shared_option {
    unsigned bit;
    kiln_option option;
} kiln_shared_option;

/* Ends with a zero bit. */
extern const kiln_shared_option kiln_shared_options[];

/* Fills a call that has its command from the arguments after the command's name. */
kiln_status kiln_parse_arguments(kiln_call *call, int count, char **arguments);

/* Appends a command's help. `prefix` is what is typed before its name. */
void kiln_command_help(const kiln_command *command, const char *prefix, kiln_text *out);

/* Appends one row of a help text. */
void kiln_help_row(kiln_text *out, const char *name, int name_width, const char *description);

#endif
