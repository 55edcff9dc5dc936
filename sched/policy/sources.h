/* sources.json: the packages, remotes and domains that an agent may use. */
#pragma once

#include "sched/policy/judgement.h"

struct sources;

/* Reads dir/sources.json. If that is missing, *ret is NULL. */
int sources_load(const char *dir, struct sources **ret, struct fault *fault);
void sources_free(struct sources *sources);

/* 0: not given. */
int64_t sources_max_time_ms(const struct sources *sources);
int64_t sources_max_memory_bytes(const struct sources *sources);

/* runtime.interpreters.python, or NULL. */
const char *sources_python(const struct sources *sources);

/* NAME=value for each job, such as PIP_INDEX_URL. It ends with NULL. */
char *const *sources_env(const struct sources *sources);

/* Whether a word of the text, in any letter case, is a program that is checked. sources may be NULL. */
bool sources_are_named_in(const struct sources *sources, const char *text);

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
