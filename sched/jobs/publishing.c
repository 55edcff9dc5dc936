#include "sched/jobs/publishing.h"

#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "sched/jobs/git-errand.h"
#include "worktree/helper.h"

/* What a job wrote decides how long a publish takes, and the job's receipt waits for it. */
#define PUBLISH_WAIT_SECONDS 300

static bool entry_is_ready(const json_t *entry)
{
	const char *state = json_string_value(json_object_get(entry, "state"));

	return state && strcmp(state, "ready") == 0;
}

bool publishing_is_unsettled(const json_t *manifest)
{
	const json_t *entry;
	const char *name;

	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		if (!entry_is_ready(entry))
			return true;
	}
	return false;
}

static bool is_late(void *deadline_us)
{
	return clock_steady_us() > *(int64_t *)deadline_us;
}

static int helper_call(const struct scheduler *scheduler, const char *op, const char *context,
		       const char *name, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *request = git_request_new(scheduler, context, name);
	int64_t deadline_us = clock_steady_us() + PUBLISH_WAIT_SECONDS * INT64_C(1000000);
	struct git_observer observer = { .gives_up = is_late, .data = &deadline_us };
	int r;

	if (json_object_set_new(request, "op", json_string(op)) < 0)
		return fault_set(fault, -ENOMEM, "call the git helper");
	r = git_helper_call(scheduler->git, request, &observer, ret, fault);
	if (r == -ECANCELED)
		return fault_say(fault, -ETIMEDOUT, "git took more than %d s", PUBLISH_WAIT_SECONDS);
	return r;
}

int publishing_call(const struct scheduler *scheduler, const char *op, const char *context,
		    struct fault *fault)
{
	AUTO(json_decref) json_t *result = NULL;

	return helper_call(scheduler, op, context, NULL, &result, fault);
}

json_t *publishing_run(const struct scheduler *scheduler, const char *context, const json_t *manifest,
		       const json_t *only)
{
	json_t *accounts = json_array();
	const json_t *entry;
	const char *name;

	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		json_t *account = NULL;
		struct fault fault;

		if (!entry_is_ready(entry) || (only && !json_object_get(only, name)))
			continue;
		if (helper_call(scheduler, "worktree.publish", context, name, &account, &fault) < 0) {
			log_line("publish worktree \"%s\" of context \"%s\": %s", name, context,
				 FAULT_MESSAGE(&fault));
			account = json_pack("{s:s, s:i, s:o}", "worktree", name, "errno", -fault.code,
					    "error", jsonx_string(FAULT_MESSAGE(&fault)));
		}
		json_array_append_new(accounts, account);
	}
	return accounts;
}

const json_t *publishing_failure(const json_t *accounts)
{
	for (size_t i = 0; i < json_array_size(accounts); i++) {
		const json_t *code = json_object_get(json_array_get(accounts, i), "errno");

		if ((code && json_integer_value(code) != ENOENT) ||
		    json_object_get(json_array_get(accounts, i), "stranded"))
			return json_array_get(accounts, i);
	}
	return NULL;
}

bool publishing_repaired(const json_t *accounts)
{
	for (size_t i = 0; i < json_array_size(accounts); i++) {
		if (json_is_true(json_object_get(json_array_get(accounts, i), "repaired")))
			return true;
	}
	return false;
}
