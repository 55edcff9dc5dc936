#include "api/common/prelude.h"

#include <string.h>

#include "base/buffer.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/context.h"
#include "sched/shell/shell.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
#define PARSED_MAX 65536 /* it happens on the loop */
#define HIDDEN "'***'"

/* Bash evaluates what is assigned to these, or keeps them for itself. */
static bool name_is_bashs(const char *name)
{
	static const char *const names[] = {
		"BASHOPTS", "BASHPID",   "DIRSTACK", "EUID",      "FUNCNAME",   "GROUPS",
		"HISTCMD",  "LINENO",    "OPTIND",   "MAILCHECK", "PIPESTATUS", "PPID",
		"RANDOM",   "SHELLOPTS", "SECONDS",  "SRANDOM",   "UID",
	};

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return strncmp(name, "BASH_", 5) == 0 && strcmp(name, "BASH_ENV") != 0;
}

int prelude_check_name(const char *name, struct fault *fault)
{
	if (!name[0] || (name[0] >= '0' && name[0] <= '9') || name[strspn(name, NAME_CHARACTERS)])
		return fault_say(fault, -EINVAL,
				 "variable \"%.64s\": a name has letters, digits and underscores, and "
				 "starts with no digit",
				 name);
	if (name_is_bashs(name))
		return fault_say(fault, -EINVAL, "variable \"%.64s\" is bash's own", name);
	return 0;
}

int prelude_check_variables(const json_t *variables, struct fault *fault)
{
	const json_t *value;
	const char *name;

	if (variables && !json_is_null(variables) && !json_is_object(variables))
		return fault_say(fault, -EINVAL, "the variables must be an object");
	json_object_foreach ((json_t *)variables, name, value) {
		if (prelude_check_name(name, fault) < 0)
			return fault->code;
		if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
			return fault_say(fault, -EINVAL, "variable \"%.64s\" must be text without a NUL",
					 name);
	}
	return 0;
}

struct script {
	struct buffer text;
	bool has_failed;
};

static void script_add(struct script *script, const char *text)
{
	script->has_failed |= buffer_append(&script->text, text, strlen(text)) < 0;
}

/* Within single quotes. */
static void script_add_quoted(struct script *script, const char *text)
{
	for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1) {
		script->has_failed |= buffer_append(&script->text, text, (size_t)(quote - text)) < 0;
		script_add(script, "'\\''");
	}
	script_add(script, text);
}

static void script_add_step(struct script *script, const char *text)
{
	script_add(script, buffer_size(&script->text) ? " && " : "{ ");
	script_add(script, text);
}

/* Bash quotes the whole line of a syntax error, where a viewer would see the variables' values. */
static bool may_share_line(const struct prelude *prelude, const char *command)
{
	AUTO(shell_script_free) struct shell_script *parsed = NULL;
	size_t size = strlen(command);
	struct fault fault;

	if (json_object_size(prelude->variables) == 0)
		return true;
	return size <= PARSED_MAX && shell_parse(command, size, &parsed, &fault) >= 0 &&
	       (!parsed->error.cause || parsed->error.line > 1);
}

int prelude_add(const struct prelude *prelude, const char *command, char **ret, struct fault *fault)
{
	struct script script = { 0 };
	const json_t *value;
	const char *name;

	if (prelude_check_variables(prelude->variables, fault) < 0)
		return fault->code;
	if (prelude->cwd && prelude->cwd[0]) {
		/* The policy follows only a plain cd that is sure to run. "./" keeps out options and CDPATH.
		 */
		const char *in_home = path_beneath(prelude->cwd, "~");

		script_add_step(&script, in_home                  ? "cd './" CONTEXT_HOME "/"
					 : prelude->cwd[0] == '/' ? "cd '"
								  : "cd './");
		script_add_quoted(&script, in_home ?: prelude->cwd);
		script_add(&script, prelude->merges_output ? "' 2>&1" : "'");
	}
	if (prelude->merges_output)
		script_add_step(&script, "exec 2>&1");
	json_object_foreach ((json_t *)prelude->variables, name, value) {
		script_add_step(&script, "export ");
		script_add(&script, name);
		script_add(&script, "='");
		script_add_quoted(&script, json_string_value(value));
		script_add(&script, "'");
	}
	/* One line keeps the command's line numbers. With two, its syntax errors are merged as well. */
	if (buffer_size(&script.text))
		script_add(&script, prelude->merges_output || !may_share_line(prelude, command)
					    ? PRELUDE_END "\n"
					    : PRELUDE_END " ");
	script_add(&script, command);
	if (script.has_failed || buffer_append(&script.text, "", 1) < 0) {
		buffer_clear(&script.text);
		return fault_set(fault, -ENOMEM, "take the command");
	}
	*ret = script.text.data;
	return 0;
}

