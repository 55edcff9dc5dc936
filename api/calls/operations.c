#include "api/calls/operations.h"

#include <stdio.h>
#include <string.h>

#include "api/calls/call.h"
#include "api/calls/metrics.h"
#include "base/jsonx.h"
#include "build-info.h"
#include "sched/cluster/cluster.h"
#include "sched/ops/contexts.h"
#include "sched/ops/history.h"
#include "sched/ops/job-query.h"
#include "sched/ops/mounts.h"
#include "sched/ops/policy-check.h"
#include "sched/ops/worktrees.h"

struct operation {
	const char *name;
	enum role least_role;
	int (*run)(const struct call *call, struct fault *fault);
	long variant; /* where one function serves several */
	const char *params[20];
};

static int settings_read(const struct call *call, struct context_settings *ret, struct fault *fault)
{
	const struct params *params = call->params;

	*ret = (struct context_settings){ .limits = { params->quota_bytes, params->quota_inodes },
					  .ttl_days = params->ttl_days,
					  .sets_author = params->author };
	if (params->author && params->author[0] &&
	    author_parse(params->author, &(struct author){ 0 }, fault) < 0)
		return fault->code;
	snprintf(ret->author, sizeof(ret->author), "%s", params->author ?: "");
	if ((params->quota_bytes >= 0 || params->quota_inodes >= 0 || params->ttl_days >= 0 ||
	     params->author) &&
	    access_check_role(&call->caller->principal, ROLE_ADMIN,
			      params->author ? "setting an author" : "setting a quota or TTL", fault) < 0)
		return fault->code;
	return contexts_check_settings(call->scheduler, ret, fault);
}

static int context_change_call(const struct call *call, struct fault *fault)
{
	struct context_settings settings;

	if (settings_read(call, &settings, fault) < 0)
		return fault->code;
	return contexts_change(call->scheduler, call->params->context, call->variant, &settings, call->caller,
			       fault);
}

/* An archive passes by the file rules, and brings grants with it. Both are the whole node's to decide. */
static int context_transfer_call(const struct call *call, struct fault *fault)
{
	struct context_settings settings;

	if (principal_is_bound(&call->caller->principal))
		return fault_say(fault, ACCESS_FORBIDDEN,
				 "a token that is bound to a context can't export or import it");
	if (!call->variant)
		return contexts_export(call->scheduler, call->params->context, call->caller, fault);
	if (settings_read(call, &settings, fault) < 0)
		return fault->code;
	return contexts_import(call->scheduler, call->params->context, &settings, call->caller, fault);
}

/* A fork gets worktrees, and its source's quota. Both are for an admin of the whole node to give. */
static int context_fork_call(const struct call *call, struct fault *fault)
{
	struct context_settings settings;

	if (principal_is_bound(&call->caller->principal))
		return fault_say(fault, ACCESS_FORBIDDEN, "a token that is bound to a context can't fork it");
	if (settings_read(call, &settings, fault) < 0)
		return fault->code;
	return contexts_fork(call->scheduler, call->params->context, call->params->to, &settings,
			     call->caller, fault);
}

static int context_show_call(const struct call *call, struct fault *fault)
{
	return contexts_show(call->scheduler, call->params->context, call->caller, fault);
}

static int context_delete_call(const struct call *call, struct fault *fault)
{
	return contexts_delete(call->scheduler, call->params->context, call->caller, fault);
}

static int context_recover_call(const struct call *call, struct fault *fault)
{
	return contexts_recover(call->scheduler, call->params->context, call->caller, fault);
}

static int gc_call(const struct call *call, struct fault *fault)
{
	return gc_run(call->scheduler, call->params->dry_run, call->caller, fault);
}

static int policy_check_call(const struct call *call, struct fault *fault)
{
	return policy_check(call->scheduler, call->params->context, call->params->script, call->caller,
			    fault);
}

static int mount_add_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct mount_options options = {
		.context = params->context,
		.path = params->path,
		.owner.uid = params->uid < 0 ? call->caller->uid : (uid_t)params->uid,
		.owner.gid = params->gid < 0 ? call->caller->gid : (gid_t)params->gid,
		.read_only = params->read_only,
	};

	return mounts_add(call->scheduler, &options, call->caller, fault);
}

