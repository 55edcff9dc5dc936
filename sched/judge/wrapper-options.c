/* Reads another program's options, to find the command that follows them. */
#include "sched/judge/judge-private.h"
#include "sched/policy/wrappers.h"

static int options_give_up(struct options *options)
{
	judge_ask(options->judge, options->cmd->part, "an option that is not known may change what it runs");
	options->rest = NULL;
	return '-';
}

static void options_take_value(struct options *options)
{
	if (options->at < options->cmd->count)
		options->value = options->cmd->words[options->at++];
	if (word_spreads(&options->value))
		options_give_up(options);
}

/* What follows the name in its entry. It may be shortened while only one fits. */
static const char *long_find(const char *longs, const char *name, size_t size)
{
	const char *found = NULL;
	size_t fitting = 0;

	for (; *longs; longs += strcspn(longs, " "), longs += *longs == ' ') {
		size_t length = strcspn(longs, " =:");

		if (length < size || strncmp(longs, name, size) != 0)
			continue;
		found = longs + length;
		if (length == size)
			return found;
		fitting++;
	}
	return fitting == 1 ? found : NULL;
}

static int options_long(struct options *options, const struct shell_word *word)
{
	size_t size = strcspn(word->text, "=");
	const char *entry = long_find(options->longs, word->text + 2, size - 2);

	if (!entry || (word->computed && word->known <= size))
		return options_give_up(options);
	if (word->text[size])
		options->value = word_after(word, size + 1);
	else if (entry[0] == ':' || (entry[0] == '=' && letter_colons(options->shorts, entry[1]) == 1))
		options_take_value(options);
	return entry[0] == '=' ? entry[1] : '-';
}

static int options_short(struct options *options)
{
	const struct shell_word *word = &options->cmd->words[options->at - 1];
	char letter = *options->rest++;
	size_t used = (size_t)(options->rest - word->text);
	int colons = letter_colons(options->shorts, letter);

	if (colons < 0 || used > word->known)
		return options_give_up(options);
	if (colons == 0)
		return letter;
	options->rest = NULL;
	if (word->text[used])
		options->value = word_after(word, used);
	else if (colons == 1)
		options_take_value(options);
	return letter;
}

int options_next(struct options *options)
{
	const struct shell_word *word;

	options->value = (struct shell_word){ 0 };
	if (options->rest && *options->rest)
		return options_short(options);
	if (options->at >= options->cmd->count)
		return 0;
	word = &options->cmd->words[options->at];
	if (word->text[0] != '-' || !word->text[1])
		return 0;
	options->at++;
	if (word_is(word, "--"))
		return 0;
	if (word->splits && !word->number)
		options_give_up(options);
	if (word->text[1] == '-')
		return options_long(options, word);
	options->rest = word->text + 1;
	return options_short(options);
}