/* A value runs from an unquoted "=" to the next unquoted space or ";". */
static json_t *script_without_values(const char *text, const char *command)
{
	bool is_quoted = false, is_value = false;
	struct script script = { 0 };
	json_t *result;

	for (const char *at = text; at < command; at++) {
		size_t size = !is_quoted && *at == '\\' ? 2 : 1;

		is_quoted ^= *at == '\'';
		is_value &= is_quoted || (*at != ' ' && *at != ';');
		if (!is_value)
			script.has_failed |= buffer_append(&script.text, at, size) < 0;
		if (!is_value && !is_quoted && *at == '=') {
			script_add(&script, HIDDEN);
			is_value = true;
		}
		at += size - 1;
	}
	script_add(&script, command);
	result = script.has_failed ? NULL : jsonx_text(buffer_front(&script.text), buffer_size(&script.text));
	buffer_clear(&script.text);
	return result;
}

static json_t *assignment_without_value(const char *text)
{
	return json_sprintf("%.*s=" HIDDEN, (int)strcspn(text, "="), text);
}

/* A standing approval keeps a whole script, or one of its commands. */
static int approval_hide_values(json_t *approval, const char *text)
{
	const char *command = prelude_skip(text);

	if (command == text && !(text_starts_with(text, "export ") && strchr(text, '=')))
		return 0;
	return json_object_set_new(approval, "text",
				   command != text ? script_without_values(text, command)
						   : assignment_without_value(text)) < 0
		       ? -ENOMEM
		       : 0;
}

/* What an approval for always would cover may be one of the exports. */
static int always_hide_values(json_t *policy)
{
	json_t *always = json_object_get(policy, "always");

	if (!always)
		return 0;
	if (json_object_set_new(policy, "always", json_deep_copy(always)) < 0)
		return -ENOMEM;
	always = json_object_get(policy, "always");
	for (size_t i = 0; i < json_array_size(always); i++) {
		json_t *covered = json_array_get(always, i);
		const char *text = json_string_value(json_object_get(covered, "text"));

		if (text && approval_hide_values(covered, text) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* The policy quotes the part that it objects to, which may be the whole script, and the reason repeats that.
 */
static int judgement_hide_value(json_t *receipt)
{
	json_t *policy = json_object_get(receipt, "policy");
	const char *part = json_string_value(json_object_get(policy, "part"));
	const char *reason = json_string_value(json_object_get(receipt, "reason"));
	AUTO(json_decref) json_t *assignment = NULL;
	AUTO(json_decref) json_t *why = NULL;

	if (always_hide_values(policy) < 0)
		return -ENOMEM;
	if (part && prelude_begins(part)) {
		if (reason && strstr(reason, "export ") &&
		    json_object_set(receipt, "reason", json_object_get(policy, "why")) < 0)
			return -ENOMEM;
		return json_object_set(policy, "part", json_object_get(receipt, "command")) < 0 ? -ENOMEM : 0;
	}
	if (!part || !text_starts_with(part, "export "))
		return 0;
	assignment = assignment_without_value(part);
	why = json_string("the policy objects to a variable, whose value a viewer may not see");
	if (reason && strstr(reason, "export ") && json_object_set(receipt, "reason", why) < 0)
		return -ENOMEM;
	return json_object_set(policy, "why", why) < 0 || json_object_set(policy, "part", assignment) < 0
		       ? -ENOMEM
		       : 0;
}

int prelude_hide_values(json_t *result)
{
	const char *script = json_string_value(json_object_get(result, "command"));
	const char *command = script ? prelude_skip(script) : NULL, *key;
	const char *text = json_string_value(json_object_get(result, "text"));
	json_t *member;
	size_t i;

	if (text && json_object_get(result, "scope"))
		return approval_hide_values(result, text);
	if (command != script) {
		if (json_object_set_new(result, "command", script_without_values(script, command)) < 0)
			return -ENOMEM;
		return judgement_hide_value(result);
	}
	json_object_foreach (result, key, member) {
		if (prelude_hide_values(member) < 0)
			return -ENOMEM;
	}
	json_array_foreach (result, i, member) {
		if (prelude_hide_values(member) < 0)
			return -ENOMEM;
	}
	return 0;
}
