/* Prints what the shell parser finds in each file named, as a line of JSON, for test_shell_parser.py. */
#include <jansson.h>
#include <stdio.h>

#include "sched/shell/shell.h"

/* Each byte becomes one character, since scripts need not be UTF-8. */
static json_t *bytes_json(const char *text)
{
	AUTO(free) char *wide = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&wide, &size);

	if (!stream)
		abort();
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c >= 0x80)
			fputc(0xc0 | *c >> 6, stream);
		fputc(*c < 0x80 ? *c : 0x80 | (*c & 0x3f), stream);
	}
	fclose(stream);
	return json_stringn(wide, size);
}

static json_t *command_json(const struct shell_command *command)
{
	json_t *words = json_array(), *names = json_array();

	for (size_t i = 0; i < command->word_count; i++) {
		const struct shell_word *word = &command->words[i];

		json_array_append_new(words, word->computed ? json_null() : bytes_json(word->text));
	}
	for (size_t i = 0; i < command->assignment_count; i++)
		json_array_append_new(names, bytes_json(command->assignments[i].name));
	return json_pack("{soso si}", "words", words, "assigns", names, "redirections",
			 (int)command->redirection_count);
}

static void script_print(const struct shell_script *script)
{
	json_t *commands = json_array(), *functions = json_array(), *all;

	for (size_t i = 0; i < script->command_count; i++)
		json_array_append_new(commands, command_json(&script->commands[i]));
	for (size_t i = 0; i < script->function_count; i++)
		json_array_append_new(functions, bytes_json(script->functions[i].name));
	all = json_pack("{soso ss? si si}", "commands", commands, "functions", functions, "error",
			script->error.cause, "line", (int)script->error.line, "hazards",
			(int)script->hazard_count);
	json_dumpf(all, stdout, JSON_COMPACT);
	putchar('\n');
	json_decref(all);
}

int main(int argc, char **argv)
{
	static char source[SHELL_SIZE_MAX + 1];

	for (int i = 1; i < argc; i++) {
		AUTO(shell_script_free) struct shell_script *script = NULL;
		FILE *file = fopen(argv[i], "re");
		struct fault fault;
		size_t size;

		if (!file) {
			perror(argv[i]);
			return 1;
		}
		size = fread(source, 1, sizeof(source), file);
		fclose(file);
		if (shell_parse(source, size, &script, &fault) < 0) {
			fprintf(stderr, "%s: %s\n", argv[i], FAULT_MESSAGE(&fault));
			return 1;
		}
		script_print(script);
	}
	return 0;
}
