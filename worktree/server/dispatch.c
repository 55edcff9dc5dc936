/* From a request's frame to its operation, and back. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/pack.h"
#include "worktree/common/git.h"
#include "worktree/layout.h"
#include "worktree/protocol.h"
#include "worktree/server/restrict.h"
#include "worktree/server/server.h"

/* The members that an operation needs. */
enum {
	NEEDS_NAME = 1,
	NEEDS_CONTEXT_ID = 2, /* of a context that may be gone */
	NEEDS_CONTEXT = 4,
	NEEDS_DRAFT = 8, /* that of the context "to" */
};

static const struct operation {
	const char *name;
	git_operation *run;
	unsigned needs, reach;
} operations[] = {
	/* Base repositories. */
	{ "repo.add", repo_add, NEEDS_NAME, REACH_BASES | REACH_NEW_BASE | REACH_SOURCE },
	{ "repo.fetch", repo_fetch, NEEDS_NAME, REACH_SOURCE },
	{ "repo.set", repo_set, NEEDS_NAME, REACH_BASES },
	{ "repo.list", repo_list, 0, REACH_BASES },
	{ "repo.remove", repo_remove, NEEDS_NAME, REACH_BASES },

	/* Worktrees. */
	{ "worktree.stage", worktree_stage, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.seal", worktree_seal, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.place", worktree_place, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.sync", worktree_sync, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.synced", worktree_synced, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.publish", worktree_publish, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.take_in", worktree_take_in, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.shield", worktree_shield, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.remove", worktree_remove, NEEDS_CONTEXT | NEEDS_NAME, 0 },
	{ "worktree.list", worktree_list_dirty, NEEDS_CONTEXT, REACH_BASES },
	{ "worktree.settle", worktree_settle, NEEDS_CONTEXT, REACH_BASES },
	{ "worktree.keep", worktree_keep, NEEDS_CONTEXT, REACH_BASES },
	{ "worktree.hold", worktree_hold, NEEDS_CONTEXT, REACH_BASES },
	{ "worktree.prune", worktree_prune, NEEDS_CONTEXT_ID, REACH_BASES },
	{ "worktree.export", worktree_export, NEEDS_CONTEXT, REACH_BASES },
	{ "worktree.fork", worktree_fork, NEEDS_CONTEXT | NEEDS_DRAFT, REACH_BASES },
	{ "worktree.import", worktree_import, NEEDS_CONTEXT, REACH_BASES | REACH_NEW_BASE },

	/* Diffs. */
	{ "history.diff", history_diff, NEEDS_CONTEXT, REACH_ONLY_READS },
	{ "worktree.diff", worktree_diff, NEEDS_CONTEXT | NEEDS_NAME, REACH_ONLY_READS },

	{ NULL, NULL, 0, 0 },
};

/* NULL, with a fault, unless the member is a string without a NUL. */
static const char *get_string(const json_t *request, const char *key, struct fault *fault)
{
	const json_t *value = json_object_get(request, key);
	const char *text = json_string_value(value);

	if (text && strlen(text) == json_string_length(value))
		return text;
	fault_say(fault, -EINVAL, "the request to the git helper has no valid \"%s\"", key);
	return NULL;
}

static int draft_open(const struct git_call *call, char path[PATH_MAX], struct fault *fault)
{
	const char *id = get_string(call->request, "to", fault);
	int fd;

	if (!id || context_check_id(id, fault) < 0)
		return fault->code;
	snprintf(path, PATH_MAX, PACK_DRAFT_STATE_FORMAT, id);
	fd = open_beneath(call->volume->fd, path, O_RDONLY | O_DIRECTORY, 0);
	return fd < 0 ? fault_set(fault, fd, "open \"%s\"", path) : fd;
}

static int run_operation(const struct operation *operation, const json_t *request, json_t **ret,
			 struct fault *fault)
{
	struct git_call call = { .request = request,
				 .force = json_is_true(json_object_get(request, "force")) };
	AUTO(volume_close) struct volume *volume = NULL;
	AUTO(context_close) struct context *context = NULL;
	AUTO(free) char *path = NULL;
	AUTO(close) int draft_fd = -1;
	char draft_path[PATH_MAX] = "";

	if (operation->needs & NEEDS_NAME) {
		call.name = get_string(request, "name", fault);
		if (!call.name || repo_check_name(call.name, fault) < 0)
			return fault->code;
	}
	if (operation->needs & (NEEDS_CONTEXT_ID | NEEDS_CONTEXT)) {
		call.context_id = get_string(request, "context", fault);
		if (!call.context_id || context_check_id(call.context_id, fault) < 0)
			return fault->code;
	}
	if (jsonx_bytes_get(json_object_get(request, "volume"), &path) < 0 || path[0] != '/')
		return fault_say(fault, -EINVAL, "the request to the git helper has no valid \"volume\"");
	if (volume_open(path, &volume, fault) < 0)
		return fault->code;
	if (operation->needs & NEEDS_CONTEXT && context_open(volume, call.context_id, &context, fault) < 0)
		return fault->code;
	call.volume = volume;
	call.context = context;
	if (operation->needs & NEEDS_DRAFT && (draft_fd = draft_open(&call, draft_path, fault)) < 0)
		return fault->code;
	call.draft_path = draft_path;
	call.draft_fd = draft_fd;
	if (restrict_call(&call, operation->reach, fault) < 0)
		return fault->code;
	return operation->run(&call, ret, fault);
}

static int run_request(const json_t *request, json_t **ret, struct fault *fault)
{
	const char *name = get_string(request, "op", fault);

	if (!name)
		return fault->code;
	for (const struct operation *operation = operations; operation->name; operation++) {
		if (!strcmp(operation->name, name))
			return run_operation(operation, request, ret, fault);
	}
	return fault_say(fault, -ENOSYS, "the git helper has no operation \"%.64s\"", name);
}

int git_dispatch(int fd)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	AUTO(json_decref) json_t *request = NULL, *result = NULL, *failure = NULL;
	struct fault fault = { 0 };
	struct frame frame;
	int r = frame_receive(fd, &in, CALL_REQUEST_MAX, &frame);

	if (r <= 0 || frame.type != CALL_REQUEST)
		return -EPROTO;
	request = frame_json(&frame);
	git_progress_to(fd);
	git_limit_memory(json_integer_value(json_object_get(request, "memory_bytes")));
	r = run_request(request, &result, &fault);
	if (r >= 0 && result)
		return frame_send_json(fd, CALL_RESULT, result);
	if (r >= 0 || fault.code == 0)
		fault_set(&fault, r < 0 ? r : -ENOMEM, "make the git helper's reply");
	failure = jsonx_fault(&fault);
	return frame_send_json(fd, CALL_FAULT, failure);
}
