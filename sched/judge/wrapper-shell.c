/* A shell that is started by a script. A script in a file is not read: the shell's own rule covers it. */
#include "sched/judge/judge-private.h"

#define STANDARD_INPUT "/dev/stdin /dev/fd/0 /proc/self/fd/0 -"
#define HARMLESS_OPTIONS "--login --noprofile --norc --noediting --restricted --verbose"

static void ask_unknown_script(struct judge *judge, const struct command *cmd)
{
	judge_ask(judge, cmd->part, WHY_UNKNOWN_SCRIPT);
}

static bool is_plain_file(const struct shell_word *file)
{
	const char *last = word_last_name(file);

	/* Whatever the folder, "$HOME/.cargo/env" is not standard input or a descriptor. */
	if (last && !file->splits && file->known == 0 && !name_is_in(last, "/stdin /stdout /stderr") &&
	    last[1 + strspn(last + 1, "0123456789")])
		return true;
	return !(file->computed && file->known == 0) && !name_is_in(file->text, "/dev/* /proc/*");
}

static void judge_input(struct judge *judge, const struct command *cmd)
{
	const struct shell_redirection *input = cmd->input;

	if (input && input->kind == SHELL_HERE)
		judge_words_as_script(judge, cmd, &input->target, 1);
	else if (!input || input->kind != SHELL_READ || !is_plain_file(&input->target))
		ask_unknown_script(judge, cmd);
}

void judge_sourced_file(struct judge *judge, const struct command *cmd, const struct shell_word *file)
{
	if (name_is_in(file->text, STANDARD_INPUT))
		judge_input(judge, cmd);
	else if (!is_plain_file(file))
		ask_unknown_script(judge, cmd);
}

/* With -k, any argument can set PATH. With -H and -i, lines are made of earlier ones. Others change the
 * syntax. */
void judge_shell_option(struct judge *judge, const struct command *cmd, const char *letters,
			const struct shell_word *name)
{
	if (letters[0] == '-' &&
	    (strpbrk(letters, "kHi") ||
	     (name && (name->computed || name_is_in(name->text, "keyword histexpand extglob posix")))))
		judge_ask(judge, cmd->part, "a shell option changes what runs");
}

/* Returns where the operands start. */
static size_t shell_read_options(struct judge *judge, const struct command *cmd, bool *has_script,
				 bool *reads_input)
{
	size_t at = 1;

	while (at < cmd->count && (cmd->words[at].text[0] == '-' || cmd->words[at].text[0] == '+')) {
		const struct shell_word *word = &cmd->words[at++];

		if (word_is(word, "--") || word_is(word, "-"))
			break;
		if (!word_is_known(word) ||
		    (word->text[1] == '-' && !name_is_in(word->text, HARMLESS_OPTIONS)))
			judge_ask(judge, cmd->part, "a shell option changes what runs");
		if (word->text[1] == '-') {
			at += name_is_in(word->text, "--rcfile --init-file");
			continue;
		}
		judge_shell_option(judge, cmd, word->text, NULL);
		*has_script |= strchr(word->text, 'c') != NULL;
		*reads_input |= strchr(word->text, 's') != NULL;
		for (const char *letter = word->text;
		     (letter = strpbrk(letter + 1, "oO")) && at < cmd->count;)
			judge_shell_option(judge, cmd, word->text, &cmd->words[at++]);
	}
	return at;
}

void judge_shell(struct judge *judge, const struct command *cmd)
{
	bool has_script = false, reads_input = false;
	struct command inner = command_from(cmd, shell_read_options(judge, cmd, &has_script, &reads_input));

	if (inner.count == 0 && inner.has_more)
		ask_unknown_script(judge, cmd);
	if (has_script && inner.count > 0)
		judge_words_as_script(judge, &inner, inner.words, 1);
	if (reads_input || (!has_script && inner.count == 0))
		judge_input(judge, &inner);
	else if (!has_script)
		judge_sourced_file(judge, &inner, &inner.words[0]);
}
