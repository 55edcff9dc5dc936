/* What the policy is asked about, and what it answers. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

/* In order of strictness. */
enum decision {
	DECISION_ALLOW,
	DECISION_ASK,
	DECISION_DENY,
};

struct subject {
	const char *command; /* a script, or with is_argv each argument and its NUL; a NUL follows it all */
	size_t command_size;
	bool is_argv;
	const char *workspace; /* the context's folder as the job sees it, where it starts */
	int workspace_fd;      /* the same on the volume, for requirement files; -1: there is none */
	bool reaches_any_host; /* policy_reaches_any_host */

	/* Optional. The context's standing approvals (sched/jobs/standing.h), and the command as they spell
	 * it. */
	const json_t *approvals;
	const char *text;
};

#define QUESTIONS_COMMANDS_MAX 16

/* All that a judgement asks about, which is what an approval for always keeps. A set is an object's keys. */
struct questions {
	json_t *rules;    /* the set of those that asked */
	json_t *commands; /* for the text of each that means the same in any script, the set of its rules */
	bool are_about_script; /* there is another question than about those commands */
};

/* The commands that an approval for always keeps. NULL: it keeps the whole script. */
static inline json_t *questions_commands(const struct questions *questions)
{
	return questions->are_about_script ? NULL : questions->commands;
}

/* A zeroed one allows. It owns its strings, which may be NULL. */
struct judgement {
	enum decision decision;
	char *rule;                        /* that decided, as its file spells it */
	char *part;                        /* of the script, shortened if long */
	char *why;                         /* a sentence */
	bool wants_venv;                   /* it runs "pip install" */
	int64_t max_added_bytes;           /* 0: no cap */
	unsigned files_read, entries_read; /* so far, of the lists of packages that it names */
	struct questions questions;
	json_t *notes; /* the set of sentences on what the policy can't cover in this script */
};

const char *decision_name(enum decision decision);

/* Takes the decision if it is stricter than the one so far, or the first that has a reason. 0 or -ENOMEM. */
PRINTF_LIKE(5)
int judgement_raise(struct judgement *judgement, enum decision decision, const char *rule, const char *part,
		    const char *why_format, ...);

/* Adds a note, unless there are many. 0 or -ENOMEM. */
PRINTF_LIKE(2) int judgement_note(struct judgement *judgement, const char *format, ...);

/* Whether a standing approval is for that text, and whether it was given against that rule. */
bool approval_is_for(const json_t *approval, const char *scope, const char *text);
bool approval_lifts(const json_t *approval, const char *rule);

/* Makes the judgement an allowance by a standing approval. 0 or -ENOMEM. */
int judgement_allow_by(struct judgement *judgement, const json_t *approval);

/* {"decision", "rule", "part", "why"} */
json_t *judgement_to_json(const struct judgement *judgement);

/* What an approval for always would cover: [{"scope": "command", "text"}...], or [{"scope": "script"}]. */
json_t *judgement_always_to_json(const struct judgement *judgement);

void judgement_clear(struct judgement *judgement);

static inline void auto_judgement_clear(struct judgement *judgement)
{
	judgement_clear(judgement);
}
