/*
 * Matches a command against the deny and ask rules. Each option of a rule must be somewhere among the
 * command's. The rule's operands must be the command's first ones, in order, unless a wildcard makes room for
 * others. Where that depends on something that is not known, the answer is "maybe", and the job asks.
 */
#include "base/glob.h"
#include "sched/judge/deny-word.h"
#include "sched/judge/judge-private.h"
#include "sched/policy/settings.h"

#define WORD_COST 256         /* of reading one, as judge_compare counts */
#define ATTACHED_AFTER_MAX 64 /* letters, which is more than a program has options */
#define NOTE_PATH                                                                                            \
	"%.300s goes by a command's words, so it can't cover a symbolic link to that path, a command on "    \
	"what is "                                                                                           \
	"above or beneath it, or another program: a file rule does, as in file(write:PATH) or "              \
	"file(read:PATH)"

/* The words after a command's name. */
struct sorted_words {
	struct whereabouts where;
	struct shell_word *words;
	struct argument *arguments;
	size_t count;
	size_t size, glob_size;         /* in bytes, of all words and of the globs */
	size_t path_size;               /* and of the words with a slash */
	size_t unknown_count;           /* of the arguments that may become any option */
	const struct argument *unknown; /* the last of them */
};

/* One rule against one command. */
struct comparison {
	const struct setting *rule;
	const struct sorted_words *command;
	size_t count;                 /* of the rule's arguments */
	const struct argument *spent; /* an unknown word that must be an option, and so is no operand */
	/* For each of the rule's arguments: whether it is met without an operand of the command. */
	uint8_t is_met[SETTINGS_WORDS_MAX];
};

/* --har may be --hard, and --upload may be --upload-pack. */
static bool may_abbreviate(const struct argument *option, const struct argument *wanted)
{
	size_t size = option->name_size;

	return option->word->text[1] == '-' && !option->is_known && wanted->is_long && size > 0 &&
	       size < wanted->name_size && !strncmp(option->name, wanted->name, size);
}

static enum match name_match(const struct argument *option, const struct argument *wanted)
{
	/* -f* is about short options, --f* about long ones, and -* about all. */
	if (wanted->is_long != option->is_long && memchr(wanted->name, WILDCARD, wanted->name_size) &&
	    (wanted->is_long || wanted->name[0] != WILDCARD))
		return MATCH_NO;
	if (glob_wildcards_match(wanted->name, wanted->name_size, option->name, option->name_size, WILDCARD))
		return MATCH_YES;
	return may_abbreviate(option, wanted) ? MATCH_MAYBE : MATCH_NO;
}

/* In -vofile, with letters that are not known, the value of -o may be "file". */
static enum match attached_match(const struct argument *option, letter_set letters,
				 const struct shell_word *wanted)
{
	enum match match = MATCH_NO;

	for (size_t i = 0; i < option->name_size && i < ATTACHED_AFTER_MAX && option->name[i + 1]; i++) {
		struct shell_word rest = word_after(option->word, i + 2);

		if (letters & letter_set_of(option->name[i]))
			match = either(match,
				       both(word_match(&rest, wanted), i == 0 ? MATCH_YES : MATCH_MAYBE));
	}
	return match;
}

static enum match value_match(const struct sorted_words *command, const struct argument *option,
			      letter_set letters, const struct shell_word *wanted)
{
	const struct argument *next = option + 1;
	enum match match = MATCH_NO;

	if (option->value.text)
		match = word_match_from(&command->where, &option->value, wanted);
	else if (next < command->arguments + command->count &&
		 (next->kind == ARGUMENT_VALUE || next->may_be_value))
		match = word_match_from(&command->where, next->word, wanted);
	if (option->is_long || option->is_known)
		return match;
	return either(match, attached_match(option, letters, wanted));
}

