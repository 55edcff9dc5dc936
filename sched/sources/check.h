/* The judging of one command by sources.json, shared by the files that know each program. */
#pragma once

#include "sched/policy/sources-declared.h"
#include "sched/shell/words.h"
#include "sched/sources/program.h"

struct source_check {
	const struct sources *sources; /* never NULL */
	const struct invocation *invocation;
	struct judgement *judgement;
	int error; /* -ENOMEM, once there has been one */

	const struct manager *manager; /* of the program; NULL: nothing limits it */
	enum ecosystem ecosystem;
	const char *folder; /* that relative paths start from; NULL: not known */
	const char *file;   /* being read, or NULL */
	size_t line;        /* in it, or 0 */
	unsigned depth;     /* of files and of commands within commands */
};

#define SOURCE_CHECK_DEPTH_MAX 16

struct words {
	const char *const *items; /* NULL: a computed one */
	size_t count;
};

static inline struct words words_from(struct words words, size_t start)
{
	return start < words.count ? (struct words){ words.items + start, words.count - start }
				   : (struct words){ 0 };
}

/* As name_is_in, but false if either is NULL. */
static inline bool word_is_in(const char *word, const char *list)
{
	return word && list && name_is_in(word, list);
}

/* Judges words as a command of its own. */
void source_check_command(struct source_check *check, struct words words);

/* The rule is named by its place in the file: section, or the current manager's if that is NULL, and key. */
PRINTF_LIKE(5)
void source_check_raise(struct source_check *check, enum decision decision, const char *section,
			const char *key, const char *format, ...);

/* What it would install can't be known. Asks if packages are blocked, or the proxy would refuse no host. */
PRINTF_LIKE(2) void source_check_ask(struct source_check *check, const char *format, ...);

/* The job may add the largest of its commands' caps. */
void source_check_cap(struct source_check *check, int64_t bytes);

/* Each takes NULL for a computed word. */
void source_check_package(struct source_check *check, const char *text);
void source_check_index(struct source_check *check, const char *url);
void source_check_download(struct source_check *check, const char *url);
void source_check_remote(struct source_check *check, const char *url);

/* Both ask if they can't read the file. */
void source_check_requirements(struct source_check *check, const char *path);
void source_check_package_json(struct source_check *check);

/* The options on a line of a requirement file. */
void installer_judge_options(struct source_check *check, struct words words);

/* words follow the program's name. Returns whether it is "pip install". */
bool installer_judge(struct source_check *check, const char *program, struct words words);
void git_judge(struct source_check *check, struct words words);
