/* What a command is made of. Each has its own file, and a row in commands.c. */
#ifndef KILN_CLI_COMMAND_H
#define KILN_CLI_COMMAND_H

#include "base/json.h"
#include "engine/engine.h"

typedef struct kiln_call kiln_call;

/* Stores an option's value in its field. A failure says what was expected; the caller adds the
 * option's name. */
typedef kiln_status kiln_option_parser(kiln_call *call, const char *text, void *field);

/* A table of these ends with a NULL name. */
typedef struct kiln_option {
    const char *name;  /* without the dashes */
    const char *value; /* as the help shows it; NULL for a flag */
    kiln_option_parser *parse;
    size_t offset; /* of its field */
    const char *help;
    char letter; /* its short form, if any */
} kiln_option;

typedef KILN_LIST(const char *) kiln_string_list;
typedef KILN_LIST(int) kiln_int_list;

kiln_option_parser kiln_option_flag;        /* bool */
kiln_option_parser kiln_option_string;      /* const char * */
kiln_option_parser kiln_option_strings;     /* kiln_string_list; for a repeatable option */
kiln_option_parser kiln_option_count;       /* int, from 1 up */
kiln_option_parser kiln_option_whole;       /* int, from 0 up */
kiln_option_parser kiln_option_number;      /* double, finite */
kiln_option_parser kiln_option_nonnegative; /* double, from 0 up */
/* const char *: a file to write, or "-". One that is an operand or has no folder is refused. */
kiln_option_parser kiln_option_result_file;
/* const char *: a folder that the command makes, and that a result file may lie in. */
kiln_option_parser kiln_option_result_folder;

/* The options that mean the same in every command that takes them. */
enum {
    KILN_TAKES_DEVICE = 1 << 0,         /* --device, --threads, --no-tune */
    KILN_TAKES_PRECISION = 1 << 1,      /* --precision */
    KILN_TAKES_BATCH = 1 << 2,          /* --batch */
    KILN_TAKES_SHAPE = 1 << 3,          /* --shape */
    KILN_TAKES_OUTPUT = 1 << 4,         /* --output */
    KILN_TAKES_KERNELS = 1 << 5,        /* --ignore-kernels */
    KILN_TAKES_JSON = 1 << 6,           /* --json */
    KILN_TAKES_BATCH_LIST = 1 << 7,     /* --batch as a list */
    KILN_TAKES_PRECISION_LIST = 1 << 8, /* --precision as a list */
    /* All that a command which builds a MODEL takes, bar --output and --json. */
    KILN_TAKES_BUILD = KILN_TAKES_DEVICE | KILN_TAKES_PRECISION | KILN_TAKES_BATCH |
                       KILN_TAKES_SHAPE | KILN_TAKES_KERNELS,
};

/* A table of options whose fields lie `offset` bytes into the command's settings. */
typedef struct kiln_option_group {
    const kiln_option *options;
    size_t offset;
} kiln_option_group;

#define KILN_ANY_NUMBER INT32_MAX

typedef struct kiln_command {
    const char *name;
    const char *usage;   /* what follows the name: "MODEL [WEIGHTS]" */
    const char *summary; /* one line */
    const char *details; /* more for its --help, or NULL */
    int min_operands, max_operands;
    unsigned shared;             /* KILN_TAKES_ bits */
    kiln_option_group groups[3]; /* its own options */
    size_t settings_size;
    const void *defaults; /* the settings' first values, or NULL for zeros */
    /* A failure is printed, and its code sets the exit status. */
    kiln_status (*run)(kiln_call *call);
} kiln_command;

/* One use of a command, with its arguments parsed. */
struct kiln_call {
    const kiln_command *command;
    kiln_arena arena; /* freed when the command ends */
    kiln_string_list operands;
    void *settings; /* the command's own struct */

    /* The shared options. The observer prints notices, and progress on a terminal. */
    kiln_build_options build;
    KILN_LIST(kiln_precision) precisions; /* with KILN_TAKES_PRECISION_LIST */
    const char *json_path;

    kiln_string_list result_files, result_folders;
    KILN_LIST(kiln_blob *) blobs; /* released when the command ends */
    bool check_failed;            /* set by the command for exit status 1 with no further message */
};

/* Opens the operands MODEL [WEIGHTS], for a command that has no others. */
kiln_status kiln_call_open_model(kiln_call *call, kiln_model **out_model);

/* The build options with the model's defaults, for one batch size: of a list, the first. */
kiln_status kiln_call_single_build(kiln_call *call, const kiln_model *model,
                                   kiln_build_options *out_build);

/* Adds to the shapes of the build options, as --shape does. */
kiln_status kiln_call_add_shape(kiln_call *call, kiln_named_shape shape);

/* Says on standard error that the weights are seeded, if the model has none. */
void kiln_mention_seeded_weights(const kiln_model *model);

/* Fails if one of the result files is this input. Operands are already checked. */
kiln_status kiln_call_protect(const kiln_call *call, const char *input_path);

/* The same for all the files that the model holds. An import may add some. */
kiln_status kiln_call_protect_model(const kiln_call *call, const kiln_model *model);

/* Whether both paths lead to one plain file. */
bool kiln_is_same_file(const char *a, const char *b);

/* Takes `blob`, also on failure, and keeps it until the command ends. */
kiln_status kiln_call_keep(kiln_call *call, kiln_blob *blob);

/* These two take the text, and report its failed allocation if it had one. */
/* To standard output, unless a result file is "-". */
kiln_status kiln_call_print(const kiln_call *call, kiln_text *text);
/* To a file, whole or not at all; to standard output for "-"; nowhere for NULL. */
kiln_status kiln_call_write(const char *path, kiln_text *text);

/* Takes both: writes the JSON if --json asks for it, and prints the text. Files always go before
 * text, since a reader that closes the pipe ends the process. */
kiln_status kiln_call_report(const kiln_call *call, kiln_text *text, kiln_json *json);

/* One line on standard error, made printable. */
void kiln_say(const char *format, ...) KILN_PRINTF(1);

/* Prints notices, and progress if standard error is a terminal. */
kiln_observer kiln_console_observer(void);
/* Wipes the progress line, for a command that writes to the terminal by itself. */
void kiln_clear_progress(void);

/* Whether standard output is a terminal, and NO_COLOR is not set. */
bool kiln_wants_color(void);

#endif
