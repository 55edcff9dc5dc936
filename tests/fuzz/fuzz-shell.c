#include <string.h>

#include "sched/shell/shell.h"
#include "tests/fuzz/fuzz.h"

static void check_span(struct shell_span span, size_t size)
{
	if (span.start > span.end || span.end > size)
		abort();
}

static void check_word(const struct shell_word *word, size_t size)
{
	check_span(word->span, size);
	if (word->computed ? word->known > strlen(word->text) : word->known != strlen(word->text))
		abort();
}

static void check_command(const struct shell_command *command, size_t size)
{
	check_span(command->span, size);
	for (size_t i = 0; i < command->word_count; i++)
		check_word(&command->words[i], size);
	for (size_t i = 0; i < command->assignment_count; i++)
		check_word(&command->assignments[i].value, size);
	for (size_t i = 0; i < command->redirection_count; i++)
		check_word(&command->redirections[i].target, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	for (int arithmetic = 0; arithmetic < 2; arithmetic++) {
		AUTO(shell_script_free) struct shell_script *script = NULL;
		struct fault fault;

		if ((arithmetic ? shell_parse_arithmetic : shell_parse)((const char *)data, size, &script,
									&fault) < 0)
			return 0;
		for (size_t i = 0; i < script->command_count; i++)
			check_command(&script->commands[i], size);
		for (size_t i = 0; i < script->hazard_count; i++)
			check_span(script->hazards[i].span, size);
		for (size_t i = 0; i < script->variable_count; i++)
			check_span(script->variables[i].span, size);
	}
	return 0;
}