static int mount_remove_call(const struct call *call, struct fault *fault)
{
	return mounts_remove(call->scheduler, call->params->path, call->caller, fault);
}

enum {
	GIT_PLAIN,
	GIT_ADD,
	GIT_SYNC,
	GIT_REMOVE
};

static int git_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct git_request request = {
		.op = call->name,
		.context = params->context,
		.name = params->name,
		.source = params->source,
		.from = params->from,
		.branch = params->branch,
		.filter = params->filter,
		.sparse = params->sparse,
		.depth = params->depth,
		.carry = params->carry,
		.force = params->force,
	};

	if (call->variant == GIT_ADD)
		return worktrees_add(call->scheduler, &request, call->caller, fault);
	if (call->variant == GIT_SYNC)
		return worktrees_sync(call->scheduler, &request, call->caller, fault);
	if (call->variant == GIT_REMOVE)
		return worktrees_remove(call->scheduler, &request, call->caller, fault);
	return worktrees_call(call->scheduler, &request, call->caller, fault);
}

static int worktree_list_call(const struct call *call, struct fault *fault)
{
	return history_ask_worktrees(call->scheduler, call->params->context, call->params->brief,
				     call->caller, fault);
}

static json_t *policy_error(const struct scheduler *scheduler)
{
	struct fault fault;

	return node_policy_check(&scheduler->node, &fault) < 0 ? jsonx_string(FAULT_MESSAGE(&fault))
							       : json_null();
}

static int daemon_status(const struct call *call, struct fault *fault)
{
	const struct scheduler *scheduler = call->scheduler;
	const struct node *node = &scheduler->node;
	json_t *error = policy_error(call->scheduler);

	(void)fault;
	caller_reply(
		call->caller,
		json_pack("{s:i, s:o, s:s, s:o, s:o, s:o, s:s, s:I, s:I, s:I, s:I, s:o, s:o, s:o, s:o, s:o}",
			  "pid", getpid(), "node", jsonx_string(scheduler->node.name), "version",
			  WORKFS_VERSION, "volume", jsonx_string(node->volume->path), "config",
			  jsonx_string(node->config_path), "runtime", jsonx_string(node->runtime_path),
			  "event_loop", loop_name(node->loop), "running_jobs",
			  (json_int_t)scheduler->jobs.running_count, "background_jobs",
			  (json_int_t)scheduler->jobs.background_count, "queued_jobs",
			  (json_int_t)scheduler->jobs.queued_count, "active_contexts",
			  (json_int_t)scheduler->contexts.count, "mounts", mounts_to_json(scheduler),
			  "policy_error", error, "inert_rules",
			  json_deep_copy(policy_watch_inert_rules(node->policy_watch)) ?: json_array(), "url",
			  jsonx_string(call->service->http_url), "kubernetes",
			  cluster_to_json(scheduler->node.cluster)));
	return 0;
}

static int daemon_stop(const struct call *call, struct fault *fault)
{
	(void)fault;
	call->service->stop(call->service, call->caller, call->params->keep_mounts);
	return 0;
}

static int daemon_reload(const struct call *call, struct fault *fault)
{
	(void)fault;
	call->service->reload(call->service, call->caller);
	return 0;
}

