/* What the parts of policy_inert_rules share. A failure is kept, so their functions return nothing. */
#pragma once

#include "sched/config/config.h"
#include "sched/judge/judge.h"

#define INERT_RULES_MAX 200

struct inert_search {
	const struct policy *policy;
	const struct config *config;
	const char *volume_path;
	json_t *found;
	size_t count; /* also of those past INERT_RULES_MAX */
	bool failed;  /* for lack of memory */
};

PRINTF_LIKE(4)
void inert_add(struct inert_search *search, const char *file, const char *rule, const char *why_format, ...);

/* inert-sources.c */
void inert_find_in_sources(struct inert_search *search);
