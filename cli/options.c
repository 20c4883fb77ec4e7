#include "options.h"

#include "measure/table.h"
#include "results.h"
#include "spelling.h"

#include <string.h>

enum {
    OPTION_WIDTH = 22
};

/* An option of one command, and where its value goes. */
typedef struct bound_option {
    const kiln_option *option;
    bool is_shared;
    size_t offset;
} bound_option;

/* The command's own options, then the shared ones that it takes. False past the last. */
static bool option_at(const kiln_command *command, int index, bound_option *out_option) {
    for (size_t i = 0; i < KILN_COUNT_OF(command->groups); i++) {
        const kiln_option_group *group = &command->groups[i];
        for (const kiln_option *option = group->options; option && option->name; option++) {
            *out_option = (bound_option){option, false, group->offset + option->offset};
            if (index-- == 0)
                return true;
        }
    }
    for (const kiln_shared_option *shared = kiln_shared_options; shared->bit; shared++) {
        *out_option = (bound_option){&shared->option, true, shared->option.offset};
        if ((command->shared & shared->bit) && index-- == 0)
            return true;
    }
    return false;
}

static bool is_option(const char *argument) {
    return argument[0] == '-' && argument[1] != '\0';
}

/* `length` is that of the argument's name, with its dashes. */
static bool names_option(const char *argument, size_t length, const kiln_option *option) {
    if (argument[1] != '-')
        return length == 2 && argument[1] == option->letter;
    return length == strlen(option->name) + 2 &&
           strncmp(argument + 2, option->name, length - 2) == 0;
}

static kiln_status find_option(const kiln_command *command, const char *argument, int length,
                               bound_option *out_option) {
    size_t dashes = strspn(argument, "-");
    kiln_spelling spelling = {argument + dashes, length - dashes};
    for (int i = 0; option_at(command, i, out_option); i++) {
        if (names_option(argument, length, out_option->option))
            return NULL;
        kiln_spelling_consider(&spelling, out_option->option->name);
    }
    if (spelling.nearest)
        return kiln_fail(KILN_BAD_ARGUMENT, "%s has no option %.*s; did you mean --%s?",
                         command->name, length, argument, spelling.nearest);
    return kiln_fail(KILN_BAD_ARGUMENT, "%s has no option %.*s; --help lists them", command->name,
                     length, argument);
}

/* A value may start with a dash, as -1 does, unless it is one of the command's short options. */
static bool can_be_value(const kiln_command *command, const char *argument) {
    if (!is_option(argument))
        return true;
    bound_option found;
    for (int i = 0; option_at(command, i, &found); i++)
        if (names_option(argument, strcspn(argument, "="), found.option))
            return false;
    return argument[1] != '-';
}

/* Parses the option at *position, and steps past its value if that is the next argument. */
static kiln_status parse_option(kiln_call *call, int count, char **arguments, int *position) {
    const char *argument = arguments[*position];
    int length = (int)strcspn(argument, "=");
    bound_option found;
    KILN_TRY(find_option(call->command, argument, length, &found));
    const kiln_option *option = found.option;
    const char *value = argument[length] ? argument + length + 1 : NULL;
    const char *next = *position + 1 < count ? arguments[*position + 1] : NULL;
    if (!option->value && value)
        return kiln_fail(KILN_BAD_ARGUMENT, "%.*s takes no value", length, argument);
    if (option->value && !value) {
        if (next && can_be_value(call->command, next))
            value = arguments[++*position];
        else if (option->parse == kiln_option_result_file)
            value = "-";
        else
            return kiln_fail(KILN_BAD_ARGUMENT, "%s needs a value: %s", argument, option->value);
    }
    char *fields = found.is_shared ? (char *)call : call->settings;
    return kiln_annotate(option->parse(call, value, fields + found.offset), "%.*s", length,
                         argument);
}

kiln_status kiln_parse_arguments(kiln_call *call, int count, char **arguments) {
    const kiln_command *command = call->command;
    call->settings = command->defaults ? kiln_arena_copy(&call->arena, command->defaults, 1,
                                                         command->settings_size)
                                       : kiln_arena_alloc(&call->arena, 1, command->settings_size);
    if (!call->settings)
        return kiln_no_memory();
    bool options_ended = false;
    for (int i = 0; i < count; i++) {
        if (options_ended || !is_option(arguments[i]))
            KILN_TRY(KILN_APPEND(&call->arena, call->operands, arguments[i]));
        else if (strcmp(arguments[i], "--") == 0)
            options_ended = true;
        else
            KILN_TRY(parse_option(call, count, arguments, &i));
    }
    if (call->operands.count < command->min_operands)
        return kiln_fail(KILN_BAD_ARGUMENT, "%s needs %s; --help says more", command->name,
                         command->usage);
    if (call->operands.count > command->max_operands)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "%s does not expect the argument '%s'; --help says more", command->name,
                         call->operands.items[command->max_operands]);
    return kiln_check_result_files(call);
}

void kiln_help_row(kiln_text *out, const char *name, int name_width, const char *description) {
    kiln_paragraph(out, name_width + 4, "  %-*s  %s", name_width, name, description);
}

static void append_option_help(const kiln_option *option, kiln_text *out) {
    kiln_text name = {0};
    if (option->letter)
        kiln_text_printf(&name, "-%c, ", option->letter);
    kiln_text_printf(&name, "--%s", option->name);
    if (option->value)
        kiln_text_printf(&name, " %s", option->value);
    if (name.failed)
        out->failed = true;
    else
        kiln_help_row(out, name.data, OPTION_WIDTH, option->help);
    kiln_text_free(&name);
}

void kiln_command_help(const kiln_command *command, const char *prefix, kiln_text *out) {
    const char *usage = command->usage ? command->usage : "";
    kiln_text_printf(out, "usage: %s %s %s%s[OPTIONS]\n\n", prefix, command->name, usage,
                     *usage ? " " : "");
    kiln_paragraph(out, 0, "%s.", command->summary);
    if (command->details)
        kiln_text_printf(out, "\n");
    for (const char *line = command->details; line && *line;) {
        int length = (int)strcspn(line, "\n");
        kiln_paragraph(out, 0, "%.*s", length, line);
        line += length + (line[length] != '\0');
    }
    kiln_text_printf(out, "\nOptions:\n");
    bound_option found;
    for (int i = 0; option_at(command, i, &found); i++)
        append_option_help(found.option, out);
    kiln_help_row(out, "-h, --help", OPTION_WIDTH, "show this help");
}
