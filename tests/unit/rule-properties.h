/* What holds for any shell rule and any command. The unit test and the fuzz target share it. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "sched/policy/settings.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 -=/."

/* The decision under KIND(BODY) alone, or -1 if that is no rule. */
static inline int rule_decide_as(const char *kind, const char *body, bool denies, const char *script)
{
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	struct setting rule = { .list = denies ? DECISION_DENY : DECISION_ALLOW };
	struct policy policy = { .settings = &(struct settings){ .rules = &rule, .count = 1 } };
	struct subject subject = { script, strlen(script), false, "/v/c", .workspace_fd = -1 };
	struct fault fault;
	char text[1024];
	int r;

	snprintf(text, sizeof(text), "%s(%s)", kind, body);
	r = setting_parse(text, &rule, &fault);
	if (r >= 0 && policy_judge(&policy, &subject, &judgement, &fault) < 0)
		abort();
	r = r < 0 ? -1 : (int)judgement.decision;
	/* Only an answer that the rule gave counts. */
	if (r >= 0 && !judgement.rule)
		r = denies ? DECISION_ALLOW : DECISION_ASK;
	setting_clear(&rule);
	return r;
}

static inline int rule_decide(const char *body, bool denies, const char *script)
{
	return rule_decide_as("shell", body, denies, script);
}

/* NULL, or the property that doesn't hold. Both texts are shorter than 600 bytes. */
static inline const char *rule_broken_property(const char *body, const char *command)
{
	int denial = rule_decide(body, true, command), allowance = rule_decide(body, false, command);
	int text_denial = rule_decide_as("Bash", body, true, command);
	int text_allowance = rule_decide_as("Bash", body, false, command);
	bool is_plain = !command[strspn(command, PLAIN_CHARACTERS)];
	char wider[640], longer[640];

	if (denial < 0 || !is_plain || body[strspn(body, PLAIN_CHARACTERS "*")])
		return NULL;
	if (allowance == DECISION_ALLOW && denial != DECISION_DENY)
		return "what a rule allows, it denies as a deny rule";
	if ((denial == DECISION_DENY || text_allowance == DECISION_ALLOW) && text_denial != DECISION_DENY)
		return "Bash(...) denies what it would allow, and what shell(...) denies";
	snprintf(wider, sizeof(wider), "%s *", body);
	if (denial == DECISION_DENY && rule_decide(wider, true, command) != DECISION_DENY)
		return "a final star takes nothing from a denial";
	snprintf(longer, sizeof(longer), "%s --other=x more", command);
	if (denial == DECISION_DENY && rule_decide(wider, true, longer) != DECISION_DENY)
		return "further words don't hide a denial";
	return NULL;
}
