#include "sched/context/shields.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/jsonx.h"
#include "base/log.h"
#include "sched/context/publishing.h"
#include "sched/policy/policy.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

static const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static json_t *read_rules(const struct context_state *state, const struct policy *policy)
{
	json_t *rules = policy_file_rules(policy, state->node->volume->path, state->id,
					  manifest_former_ids(state->manifest));

	for (size_t i = json_array_size(rules); i-- > 0;)
		if (strcmp(text_at(json_array_get(rules, i), "access"), "read") != 0)
			json_array_remove(rules, i);
	return rules;
}

/* All that the helper goes by. Without rules that is nothing, and so later jobs ask the volume nothing. */
static json_t *inputs_describe(const struct context_state *state, const char *name, const json_t *entry,
			       json_t *rules)
{
	struct stat index = { 0 };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), PRIVATE_DIR "/%s/worktrees/%s/index", name, text_at(entry, "admin"));
	if (json_array_size(rules) > 0)
		fstatat(state->context->state_fd, path, &index, AT_SYMLINK_NOFOLLOW);
	return json_pack("[O, I, I, I]", rules, (json_int_t)index.st_ino, (json_int_t)index.st_ctim.tv_sec,
			 (json_int_t)index.st_ctim.tv_nsec);
}

static bool has_shields(const struct context_state *state, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), PRIVATE_DIR "/%s/" SHIELDED_FILE, name);
	return faccessat(state->context->state_fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

bool shields_follow(struct context_state *state, const struct policy *policy)
{
	json_t *worktrees = json_object_get(state->manifest, "worktrees"), *entry;
	AUTO(json_decref) json_t *rules = json_object_size(worktrees) > 0 ? read_rules(state, policy) : NULL;
	bool has_asked = false;
	const char *name;

	if (!rules)
		return false;
	state->shielded_by = state->shielded_by ?: json_object();
	json_object_foreach (worktrees, name, entry) {
		AUTO(json_decref) json_t *inputs = inputs_describe(state, name, entry, rules);
		struct fault fault;

		if (strcmp(text_at(entry, "state"), "ready") != 0 ||
		    json_equal(inputs, json_object_get(state->shielded_by, name)))
			continue;
		if (json_array_size(rules) > 0 || has_shields(state, name)) {
			has_asked = true;
			if (publishing_shield(state->node, state->id, name, rules, &fault) < 0 &&
			    fault.code != -ENOENT)
				log_fault(&fault);
		}
		/* After a failure too: a lock that was left behind would cost every job a wait. */
		json_object_set_new(state->shielded_by, name, inputs_describe(state, name, entry, rules));
	}
	return has_asked;
}