static const struct operation operations[] = {
	{ "job.run",
	  ROLE_AGENT,
	  job_run_call,
	  0,
	  { "context?", "script?", "argv?", "timeout_seconds?", "key?", "parallel?", "detach?", "stdin?",
	    "stateless?", "stream?", "session?", "background?", "tty?", "rows?", "columns?", "cwd?",
	    "env?" } },
	{ "job.list",
	  ROLE_VIEWER,
	  job_list_call,
	  0,
	  { "context", "cursor?", "limit?", "newest_first?", "output?" } },
	{ "job.find", ROLE_VIEWER, job_find_call, 0, { "context", "key" } },
	{ "job.read",
	  ROLE_VIEWER,
	  job_read_call,
	  0,
	  { "context", "job", "stdout_offset?", "stderr_offset?", "state?", "timeout_seconds?", "reader?" } },
	{ "job.attach",
	  ROLE_AGENT,
	  job_attach_call,
	  0,
	  { "context", "job", "stdout_offset?", "stderr_offset?", "end?", "sole?", "force?" } },
	{ "job.input", ROLE_AGENT, job_input_call, 0, { "context", "job", "text?", "stdin?", "end?" } },
	{ "job.resize", ROLE_AGENT, job_resize_call, 0, { "context", "job", "rows", "columns" } },
	{ "job.signal", ROLE_AGENT, job_signal_call, 0, { "context", "job", "signal" } },
	{ "job.show", ROLE_VIEWER, job_ask_call, QUERY_SHOW, { "context", "job" } },
	{ "job.logs", ROLE_VIEWER, job_ask_call, QUERY_LOGS, { "context", "job" } },
	{ "job.wait", ROLE_VIEWER, job_ask_call, QUERY_WAIT, { "context", "job" } },
	{ "job.cancel", ROLE_AGENT, job_ask_call, QUERY_CANCEL, { "context", "job" } },
	{ "job.approve",
	  ROLE_ADMIN,
	  job_decide_call,
	  true,
	  { "context", "job", "detach?", "stdin?", "stream?", "via?", "always?" } },
	{ "job.approve_stateless",
	  ROLE_ADMIN,
	  job_run_call,
	  true,
	  { "context?", "script?", "argv?", "timeout_seconds?", "parallel?", "stdin?", "stateless?",
	    "stream?", "via?", "cwd?", "env?" } },
	{ "job.reject", ROLE_ADMIN, job_decide_call, false, { "context", "job", "via?" } },
	{ "approval.list", ROLE_VIEWER, approval_list_call, 0, { "context" } },
	{ "approval.revoke", ROLE_ADMIN, approval_revoke_call, 0, { "context", "approval" } },
	{ "context.create",
	  ROLE_AGENT,
	  context_change_call,
	  true,
	  { "context", "quota_bytes?", "quota_inodes?", "ttl_days?", "author?" } },
	{ "context.set",
	  ROLE_ADMIN,
	  context_change_call,
	  false,
	  { "context", "quota_bytes?", "quota_inodes?", "ttl_days?", "author?" } },
	{ "context.show", ROLE_VIEWER, context_show_call, 0, { "context" } },
	{ "context.overview", ROLE_VIEWER, context_overview_call, 0, { "context" } },
	{ "context.list", ROLE_VIEWER, context_list_call, 0, { "cursor?", "limit?" } },
	{ "context.delete", ROLE_ADMIN, context_delete_call, 0, { "context" } },
	{ "context.recover", ROLE_ADMIN, context_recover_call, 0, { "context" } },
	{ "context.export", ROLE_ADMIN, context_transfer_call, false, { "context" } },
	{ "context.import",
	  ROLE_ADMIN,
	  context_transfer_call,
	  true,
	  { "context", "quota_bytes?", "quota_inodes?", "ttl_days?" } },
	{ "context.fork",
	  ROLE_ADMIN,
	  context_fork_call,
	  0,
	  { "context", "to", "quota_bytes?", "quota_inodes?", "ttl_days?" } },
	{ "port.connect", ROLE_AGENT, port_connect_call, 0, { "context", "port" } },
	{ "port.list", ROLE_VIEWER, port_list_call, 0, { "context" } },
	{ "profile.set", ROLE_AGENT, profile_set_call, 0, { "context", "profile" } },
	{ "profile.show", ROLE_VIEWER, profile_show_call, 0, { "context" } },
	{ "profile.list", ROLE_VIEWER, profile_list_call, 0, { "context?" } },
	{ "file.stat", ROLE_VIEWER, file_call, FILE_STAT, { "context", "path", "follow?" } },
	{ "file.list", ROLE_VIEWER, file_call, FILE_LIST, { "context", "path", "cursor?", "limit?" } },
	{ "file.read",
	  ROLE_VIEWER,
	  file_call,
	  FILE_READ,
	  { "context", "path", "offset?", "length?", "if_match?" } },
	{ "file.search",
	  ROLE_VIEWER,
	  file_call,
	  FILE_SEARCH,
	  { "context", "path?", "pattern?", "regex?", "glob?", "ignore_case?", "no_ignore?", "context_lines?",
	    "limit?" } },
	{ "file.write",
	  ROLE_AGENT,
	  file_call,
	  FILE_WRITE,
	  { "context", "path", "content?", "mode?", "parents?", "if_match?", "if_none_match?", "as_text?" } },
	{ "file.edit",
	  ROLE_AGENT,
	  file_call,
	  FILE_EDIT,
	  { "context", "path", "old", "new", "all?", "if_match?" } },
	{ "file.move",
	  ROLE_AGENT,
	  file_call,
	  FILE_MOVE,
	  { "context", "path", "to", "overwrite?", "parents?" } },
	{ "file.delete",
	  ROLE_AGENT,
	  file_call,
	  FILE_DELETE,
	  { "context", "path", "recursive?", "no_folder?", "if_match?" } },
	{ "file.mkdir", ROLE_AGENT, file_call, FILE_MKDIR, { "context", "path", "mode?" } },
	{ "file.chmod", ROLE_AGENT, file_call, FILE_CHMOD, { "context", "path", "mode" } },
	{ "history.list", ROLE_VIEWER, history_list_call, 0, { "context", "cursor?", "limit?" } },
	{ "history.clear", ROLE_ADMIN, history_clear_call, 0, { "context" } },
	{ "history.diff",
	  ROLE_VIEWER,
	  history_diff_call,
	  0,
	  { "context", "step?", "since?", "worktree?", "paths?", "stat?", "text_only?", "max_bytes?" } },
	{ "history.undo", ROLE_AGENT, undo_call, 0, { "context", "step?", "since?", "force?", "key?" } },
	{ "volume.gc", ROLE_ADMIN, gc_call, 0, { "dry_run?" } },
	{ "policy.check", ROLE_VIEWER, policy_check_call, 0, { "script", "context?" } },
	{ "mount.add", ROLE_SOCKET, mount_add_call, 0, { "context", "path", "read_only?", "uid?", "gid?" } },
	{ "mount.remove", ROLE_SOCKET, mount_remove_call, 0, { "path" } },
	{ "repo.add",
	  ROLE_SOCKET,
	  git_call,
	  GIT_PLAIN,
	  { "name", "source", "branch?", "depth?", "filter?", "sparse?" } },
	{ "repo.set", ROLE_SOCKET, git_call, GIT_PLAIN, { "name", "source" } },
	{ "repo.list", ROLE_VIEWER, git_call, GIT_PLAIN, { NULL } },
	{ "repo.fetch", ROLE_ADMIN, git_call, GIT_PLAIN, { "name" } },
	{ "repo.remove", ROLE_ADMIN, git_call, GIT_PLAIN, { "name", "force?" } },
	{ "worktree.add",
	  ROLE_ADMIN,
	  git_call,
	  GIT_ADD,
	  { "context", "name", "from?", "branch?", "sparse?", "carry?" } },
	{ "worktree.list", ROLE_VIEWER, worktree_list_call, 0, { "context", "brief?" } },
	{ "worktree.sync", ROLE_AGENT, git_call, GIT_SYNC, { "context", "name" } },
	{ "worktree.remove", ROLE_ADMIN, git_call, GIT_REMOVE, { "context", "name", "force?" } },
	{ "grant.add",
	  ROLE_ADMIN,
	  grant_add_call,
	  0,
	  { "context", "credentials?", "endpoints?", "files?", "env?" } },
	{ "grant.list", ROLE_ADMIN, grant_list_call, 0, { "context?" } },
	{ "grant.revoke", ROLE_ADMIN, grant_revoke_call, 0, { "context", "grant" } },
	{ "token.create",
	  ROLE_ADMIN,
	  token_create_call,
	  0,
	  { "context?", "role?", "name?", "expires_seconds?" } },
	{ "token.list", ROLE_ADMIN, token_list_call, 0, { "context?" } },
	{ "token.revoke", ROLE_ADMIN, token_revoke_call, 0, { "token" } },
	{ "metrics.read", ROLE_VIEWER, metrics_read_call, 0, { NULL } },
	{ "daemon.status", ROLE_ADMIN, daemon_status, 0, { NULL } },
	{ "daemon.reload", ROLE_ADMIN, daemon_reload, 0, { NULL } },
	{ "daemon.stop", ROLE_ADMIN, daemon_stop, 0, { "keep_mounts?" } },
};

