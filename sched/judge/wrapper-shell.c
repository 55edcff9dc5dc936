/* A shell that is started by a script. A script in a file is not read: the shell's own rule covers it. */
#include "base/buffer.h"
#include "sched/judge/judge-private.h"

#define STANDARD_INPUT "/dev/stdin /dev/fd/0 /proc/self/fd/0 -"
#define HARMLESS_OPTIONS "--login --noprofile --norc --noediting --restricted --verbose"
#define PRINTF_ROUNDS_MAX 16

static void ask_unknown_script(struct judge *judge, const struct command *cmd)
{
	judge_ask_unread(judge, cmd->part, WHY_UNKNOWN_SCRIPT);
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

static void text_add(struct judge *judge, struct buffer *text, const char *part, size_t size)
{
	judge_check_memory(judge, buffer_append(text, part, size) >= 0);
}

/* Adds the character at the start of part, where \n and \t are one, and returns what follows it. */
static const char *text_add_escaped(struct judge *judge, struct buffer *text, const char *part)
{
	bool is_escape = part[0] == '\\' && (part[1] == 'n' || part[1] == 't');

	text_add(judge, text, !is_escape ? part : part[1] == 'n' ? "\n" : "\t", 1);
	return part + 1 + is_escape;
}

static void echo_print(struct judge *judge, const struct shell_command *echo, struct buffer *text)
{
	size_t at = 1;

	while (at < echo->word_count && name_is_in(echo->words[at].text, "-n -e -E -ne -en"))
		at++;
	for (; at < echo->word_count; at++) {
		for (const char *part = echo->words[at].text; *part;)
			part = text_add_escaped(judge, text, part);
		text_add(judge, text, " ", 1);
	}
}

/* The format is used again while there are words left. False if that is too often. */
static bool printf_print(struct judge *judge, const struct shell_command *command, struct buffer *text)
{
	size_t format = 1 + word_is(&command->words[1], "--"), at = format + 1;

	for (int round = 0; format < command->word_count && round < PRINTF_ROUNDS_MAX; round++) {
		for (const char *part = command->words[format].text; *part;) {
			if (part[0] != '%' || !part[1] || !strchr("sbqd", part[1])) {
				part = text_add_escaped(judge, text, part);
				continue;
			}
			for (const char *word = at < command->word_count ? command->words[at++].text : "";
			     *word;)
				word = text_add_escaped(judge, text, word);
			part += 2;
		}
		if (at == command->word_count || at == format + 1)
			break;
	}
	return at == command->word_count;
}

/*
 * Judges what echo, printf, or cat with a here-document, pipes into a shell. Those names may be functions,
 * and their escapes vary, so that this can deny, but takes no question of a shell rule away.
 */
static bool judge_piped_text(struct judge *judge, const struct command *cmd)
{
	const struct shell_command *feeder = cmd->feeder;
	const char *name = feeder && feeder->word_count > 0 ? basename(feeder->words[0].text) : "";
	AUTO(buffer_clear) struct buffer text = { 0 };
	bool is_known = true;

	if (!strcmp(name, "echo"))
		echo_print(judge, feeder, &text);
	if (!strcmp(name, "printf") && feeder->word_count > 1)
		is_known = printf_print(judge, feeder, &text);
	for (size_t i = 0; !strcmp(name, "cat") && i < feeder->redirection_count; i++) {
		const struct shell_word *body = &feeder->redirections[i].target;

		if (feeder->redirections[i].kind == SHELL_HERE)
			text_add(judge, &text, body->text, strlen(body->text));
		is_known &= !body->computed && feeder->word_count == 1;
	}
	if (buffer_size(&text) == 0)
		return false;
	for (size_t i = 0; i < feeder->word_count; i++)
		is_known &= !feeder->words[i].computed;
	text_add(judge, &text, "", 1);
	judge_script(judge, cmd, buffer_front(&text), buffer_size(&text) - 1);
	return is_known && !strchr(buffer_front(&text), '\\');
}

static void judge_input(struct judge *judge, const struct command *cmd)
{
	const struct shell_redirection *input = cmd->input;

	if (input && input->kind == SHELL_HERE)
		judge_words_as_script(judge, cmd, &input->target, 1);
	else if (!input && judge_piped_text(judge, cmd))
		judge_ask(judge, cmd->part, WHY_UNKNOWN_SCRIPT);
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
