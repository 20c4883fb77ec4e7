/* Finds the command, runs it, and turns its result into an exit status. */
#include "commands.h"
#include "options.h"
#include "spelling.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    EXIT_FAILED = 1,
    EXIT_BAD_USE = 2
};

/* kiln's own commands, or the programs behind `kiln ck`. */
typedef struct menu {
    const kiln_command *const *commands;
    const char *prefix;
    const char *noun;
    const char *introduction, *conclusion;
    int name_width;
    bool is_legacy;
} menu;

static const menu main_menu = {
    .commands = kiln_commands,
    .prefix = "kiln",
    .noun = "command",
    .introduction = "usage: kiln COMMAND [ARGUMENTS] [OPTIONS]\n\n"
                    "Runs and profiles Caffe, Darknet and ONNX vision networks.\n\nCommands:\n",
    .conclusion =
        "\nMODEL is a .prototxt, .cfg, .onnx or .kiln file, or a built-in name: resnet50 or "
        "yolov3-tiny.\nWEIGHTS is a .caffemodel or .weights file.\n\n"
        "Try `kiln time resnet50`. `kiln COMMAND --help` lists a command's options, and\n"
        "`kiln --version` gives the version.\n",
    .name_width = 8,
};

static const menu ck_menu = {
    .commands = kiln_ck_programs,
    .prefix = "kiln ck",
    .noun = "program",
    .introduction = "usage: kiln ck PROGRAM [OPTIONS]\n\n"
                    "Stands in for a Collective Knowledge program, set by its CK_* variables.\n\n"
                    "Programs:\n",
    .conclusion = "\nA link to kiln that has a program's name runs that program. The device comes "
                  "from\n--device, or else from KILN_DEVICE.\n",
    .name_width = 14,
    .is_legacy = true,
};

static const kiln_command *find_command(const menu *choices, const char *name) {
    for (int i = 0; choices->commands[i]; i++)
        if (strcmp(choices->commands[i]->name, name) == 0)
            return choices->commands[i];
    return NULL;
}

/* Takes the status. */
static int exit_status(const menu *choices, kiln_status status) {
    if (!status)
        return EXIT_SUCCESS;
    kiln_code code = kiln_status_code(status);
    kiln_say("%s", kiln_status_message(status));
    kiln_status_free(status);
    bool is_bad_use = code == KILN_BAD_ARGUMENT || code == KILN_BAD_INPUT ||
                      code == KILN_UNSUPPORTED || code == KILN_UNAVAILABLE;
    return is_bad_use && !choices->is_legacy ? EXIT_BAD_USE : EXIT_FAILED;
}

static bool is_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static int show_help(const menu *choices, const kiln_command *command) {
    kiln_text help = {0};
    kiln_command_help(command, choices->prefix, &help);
    return exit_status(choices, kiln_call_write("-", &help));
}

static void show_menu(const menu *choices, FILE *stream) {
    kiln_text rows = {0};
    for (int i = 0; choices->commands[i]; i++)
        kiln_help_row(&rows, choices->commands[i]->name, choices->name_width,
                      choices->commands[i]->summary);
    if (!choices->is_legacy)
        kiln_help_row(&rows, "ck", choices->name_width,
                      "Stand in for a Collective Knowledge program, such as tensorrt-time");
    fprintf(stream, "%s%s%s", choices->introduction, rows.data ? rows.data : "",
            choices->conclusion);
    kiln_text_free(&rows);
}

static int run_command(const menu *choices, const kiln_command *command, int count,
                       char **arguments) {
    for (int i = 0; i < count && strcmp(arguments[i], "--") != 0; i++)
        if (is_help(arguments[i]))
            return show_help(choices, command);

    kiln_call call = {.command = command, .build.observer = kiln_console_observer()};
    const char *device = getenv("KILN_DEVICE");
    if (choices->is_legacy && device && *device)
        call.build.device = device;
    kiln_status status = kiln_parse_arguments(&call, count, arguments);
    if (!status)
        status = command->run(&call);
    kiln_clear_progress();
    for (int i = 0; i < call.blobs.count; i++)
        kiln_blob_release(call.blobs.items[i]);
    kiln_arena_free(&call.arena);
    return !status && call.check_failed ? EXIT_FAILED : exit_status(choices, status);
}

static void refuse_name(const menu *choices, const char *name) {
    kiln_spelling spelling = {name, strlen(name)};
    for (int i = 0; choices->commands[i]; i++)
        kiln_spelling_consider(&spelling, choices->commands[i]->name);
    if (spelling.nearest)
        kiln_say("there is no %s '%s'; did you mean %s?", choices->noun, name, spelling.nearest);
    else
        kiln_say("there is no %s '%s'; the %s comes first, and `%s --help` lists them",
                 choices->noun, name, choices->noun, choices->prefix);
}

static int choose(const menu *choices, int count, char **arguments) {
    if (count == 0) {
        show_menu(choices, stderr);
        return EXIT_BAD_USE;
    }
    bool asks_help = is_help(arguments[0]) || strcmp(arguments[0], "help") == 0;
    const char *name = asks_help && count > 1 ? arguments[1] : arguments[0];
    const kiln_command *command = find_command(choices, name);
    if (command && asks_help)
        return show_help(choices, command);
    if (command)
        return run_command(choices, command, count - 1, arguments + 1);
    if (asks_help) {
        show_menu(strcmp(name, "ck") == 0 ? &ck_menu : choices, stdout);
        return EXIT_SUCCESS;
    }
    refuse_name(choices, name);
    return EXIT_BAD_USE;
}

static int dispatch(int argc, char **argv) {
    const kiln_command *linked = find_command(&ck_menu, basename(argv[0]));
    if (linked)
        return run_command(&ck_menu, linked, argc - 1, argv + 1);
    if (argc > 1 && strcmp(argv[1], "ck") == 0)
        return choose(&ck_menu, argc - 2, argv + 2);
    if (argc > 1 && (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "version") == 0)) {
        printf("kiln %s\n", kiln_version());
        return EXIT_SUCCESS;
    }
    return choose(&main_menu, argc - 1, argv + 1);
}

/* A result file would take a closed stream's number, and with it the text meant for that stream.
 * These stand-ins cannot be written. */
static void occupy_closed_streams(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

int main(int argc, char **argv) {
    occupy_closed_streams();
    signal(SIGXFSZ, SIG_IGN); /* past `ulimit -f`, a write fails as it does on a full disk */
    int status = argc > 0 ? dispatch(argc, argv) : EXIT_BAD_USE;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    kiln_say("cannot write to standard output");
    return status ? status : EXIT_FAILED;
}
