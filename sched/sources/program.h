/* Checks a command of pip, npm, conda, git or their kin against sources.json. */
#pragma once

#include "sched/policy/sources.h"

/* Whether it is a Python interpreter, of which only the module after -m is checked. */
bool sources_is_python(const char *program);

/*
 * For text that can't be judged. Whether a word of it, in any letter case, is a program that may be denied
 * for a reason that the proxy doesn't enforce. It notes the size caps of the programs that it names.
 */
bool sources_may_deny_text(const struct sources *sources, const struct subject *subject, const char *text,
			   struct judgement *judgement);

/*
 * For a whole script, in which some command is put together as it runs. Whether its words name a package
 * manager that is not enabled, or one together with a package that it blocks.
 */
bool sources_forbid_words(const struct sources *sources, const char *text, size_t size);

/* One simple command of a script, with wrappers such as env taken off. */
struct invocation {
	const struct subject *subject;
	const char *part;         /* its text, for judgement_raise */
	const char *const *words; /* words[0] is known. Any other is NULL if it is computed. */
	size_t count;
	bool has_more; /* xargs or the like adds words that are not known */
	const char *const
		*env;       /* set for it by the script: NAME=value, or NAME if computed; ends with NULL */
	const char *folder; /* absolute, where it runs; NULL: not known */
};

/* Raises the judgement, and notes wants_venv and the size cap. sources may be NULL. */
int sources_judge(const struct sources *sources, const struct invocation *invocation,
		  struct judgement *judgement, struct fault *fault);
