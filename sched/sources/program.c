/* Tells which program a command runs, and hands its words to the file that knows that program. */
#include <ctype.h>
#include <string.h>

#include "sched/sources/check.h"

/* Finds the module of "python [OPTION...] -m MODULE", and leaves *words at what follows. "" if none is run.
 */
static const char *python_module(struct words *words)
{
	for (size_t i = 0; i < words->count && words->items[i] && words->items[i][0] == '-'; i++) {
		const char *word = words->items[i], *letter = word + strcspn(word, "cmWX");

		if (word[1] == '-' || !word[1]) {
			if (!word[1] || !word[2])
				break;
			i += !strcmp(word, "--check-hash-based-pycs");
		} else if (*letter == 'c') {
			break;
		} else if (*letter == 'm' && (letter[1] || i + 1 < words->count)) {
			const char *module = letter[1] ? letter + 1 : words->items[++i];

			*words = words_from(*words, i + 1);
			return word_is_in(module, "pip.__main__ pip._internal.cli.main") ? "pip" : module;
		} else {
			i += *letter && !letter[1];
		}
	}
	return "";
}

bool sources_is_python(const char *program)
{
	size_t size = strlen(program);

	while (size > 0 && strchr("0123456789.t", program[size - 1]))
		size--;
	return (size == 6 && !strncmp(program, "python", 6)) || (size == 4 && !strncmp(program, "pypy", 4));
}

/* A program that is named by another path would not install there. */
static bool uses_venv(const char *program)
{
	const char *found = strstr(program, ".venv/bin/");

	return !strchr(program, '/') || (found && (found == program || found[-1] == '/'));
}

static void judge_manager(struct source_check *check, const char *path, const char *program,
			  struct words words)
{
	const char *family = sources_manager_of(program);
	const struct manager *manager = sources_find_manager(check->sources, family ?: program);

	check->manager = manager;
	if (manager && !manager->is_enabled)
		source_check_raise(check, DECISION_DENY, NULL, "enabled", SOURCES_FILE " disables %s",
				   manager->name);
	else if (!manager && family && check->sources->has_managers)
		source_check_raise(check, DECISION_DENY, "package_managers", NULL,
				   SOURCES_FILE " lists its package managers, and %s is not among them",
				   family);
	else if (family && installer_judge(check, program, words) && uses_venv(path))
		check->judgement->wants_venv = true;
	else if (!family && manager)
		source_check_cap(check, manager->max_install_bytes);
}

/* For a program whose arguments are not known. Notes its size cap, and returns whether it may be denied. */
static bool check_unread(struct source_check *check, const char *program)
{
	const char *family = sources_manager_of(program);
	const struct manager *manager = sources_find_manager(check->sources, family ?: program);
	bool is_open = check->invocation->subject->reaches_any_host;

	if (!strcmp(program, "git")) {
		source_check_cap(check, check->sources->max_clone_bytes);
		return is_open && check->sources->has_git;
	}
	if (!manager)
		return family && check->sources->has_managers;
	source_check_cap(check, manager->max_install_bytes);
	return !manager->is_enabled || manager->blocked.count > 0 || (is_open && family);
}

void source_check_command(struct source_check *check, struct words words)
{
	const char *path = words.items[0], *program = basename(path);

	words = words_from(words, 1);
	if (!strcmp(program, "git")) {
		git_judge(check, words);
		return;
	}
	if (sources_is_python(program))
		program = python_module(&words);
	if (program)
		judge_manager(check, path, program, words);
	else if (check_unread(check, "pip"))
		source_check_raise(check, DECISION_ASK, "package_managers", NULL,
				   "the module that Python runs is computed, and may be pip");
}

bool sources_may_deny_text(const struct sources *sources, const struct subject *subject, const char *text,
			   struct judgement *judgement)
{
	struct invocation invocation = { .subject = subject };
	struct source_check check = { .sources = sources, .invocation = &invocation, .judgement = judgement };
	bool may_deny = false;

	while (*text) {
		char word[64] = "";
		size_t size = 0;

		for (; isalnum((unsigned char)*text) || *text == '.' || *text == '_' || *text == '-'; text++)
			if (size < sizeof(word) - 1)
				word[size++] = (char)tolower((unsigned char)*text);
		if (size == 0)
			text++;
		else
			may_deny |= check_unread(&check, word);
	}
	return may_deny;
}

int sources_judge(const struct sources *sources, const struct invocation *invocation,
		  struct judgement *judgement, struct fault *fault)
{
	static const struct sources nothing_declared;
	struct source_check check = {
		.sources = sources ?: &nothing_declared,
		.invocation = invocation,
		.judgement = judgement,
		.folder = invocation->folder,
	};

	source_check_command(&check, (struct words){ invocation->words, invocation->count });
	return check.error < 0 ? fault_set(fault, check.error, "judge a command by " SOURCES_FILE) : 0;
}