/* Looks for an option with one of the letters, or if by_name with that name. value may be NULL. */
static enum match option_find(const struct sorted_words *command, const struct argument *wanted, bool by_name,
			      letter_set letters, const struct shell_word *value)
{
	enum match best = MATCH_NO;

	for (size_t i = 0; i < command->count && best != MATCH_YES; i++) {
		const struct argument *option = &command->arguments[i];
		enum match match = MATCH_NO;

		/* A glob can find a file that is named like an option, and a number can be negative. */
		if (option->kind == ARGUMENT_OPERAND && !option->follows_end && !option->may_be_option &&
		    word_may_become(option->word, wanted->word))
			best = MATCH_MAYBE;
		if (!option->name || (option->owner != wanted->owner && option->owner != OWNER_ANY &&
				      wanted->owner != OWNER_ANY))
			continue;
		if (letters & (option->letters | option->doubtful))
			match = letters & option->letters ? MATCH_YES : MATCH_MAYBE;
		if (by_name)
			match = either(match, name_match(option, wanted));
		if (value && match != MATCH_NO)
			match = both(match, value_match(command, option, letters, value));
		best = either(best, option->is_doubtful ? both(match, MATCH_MAYBE) : match);
	}
	return best;
}

static enum match option_match(const struct sorted_words *command, const struct argument *wanted,
			       const struct shell_word *value)
{
	enum match whole = option_find(command, wanted, true, wanted->is_long ? wanted->letters : 0, value);
	enum match each = wanted->doubtful ? MATCH_MAYBE : MATCH_YES;

	/* A rule's -ofile may be -o with a value, which a command can give as a word of its own. */
	if (!wanted->is_long && !wanted->is_known && wanted->name_size > 1) {
		struct shell_word rest = word_after(wanted->word, 2);

		whole = either(whole, both(MATCH_MAYBE, option_find(command, wanted, false,
								    letter_set_of(wanted->name[0]), &rest)));
	}
	if (!wanted->is_cluster)
		return whole;
	for (letter_set left = wanted->letters | wanted->doubtful; left; left &= left - 1) {
		letter_set letter = left & -left;

		each = both(each, option_find(command, wanted, false, letter,
					      letter == wanted->last_letter ? value : NULL));
	}
	return either(whole, each);
}

/* Also fills in is_met. */
static enum match options_match(struct comparison *comparison)
{
	const struct sorted_words *command = comparison->command;
	const struct argument *wanted = comparison->rule->arguments;
	enum match all = MATCH_YES;

	for (size_t i = 0; i < comparison->count; i++) {
		bool is_lone = wanted[i].word->known == 1 && ends_in_wildcard(wanted[i].word);

		comparison->is_met[i] = wanted[i].kind != ARGUMENT_OPERAND || is_lone ? MATCH_YES : MATCH_NO;
	}
	for (size_t i = 0; i < comparison->count; i++) {
		const struct argument *next = i + 1 < comparison->count ? &wanted[i + 1] : NULL;
		const struct shell_word *value = wanted[i].value.text ? &wanted[i].value : NULL;
		enum match match;

		if (wanted[i].kind != ARGUMENT_OPTION)
			continue;
		match = option_match(command, &wanted[i],
				     next && next->kind == ARGUMENT_VALUE ? next->word : value);
		if (next && next->may_be_value && comparison->is_met[i + 1] == MATCH_NO)
			comparison->is_met[i + 1] = match == MATCH_NO
							    ? MATCH_MAYBE
							    : option_match(command, &wanted[i], next->word);
		all = both(all, match);
	}
	if (all != MATCH_NO || command->unknown_count == 0)
		return all;
	if (command->unknown_count == 1 && !command->unknown->word->splits)
		comparison->spent = command->unknown;
	return MATCH_MAYBE;
}

/* Whether any operands may stand before the rule's argument at this place, or at its end. */
static bool has_room(const struct comparison *comparison, size_t place)
{
	const struct setting *rule = comparison->rule;
	const struct argument *next = &rule->arguments[place];

	if (ends_in_wildcard(&rule->words[place]) || (place > 0 && next[-1].is_among_many))
		return true;
	if (place == comparison->count)
		return rule->is_prefix;
	return next->is_among_many || (next->kind == ARGUMENT_OPERAND && next->word->text[0] == WILDCARD);
}

/* Whether it can be passed over as no operand. A rule that is only a name means the bare command. */
static enum match is_no_operand(const struct comparison *comparison, const struct argument *argument)
{
	const struct shell_word *word = argument->word;

