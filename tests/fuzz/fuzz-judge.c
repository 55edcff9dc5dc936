/* Every script gets a decision with a reason, and nothing that follows a denied command makes it milder. */
#include <stdio.h>
#include <string.h>

#include "sched/judge/judge.h"
#include "sched/policy/settings.h"
#include "tests/fuzz/fuzz.h"

static enum decision decide(const char *command, size_t size, bool is_argv)
{
	static const char rules[] =
		"{\"permissions\": {\"allow\": [\"shell(*)\"], \"deny\": "
		"[\"shell(curl:*)\", \"shell(rm -rf /:*)\", \"shell(git push)\"], "
		"\"ask\": [\"Bash(git push*main)\", \"Bash(a*b c=:*)\", \"Bash(* | sh)\"]}}";
	static struct policy policy;
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	struct subject subject = { command, size, is_argv, "/v/c", .workspace_fd = -1 };
	struct fault fault;

	if (!policy.settings && settings_parse(rules, strlen(rules), &policy.settings, &fault) < 0)
		abort();
	if (policy_judge(&policy, &subject, &judgement, &fault) < 0 || !judgement.why)
		abort();
	return judgement.decision;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char denied[] = "curl x\n";
	AUTO(free) char *text = calloc(1, sizeof(denied) + size + 1);
	char *script;

	if (!text)
		return 0;
	script = stpcpy(text, denied);
	memcpy(script, data, size);
	decide(script, strlen(script), false);
	decide(script, size + 1, true);
	if (size < 65536 && decide(text, strlen(text), false) != DECISION_DENY)
		abort();
	return 0;
}
