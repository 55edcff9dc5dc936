#include "sched/context/worktree-transfer.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/context/quota-store.h"
#include "fs/context/usage-scan.h"
#include "fs/volume/storage.h"
#include "sched/core/helper-wait.h"
#include "worktree/helper.h"

#define TRANSFER "transfer"
#define MANIFEST "worktrees.json"
#define ORIGIN ".origin" /* the id that it had. No worktree has this name. */

static int transfer_check(void *wait, const struct stall *stall, struct fault *fault)
{
	return helper_wait_check(wait, stall, fault);
}

static int transfer_call(const struct node *node, const char *id, json_t *members, json_t **ret,
			 struct fault *fault)
{
	AUTO(json_decref) json_t *request = git_request_new(node, id, NULL);
	struct helper_wait wait = { .node = node, .program = GIT_PROGRAM };
	struct git_observer observer = { .check = transfer_check, .data = &wait };

	if (json_object_update_new(request, members) < 0 || git_request_allow_copying(node, request) < 0)
		return fault_set(fault, -ENOMEM, "call the git helper");
	return git_helper_call(node->git, request, &observer, ret, fault);
}

int worktree_transfer_export(const struct context_state *state, json_t **ret, struct fault *fault)
{
	json_t *worktrees = json_object_get(state->manifest, "worktrees"), *entry;
	const char *name;

	if (json_object_size(worktrees) > 0 && !state->shared_lease)
		return transfer_call(state->node, state->id, json_pack("{s:s}", "op", "worktree.export"), ret,
				     fault);
	*ret = json_pack("{s:[]}", "warnings");
	json_object_foreach (worktrees, name, entry)
		json_array_append_new(
			json_object_get(*ret, "warnings"),
			json_sprintf("worktree \"%s\": the volume is read-only, so the archive lacks its "
				     "history, and can be imported only where a repository has that",
				     name));
	return 0;
}

int worktree_transfer_fork(const struct node *node, const struct context *source, const struct context *draft,
			   struct fault *fault)
{
	AUTO(close) int fd = open_beneath(source->state_fd, TRANSFER, O_RDONLY | O_DIRECTORY, 0);
	AUTO(json_decref) json_t *result = NULL;

	if (fd >= 0 && storage_has(source->volume, fd, MANIFEST) > 0) {
		fault_say(fault, -EBUSY, "its own worktrees are not yet connected to their repositories");
		return fault_remedy(fault, "first run a job in it: workfs exec %s -c true", source->id);
	}
	if (storage_has(draft->volume, draft->state_fd, MANIFEST) == 0)
		return 0;
	return transfer_call(node, source->id,
			     json_pack("{s:s, s:s}", "op", "worktree.fork", "to", draft->id), &result, fault);
}

void worktree_transfer_clear(int state_fd)
{
	struct fault fault;

	if (tree_remove(state_fd, TRANSFER, &fault) < 0)
		log_fault(&fault);
}

int worktree_transfer_prepare(const struct context *draft, const char *old_id, struct fault *fault)
{
	AUTO(close) int fd = -1;
	int r = storage_has(draft->volume, draft->state_fd, MANIFEST);

	if (r == 0)
		return tree_remove(draft->state_fd, TRANSFER, fault);
	if (r > 0)
		r = fd = storage_open_dir(draft->volume, draft->state_fd, TRANSFER);
	if (r >= 0)
		r = errno_result(renameat(draft->state_fd, MANIFEST, fd, MANIFEST));
	if (r >= 0)
		r = file_replace(draft->state_fd, fd, ORIGIN, old_id, NULL);
	return r < 0 ? fault_set(fault, r, "prepare its worktrees") : 0;
}

int worktree_transfer_import(const struct context_state *state, json_t **ret, struct fault *fault)
{
	const struct context *context = state->context;
	AUTO(close) int fd = open_beneath(context->state_fd, TRANSFER, O_RDONLY | O_DIRECTORY, 0);
	AUTO(free) char *old_id = NULL;
	struct amount charges;
	struct usage usage;
	int64_t room;
	int r;

	if (fd < 0 || storage_has(context->volume, fd, MANIFEST) <= 0)
		return 0;
	r = storage_read(context->volume, fd, ORIGIN, &old_id);
	if (r < 0)
		return fault_set(fault, r, "read \"%s/" TRANSFER "/" ORIGIN "\"", context->state_path);
	if (quota_store_read(context->volume, context->id, &usage, fault) < 0)
		return fault->code;
	/* The archive's charges are for objects that this room is to hold. */
	usage_scan_charges(context, &charges);
	room = amount_clamp(usage.limits.bytes - amount_clamp(usage.bytes - charges.bytes)) ?: 1;
	if (transfer_call(state->node, state->id,
			  json_pack("{s:s, s:s, s:I}", "op", "worktree.import", "from", old_id, "max_bytes",
				    (json_int_t)(usage.limits.bytes > 0 ? room : 0)),
			  ret, fault) >= 0)
		return 0;
	fault_wrap(fault, "connect the imported worktrees");
	return fault_remedy(fault, "delete the context, and import it again");
}
