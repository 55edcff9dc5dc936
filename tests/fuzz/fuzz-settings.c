/*
 * Any text, as settings.json and as one rule, is refused or gives rules that a view can be sent. As a shell
 * rule's words, a line break and a command, it keeps the properties of matching.
 */
#include <string.h>

#include "base/jsonx.h"
#include "sched/config/config.h"
#include "sched/judge/judge.h"
#include "sched/policy/settings.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/rule-properties.h"

static void try_file(const char *text, size_t size)
{
	AUTO(settings_free) struct settings *settings = NULL;
	AUTO(json_decref) json_t *rules = NULL, *inert = NULL, *former_ids = json_pack("[s]", "b");
	struct config config = { .sandbox_paths = (char *[]){ NULL } };
	struct fault fault;

	if (settings_parse(text, size, &settings, &fault) < 0)
		return;
	rules = settings_file_rules(settings, "/tmp/v", "c", former_ids);
	inert = policy_inert_rules(&(struct policy){ .settings = settings }, &config, "/tmp/v");
	if (!rules || !inert)
		abort();
}

static void try_rule(const char *list, const char *rule, size_t size)
{
	AUTO(json_decref)
	json_t *root = json_pack("{s:{s:[o]}}", "permissions", list, jsonx_text(rule, size));
	AUTO(free) char *text = json_dumps(root, 0);

	if (text)
		try_file(text, strlen(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *body = strndup((const char *)data, size < 512 ? size : 512), *rule = NULL;
	char *command = body;

	try_file((const char *)data, size);
	try_rule("deny", (const char *)data, size);
	try_rule("ask", (const char *)data, size);
	try_rule("allow", (const char *)data, size);
	if (!strsep(&command, "\n") || asprintf(&rule, "shell(%s)", body) < 0)
		abort();
	try_rule("allow", rule, strlen(rule));
	if (rule_broken_property(body, command ?: body))
		abort();
	return 0;
}