/* These take no context, and themselves keep a bound principal to its own. */
static bool operation_narrows_itself(const struct operation *operation)
{
	static const char *const names[] = { "context.list", "metrics.read", "token.revoke" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (strcmp(operation->name, names[i]) == 0)
			return true;
	}
	return false;
}

/* Where the context is optional, a bound principal's is its own. */
static int operation_confine(const struct operation *operation, const struct principal *principal,
			     struct params *params, struct fault *fault)
{
	if (!principal_is_bound(principal) || operation_narrows_itself(operation))
		return 0;
	/* Credentials are the whole node's, so a context's own admin could otherwise take any of them. */
	if (operation->run == grant_add_call)
		return fault_say(fault, ACCESS_FORBIDDEN,
				 "a token that is bound to a context can't add grants");
	for (const char *const *name = operation->params; *name && !params->context; name++) {
		if (strcmp(*name, "context?") == 0 && !(params->context = strdup(principal->context)))
			return fault_set(fault, -ENOMEM, "take the request");
	}
	return access_check_context(principal, params->context, operation->name, fault);
}

/* Replies are still being sent after the scheduler has stopped, but nothing would see new work to its end. */
static int operation_check_running(const struct operation *operation, const struct scheduler *scheduler,
				   struct fault *fault)
{
	if (!scheduler->node.stopping || loop_timer_is_running(&scheduler->stop_timer) ||
	    operation->run == daemon_stop)
		return 0;
	return fault_say(fault, -ESHUTDOWN, "the daemon is stopping");
}

