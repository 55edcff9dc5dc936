#include "sched/policy/judgement.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/utf8.h"

#define PART_SIZE_MAX 400
#define NOTES_MAX 8

const char *decision_name(enum decision decision)
{
	static const char *const names[] = { "allow", "ask", "deny" };

	return names[decision];
}

static char *part_shorten(const char *part)
{
	size_t size = strnlen(part, PART_SIZE_MAX + 1);
	char *copy;

	if (size <= PART_SIZE_MAX)
		return strdup(part);
	size = PART_SIZE_MAX;
	while (size > 0 && byte_continues(part[size]))
		size--;
	return asprintf(&copy, "%.*s...", (int)size, part) < 0 ? NULL : copy;
}

static void judgement_drop_text(struct judgement *judgement)
{
	free(TAKE(judgement->rule));
	free(TAKE(judgement->part));
	free(TAKE(judgement->why));
}

static int questions_add(struct questions *questions, const char *rule)
{
	questions->are_about_script = true;
	if (rule && !questions->rules)
		questions->rules = json_object();
	return rule && json_object_set_new_nocheck(questions->rules, rule, json_true()) < 0 ? -ENOMEM : 0;
}

int judgement_raise(struct judgement *judgement, enum decision decision, const char *rule, const char *part,
		    const char *why_format, ...)
{
	va_list arguments;

	if (decision == DECISION_ASK && questions_add(&judgement->questions, rule) < 0)
		return -ENOMEM;
	if (decision < judgement->decision || (decision == judgement->decision && judgement->why))
		return 0;
	judgement_drop_text(judgement);
	judgement->decision = decision;
	judgement->rule = rule ? strdup(rule) : NULL;
	judgement->part = part ? part_shorten(part) : NULL;
	va_start(arguments, why_format);
	if (vasprintf(&judgement->why, why_format, arguments) < 0)
		judgement->why = NULL;
	va_end(arguments);
	return !judgement->why || (rule && !judgement->rule) || (part && !judgement->part) ? -ENOMEM : 0;
}

int judgement_note(struct judgement *judgement, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	if (json_object_size(judgement->notes) == NOTES_MAX)
		return 0;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!judgement->notes)
		judgement->notes = json_object();
	return json_object_set_new_nocheck(judgement->notes, text, json_true()) < 0 ? -ENOMEM : 0;
}

static const char *approval_text(const json_t *approval, const char *key)
{
	return json_string_value(json_object_get(approval, key));
}

bool approval_is_for(const json_t *approval, const char *scope, const char *text)
{
	return !strcmp(approval_text(approval, "scope"), scope) &&
	       !strcmp(approval_text(approval, "text"), text);
}

bool approval_lifts(const json_t *approval, const char *rule)
{
	const json_t *lifted;
	size_t i;

	json_array_foreach (json_object_get(approval, "rules"), i, lifted) {
		if (json_is_string(lifted) && !strcmp(json_string_value(lifted), rule))
			return true;
	}
	return false;
}

int judgement_allow_by(struct judgement *judgement, const json_t *approval)
{
	char rule[80];

	snprintf(rule, sizeof(rule), "approval %.64s", approval_text(approval, "id"));
	judgement_drop_text(judgement);
	judgement->decision = DECISION_ALLOW;
	return judgement_raise(judgement, DECISION_ALLOW, rule, approval_text(approval, "text"),
			       "%s approved it for always in this context",
			       approval_text(approval, "created_by"));
}

static json_t *text_or_null(const char *text)
{
	return text ? jsonx_string(text) : json_null();
}

json_t *judgement_to_json(const struct judgement *judgement)
{
	return json_pack("{s:s, s:o, s:o, s:o}", "decision", decision_name(judgement->decision), "rule",
			 text_or_null(judgement->rule), "part", text_or_null(judgement->part), "why",
			 text_or_null(judgement->why));
}

json_t *judgement_always_to_json(const struct judgement *judgement)
{
	json_t *commands = questions_commands(&judgement->questions);
	AUTO(json_decref) json_t *covered = commands ? json_array() : json_pack("[{s:s}]", "scope", "script");

	for (void *at = json_object_iter(commands); at; at = json_object_iter_next(commands, at)) {
		if (json_array_append_new(covered, json_pack("{s:s, s:s}", "scope", "command", "text",
							     json_object_iter_key(at))) < 0)
			return NULL;
	}
	return TAKE(covered);
}

void judgement_clear(struct judgement *judgement)
{
	judgement_drop_text(judgement);
	json_decref(judgement->questions.rules);
	json_decref(judgement->questions.commands);
	json_decref(judgement->notes);
	*judgement = (struct judgement){ 0 };
}