	if (word->splits && !word->number && word->known == 0)
		return MATCH_MAYBE;
	if (comparison->count == 0)
		return MATCH_NO;
	if (argument->kind != ARGUMENT_OPERAND)
		return MATCH_YES;
	return argument->may_be_value || (argument->may_be_option && word->known == 0) ? MATCH_MAYBE
										       : MATCH_NO;
}

static enum match operand_match(const struct comparison *comparison, const struct argument *argument,
				const struct argument *wanted)
{
	if (wanted->kind != ARGUMENT_OPERAND || argument == comparison->spent)
		return MATCH_NO;
	if (argument->kind == ARGUMENT_OPERAND || wanted->word->text[0] == WILDCARD)
		return word_match_from(&comparison->command->where, argument->word, wanted->word);
	return argument->is_doubtful && word_match(argument->word, wanted->word) == MATCH_YES ? MATCH_MAYBE
											      : MATCH_NO;
}

/* reached[i] says whether the command's arguments so far meet the first i of the rule's. */
static void operands_step(const struct comparison *comparison, const struct argument *argument,
			  uint8_t *reached)
{
	const struct shell_word *word = argument->word;
	enum match passes = is_no_operand(comparison, argument), carried = MATCH_NO;

	for (size_t i = 0; i <= comparison->count; i++) {
		enum match before = reached[i], from = before, now;

		now = either(carried, has_room(comparison, i) ? before : both(before, passes));
		reached[i] = now;
		if (i == comparison->count)
			break;
		/* A glob can go on to be the next operand too, and an expansion that splits can be any. */
		if (word->glob)
			from = either(from, both(now, MATCH_MAYBE));
		carried = both(now, comparison->is_met[i]);
		if (word->splits && !word->number)
			carried = either(carried, both(now, MATCH_MAYBE));
		if (from > carried)
			carried = either(carried, both(from, operand_match(comparison, argument,
									   &comparison->rule->arguments[i])));
	}
}

static enum match rule_match(const struct setting *rule, const struct sorted_words *command)
{
	struct comparison comparison;
	uint8_t reached[SETTINGS_WORDS_MAX + 1];

	/* The array is large, and options_match fills what is used of it. */
	comparison.rule = rule;
	comparison.command = command;
	comparison.count = rule->count - 1;
	comparison.spent = NULL;
	reached[0] = options_match(&comparison);
	if (reached[0] == MATCH_NO)
		return MATCH_NO;
	for (size_t i = 0; i < comparison.count; i++)
		reached[i + 1] = both(reached[i], comparison.is_met[i]);
	for (size_t i = 0; i < command->count; i++)
		operands_step(&comparison, &command->arguments[i], reached);
	return reached[comparison.count];
}

static void auto_command_clear(struct sorted_words *command)
{
	free(command->words);
	free(command->arguments);
}

/* What xargs would add is one more word, of which nothing is known. */
static bool command_read(const struct command *cmd, const char *name, struct sorted_words *command)
{
	command->words = calloc(cmd->count, sizeof(*command->words));
	command->arguments = calloc(cmd->count, sizeof(*command->arguments));
	if (!command->words || !command->arguments)
		return false;
	command->count = cmd->count - 1;
	memcpy(command->words, cmd->words + 1, command->count * sizeof(*command->words));
	if (cmd->has_more)
		command->words[command->count++] =
			(struct shell_word){ .text = "$@", .computed = SHELL_PARAMETER, .splits = true };
	arguments_read(name, command->words, command->count, command->arguments);
	for (size_t i = 0; i < command->count; i++) {
		size_t size = strlen(command->words[i].text);

		command->size += size;
		command->path_size += strchr(command->words[i].text, '/') && size < PATH_MAX ? size : 0;
		command->glob_size += command->words[i].glob ? size : 0;
		if (command->arguments[i].may_be_option) {
			command->unknown = &command->arguments[i];
			command->unknown_count++;
		}
	}
	return true;
}

static size_t rule_cost(const struct setting *rule, const struct sorted_words *command)
{
	return strlen(rule->text) * (1 + command->count + command->glob_size) +
	       rule->count * (rule->has_wildcard ? command->size : command->path_size);
}

/* Of comparing each word from the command's folder, or from each that it may be. 0 if the rule has no path.
 */
