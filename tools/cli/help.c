#include "tools/cli/help.h"

#include <stdio.h>
#include <string.h>

#define SUMMARY_COLUMN 24

static const char general_examples[] = "workfs exec demo -c 'echo 42 | tee output/answer'\n"
				       "workfs exec demo --timeout 60 -- make -C repos/api test\n"
				       "workfs job list demo\n"
				       "workfs mount demo ~/view\n";

static int print_synopsis(const struct command *command)
{
	int width = command->group ? printf("%s ", command->group) : 0;

	width += printf("%s", command->name);
	for (size_t i = 0; i < OPERANDS_MAX && command->operands[i].name; i++)
		width += printf(" %s", command->operands[i].name);
	return width;
}

static void print_summary(int used, const char *summary)
{
	printf("%*s  %s\n", used < SUMMARY_COLUMN - 2 ? SUMMARY_COLUMN - 2 - used : 0, "", summary);
}

static void print_options(const bool *options)
{
	puts("\nOptions:");
	for (int id = 0; id < OPTION_COUNT; id++) {
		const struct option_spec *spec = &option_specs[id];

		if (id >= OPTION_VOLUME || (options && options[id]))
			print_summary(printf("  %s %s", spec->name, spec->value ? spec->value : ""),
				      spec->help);
	}
}

static void print_indented(const char *lines)
{
	while (*lines) {
		size_t size = strcspn(lines, "\n");

		printf("  %.*s\n", (int)size, lines);
		lines += size + (lines[size] != 0);
	}
}

static void help_command(const struct command *command)
{
	printf("Usage: workfs ");
	print_synopsis(command);
	printf(" [OPTION...]%s\n\n%s.\n", command->takes_program ? " (-c SCRIPT | -- PROGRAM [ARG...])" : "",
	       command->summary);
	if (command->details)
		printf("\n%s\n", command->details);
	print_options(command->options);
	puts("\nExamples:");
	print_indented(command->examples);
}

static bool command_is_in(const struct command *command, const char *group)
{
	return !group || (command->group && strcmp(command->group, group) == 0);
}

static void help_group(const struct command *commands, const char *group)
{
	printf("Usage: workfs %s%sCOMMAND [OPTION...]\n", group ? group : "", group ? " " : "");
	if (!group)
		puts("\nRuns sandboxed commands in contexts, the workspaces on a shared volume, and keeps "
		     "receipts.");
	puts("\nCommands:");
	for (const struct command *command = commands; command->name; command = command_next(command)) {
		if (command_is_in(command, group)) {
			int indent = printf("  ");

			print_summary(indent + print_synopsis(command), command->summary);
		}
	}
	print_options(NULL);
	puts("\nExamples:");
	if (!group)
		print_indented(general_examples);
	for (const struct command *command = commands; group && command->name;
	     command = command_next(command)) {
		if (command_is_in(command, group))
			print_indented(command->examples);
	}
}

void help_print(const struct command *commands, const char *group, const struct command *command)
{
	if (command)
		help_command(command);
	else
		help_group(commands, group);
}