/* The daemon runs on an unfit volume only so that its contexts can be taken elsewhere. */
static int operation_check_volume(const struct operation *operation, const struct scheduler *scheduler,
				  struct fault *fault)
{
	static const char *const names[] = { "context.list", "context.show", "context.export",
					     "daemon.status", "daemon.stop" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (strcmp(operation->name, names[i]) == 0)
			return 0;
	}
	return volume_check_case(scheduler->node.volume, fault);
}

static int operation_unpack(struct caller *caller, struct fault *fault)
{
	return contexts_unpack(caller->retry.service->scheduler, caller, fault);
}

static void operation_retry(struct caller *caller)
{
	AUTO(json_decref) json_t *params = TAKE(caller->retry.params);

	operation_call(caller->retry.service, caller->retry.operation, params, caller);
}

/* So that no operation need know of packing. Each finds out before it has done anything. */
static int operation_run(const struct operation *operation, const struct call *call, const json_t *params,
			 struct fault *fault)
{
	struct caller_retry *retry = &call->caller->retry;

	if (call->params->context) {
		*retry = (struct caller_retry){ .unpack = operation_unpack,
						.run = operation_retry,
						.is_use = true,
						.count = retry->count,
						.service = call->service,
						.operation = operation->name,
						.params = json_incref((json_t *)params) };
		snprintf(retry->context, sizeof(retry->context), "%s", call->params->context);
	}
	return operation->run(call, fault);
}

void operation_dispatch(struct service *service, const char *name, const json_t *params,
			struct caller *caller)
{
	AUTO(params_clear) struct params values = { 0 };
	struct call call = { service, service->scheduler, caller, &values, name, 0 };
	struct fault fault;

	for (size_t i = 0; i < COUNT_OF(operations); i++) {
		if (strcmp(operations[i].name, name) != 0)
			continue;
		call.variant = (int)operations[i].variant;
		if (access_check_role(&caller->principal, operations[i].least_role, name, &fault) < 0 ||
		    params_read(params, operations[i].params, &values, &fault) < 0 ||
		    operation_confine(&operations[i], &caller->principal, &values, &fault) < 0 ||
		    operation_check_running(&operations[i], service->scheduler, &fault) < 0 ||
		    operation_check_volume(&operations[i], service->scheduler, &fault) < 0 ||
		    operation_run(&operations[i], &call, params, &fault) < 0)
			caller_fail(caller, &fault);
		return;
	}
	fault_say(&fault, -ENOSYS, "there is no operation \"%.64s\"", name);
	caller_fail(caller, &fault);
}