static size_t paths_cost(const struct setting *rule, const struct sorted_words *command)
{
	const char *folder = command->where.folder;
	size_t tries = 0;

	for (size_t i = 1; i < rule->count; i++) {
		if (!word_is_path(&command->where, &rule->words[i]))
			continue;
		tries++;
		for (const char *at = rule->words[i].text; !folder && *at; at++)
			tries += *at == '/';
	}
	return tries * (1 + command->size + command->count * (WORD_COST + strlen(folder ?: rule->text)));
}

/* pip, pip3 and pip3.11 are one program, and so are the names of python. */
static size_t size_without_version(const char *name)
{
	size_t size = strcspn(name, "0123456789");

	if (name[size + strspn(name + size, "0123456789.")])
		return 0;
	return (size == 6 && !strncmp(name, "python", size)) || (size == 3 && !strncmp(name, "pip", size))
		       ? size
		       : 0;
}

static bool program_matches(const struct setting *rule, const char *name, size_t name_size)
{
	size_t size = size_without_version(name);

	/* A rule that is only a name may be meant to keep jobs off one version. */
	if (size > 0 && rule->count > 1 && size == size_without_version(rule->program.text))
		return true;
	return glob_wildcards_match(rule->program.text, rule->program.known, name, name_size, WILDCARD);
}

static enum match words_match(struct judge *judge, const struct setting *rule, const struct command *cmd,
			      struct sorted_words *command)
{
	size_t for_paths;

	if (!command->words && judge_compare(judge, cmd, cmd->count * WORD_COST))
		judge_check_memory(judge, command_read(cmd, basename(cmd->words[0].text), command));
	for_paths = paths_cost(rule, command);
	if (!command->words || !judge_compare(judge, cmd, rule_cost(rule, command) + for_paths))
		return MATCH_NO;
	if (for_paths > 0)
		judge_check_memory(judge, judgement_note(judge->judgement, NOTE_PATH, rule->text) >= 0);
	return rule_match(rule, command);
}

static void judge_program(struct judge *judge, const struct command *cmd)
{
	AUTO(command_clear) struct sorted_words command = { 0 };
	const char *name = basename(cmd->words[0].text);
	size_t name_size = strlen(name);

	command.where =
		(struct whereabouts){ cmd->folder, judge->subject->workspace, program_takes_files(name) };
	SETTINGS_EACH (rule, judge->policy->settings, SETTING_SHELL) {
		enum match match = MATCH_NO;

		if (!judge_compare(judge, cmd, rule->has_wildcard ? name_size : 0))
			return;
		if (rule->list == DECISION_ALLOW || rule->is_text)
			continue;
		if (rule->count == 0 || judge_text_matches(judge, rule, cmd, name))
			match = MATCH_YES;
		else if (rule->arguments && program_matches(rule, name, name_size))
			match = words_match(judge, rule, cmd, &command);
		if (match == MATCH_YES)
			judge_by_rule(judge, rule, cmd);
		else if (match == MATCH_MAYBE || judge_text_may_match(judge, rule, cmd, name))
			judge_doubt(judge, rule, cmd);
	}
}

/* "python -m pip install" is also judged as "pip install". */
static void judge_module(struct judge *judge, const struct command *cmd)
{
	AUTO(command_clear) struct sorted_words command = { 0 };
	struct command module = *cmd;

	if (!judge_compare(judge, cmd, cmd->count * WORD_COST))
		return;
	judge_check_memory(judge, command_read(cmd, "python", &command));
	for (size_t i = 0; !judge->failed && i + 1 < cmd->count; i++) {
		const struct argument *option = &command.arguments[i];

		if (option->kind != ARGUMENT_OPTION || option->owner == OWNER_SUBCOMMAND ||
		    option->last_letter != letter_set_of('m'))
			continue;
		if (option->value.text)
			command.words[i] = option->value;
		else
			i++;
		module.words = command.words + i;
		module.count = cmd->count - 1 - i;
		if (module.count > 0)
			judge_program(judge, &module);
		return;
	}
}

void judge_denials(struct judge *judge, const struct command *cmd)
{
	const char *name = basename(cmd->words[0].text);

	judge_program(judge, cmd);
	if (size_without_version(name) == strlen("python"))
		judge_module(judge, cmd);
}
