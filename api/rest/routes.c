#include "api/rest/openapi-text.h"
#include "api/rest/rest.h"

#define CONTEXT "/v1/contexts/{id}"
#define JOB CONTEXT "/jobs/{job}"
#define SETTINGS "quota_bytes", "quota_inodes", "ttl_days"
#define PAGING "cursor", "limit"

#define ROUTE(method, pattern, body, handle, ...)                                                            \
	{                                                                                                    \
		method, pattern, HTTP_BODY_##body, handle, .data = &(const struct rest_action)               \
		{                                                                                            \
			__VA_ARGS__                                                                          \
		}                                                                                            \
	}

static void describe(struct exchange *exchange)
{
	exchange_reply(exchange, 200, "application/json", OPENAPI_TEXT, sizeof(OPENAPI_TEXT) - 1);
}

static const struct http_route routes[] = {
	ROUTE("GET", "/v1/contexts", NONE, rest_call, "context.list", .query = { PAGING },
	      .hooks = &rest_context_page_hooks),
	ROUTE("POST", "/v1/contexts", JSON, rest_create_context,
	      .body = { "context_id", SETTINGS, "author" }),
	ROUTE("GET", CONTEXT, NONE, rest_call, .operation = "context.show"),
	ROUTE("PATCH", CONTEXT, JSON, rest_call, "context.set", .body = { SETTINGS, "author" }),
	ROUTE("DELETE", CONTEXT, NONE, rest_call, .operation = "context.delete"),
	ROUTE("POST", CONTEXT "/recover", JSON, rest_call, .operation = "context.recover"),
	ROUTE("GET", CONTEXT "/archive", NONE, rest_export_context, .operation = "context.export"),
	ROUTE("PUT", CONTEXT "/archive", STREAM, rest_call, "context.import", .query = { SETTINGS },
	      .hooks = &rest_created_hooks),
	ROUTE("POST", CONTEXT "/fork", JSON, rest_call, "context.fork", .body = { "to", SETTINGS },
	      .hooks = &rest_created_hooks),

	ROUTE("GET", CONTEXT "/jobs", NONE, rest_call, "job.list",
	      .query = { PAGING, "output", "newest_first" }, .hooks = &rest_job_page_hooks),
	ROUTE("POST", CONTEXT "/jobs", JSON, rest_submit_job, "job.run", .query = { "wait" },
	      .body = { "command", "argv", "timeout_seconds", "parallel", "background", "tty", "rows",
			"columns", "cwd", "env" }),
	ROUTE("GET", JOB, NONE, rest_show_job, .query = { "wait" }),
	ROUTE("GET", JOB "/events", NONE, rest_follow_job, .query = { "last_event_id" }),
	ROUTE("GET", JOB "/output", NONE, rest_read_output,
	      .query = { "stdout_offset", "stderr_offset", "timeout_seconds" }),
	ROUTE("POST", JOB "/input", JSON, rest_call, "job.input", .body = { "text", "end" }),
	ROUTE("POST", JOB "/resize", JSON, rest_call, "job.resize", .body = { "rows", "columns" }),
	ROUTE("POST", JOB "/signal", JSON, rest_call, "job.signal", .body = { "signal" }),
	ROUTE("GET", JOB "/terminal", NONE, rest_open_terminal, "job.attach",
	      .query = { "stdout_offset", "stderr_offset" }),
	ROUTE("POST", JOB "/cancel", JSON, rest_call, .operation = "job.cancel"),
	ROUTE("POST", JOB "/approve", JSON, rest_approve_job, "job.approve", .query = { "wait" },
	      .body = { "always" }),
	ROUTE("POST", JOB "/reject", JSON, rest_call, .operation = "job.reject"),
	ROUTE("GET", CONTEXT "/approvals", NONE, rest_call, "approval.list",
	      .hooks = &rest_approval_page_hooks),
	ROUTE("DELETE", CONTEXT "/approvals/{approval}", NONE, rest_call, .operation = "approval.revoke"),

	ROUTE("GET", CONTEXT "/files/{path...}", NONE, rest_read_file, .query = { PAGING }),
	ROUTE("PUT", CONTEXT "/files/{path...}", STREAM, rest_change_file, "file.write",
	      .query = { "parents", "mode" }),
	ROUTE("PATCH", CONTEXT "/files/{path...}", JSON, rest_change_file, "file.edit",
	      .body = { "old", "new", "all" }),
	ROUTE("DELETE", CONTEXT "/files/{path...}", NONE, rest_change_file, "file.delete",
	      .query = { "recursive" }),
	ROUTE("GET", CONTEXT "/stat/{path...}", NONE, rest_call, "file.stat", .hooks = &rest_file_hooks),
	ROUTE("POST", CONTEXT "/mkdir/{path...}", JSON, rest_call, "file.mkdir", .query = { "mode" },
	      .hooks = &rest_file_hooks),
	ROUTE("POST", CONTEXT "/chmod/{path...}", JSON, rest_call, "file.chmod", .query = { "mode" },
	      .hooks = &rest_file_hooks),
	ROUTE("POST", CONTEXT "/move/{path...}", JSON, rest_call, "file.move",
	      .body = { "to", "overwrite", "parents" }, .hooks = &rest_file_hooks),
	ROUTE("GET", CONTEXT "/search/{path...}", NONE, rest_call, "file.search",
	      .query = { "pattern", "regex", "glob", "ignore_case", "no_ignore", "context_lines", "limit" }),

	ROUTE("GET", CONTEXT "/ports", NONE, rest_list_ports, .operation = "port.list"),
	ROUTE("GET", CONTEXT "/ports/{port}/stream", NONE, rest_open_stream, .operation = "port.connect"),
	{ "*", CONTEXT "/ports/{port}/http/{path...}", HTTP_BODY_STREAM, rest_pass_request,
	  .is_proxy = true },

	ROUTE("GET", CONTEXT "/history", NONE, rest_call, "history.list", .query = { PAGING },
	      .hooks = &rest_step_page_hooks),
	ROUTE("DELETE", CONTEXT "/history", NONE, rest_call, .operation = "history.clear"),
	ROUTE("GET", CONTEXT "/diff", NONE, rest_call, "history.diff",
	      .query = { "step", "since", "worktree", "path", "stat", "text_only", "max_bytes" }),
	ROUTE("POST", CONTEXT "/undo", JSON, rest_undo, .body = { "step", "since", "force" }),

	ROUTE("GET", CONTEXT "/worktrees", NONE, rest_list_worktrees, .query = { PAGING }),
	ROUTE("POST", CONTEXT "/worktrees", JSON, rest_call, "worktree.add",
	      .body = { "name", "from", "branch", "sparse", "carry" }),
	ROUTE("DELETE", CONTEXT "/worktrees/{name}", NONE, rest_call, "worktree.remove",
	      .query = { "force" }),
	ROUTE("POST", CONTEXT "/worktrees/{name}/sync", JSON, rest_call, .operation = "worktree.sync"),

	ROUTE("POST", "/v1/reload", JSON, rest_call, .operation = "daemon.reload"),

	{ "GET", "/openapi.json", HTTP_BODY_NONE, .handle = describe },
	{ 0 },
};

const struct http_adapter rest_adapter = { .routes = routes };
