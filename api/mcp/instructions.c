/* The answer to initialize, whose instructions tell a model what it would otherwise find out by failing. */
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "build-info.h"

#define PATIENCE_US 10000000
#define NAMES_MAX 20
#define NAME_WIDTH_MAX 100

#define BASICS                                                                                               \
	"These tools work in one lasting workspace. bash runs commands there in a sandbox, and the file "    \
	"tools see the same files under the same paths, /tmp included. Relative paths start at the "         \
	"workspace's root. Files and background jobs last between calls; variables and the working "         \
	"directory don't. All commands share localhost."

/* Others may have chosen it, so it stays on one line. */
static void text_add_name(struct buffer *text, const char *lead, const json_t *name)
{
	AUTO(free) char *line = text_of(name, NAME_WIDTH_MAX);

	text_add(text, "%s%s", lead, line ?: "?");
}

static void text_add_names(struct buffer *text, const char *lead, const json_t *names)
{
	size_t count = json_array_size(names);

	for (size_t i = 0; i < count && i < NAMES_MAX; i++)
		text_add_name(text, i ? ", " : lead, json_array_get(names, i));
	if (count > NAMES_MAX)
		text_add(text, " and %zu more", count - NAMES_MAX);
}

static void text_add_worktrees(struct buffer *text, const json_t *worktrees)
{
	size_t count = json_array_size(worktrees);

	for (size_t i = 0; i < count && i < NAMES_MAX; i++) {
		const json_t *worktree = json_array_get(worktrees, i),
			     *head = json_object_get(worktree, "head");

		text_add_name(text, i ? ", repos/" : "\nGit repositories: repos/",
			      json_object_get(worktree, "name"));
		if (json_is_string(head))
			text_add_name(text, " on branch ", head);
	}
	if (count > 0)
		text_add(text, count > NAMES_MAX ? " and more." : ".");
}

static void text_add_jobs(struct buffer *text, const json_t *jobs)
{
	const json_t *hosts = json_object_get(jobs, "hosts");

	text_add(text,
		 "\nA command is stopped after %g s. timeout_seconds can be up to %g, and in the background "
		 "%g.",
		 json_number_value(json_object_get(jobs, "timeout_seconds")),
		 json_number_value(json_object_get(jobs, "max_timeout_seconds")),
		 json_number_value(json_object_get(jobs, "max_background_seconds")));
	if (json_is_true(json_object_get(jobs, "reaches_public"))) {
		text_add(text, "\nCommands can reach the public internet");
		text_add_names(text, ", and ", hosts);
	} else if (json_array_size(hosts) > 0) {
		text_add_names(text, "\nCommands can reach only: ", hosts);
	} else {
		text_add(text, "\nCommands can reach no other host, so nothing can be downloaded.");
		return;
	}
	text_add_names(text, ". Blocked: ", json_object_get(jobs, "blocked_hosts"));
	text_add(text, ".");
}

/* What could not be found out is left out. */
static void instructions_send(struct mcp_request *request, const json_t *worktrees, const struct fault *fault)
{
	const json_t *overview = request->arguments;
	AUTO(buffer_clear) struct buffer text = { 0 };
	AUTO(free) char *path = text_of(json_object_get(overview, "path"), TEXT_WHOLE);

	(void)fault;
	text_add(&text, BASICS);
	if (overview && path)
		text_add(&text, "\nThe workspace's root is %s.", path);
	text_add_worktrees(&text, worktrees);
	if (json_object_get(overview, "jobs"))
		text_add_jobs(&text, json_object_get(overview, "jobs"));
	request_respond(request,
			json_pack("{s:s, s:{s:{}}, s:{s:s, s:s}, s:o}", "protocolVersion",
				  mcp_version_name(request->session->terms.version), "capabilities", "tools",
				  "serverInfo", "name", "workfs", "version", WORKFS_VERSION, "instructions",
				  jsonx_text(buffer_front(&text), buffer_size(&text))));
}

static void instructions_on_overview(struct mcp_request *request, const json_t *overview,
				     const struct fault *fault)
{
	request->arguments = json_incref((json_t *)overview);
	if (json_is_true(json_object_get(overview, "has_worktrees")))
		request_call(request, "worktree.list", json_pack("{s:b}", "brief", true), instructions_send);
	else
		instructions_send(request, NULL, fault);
}

static void instructions_ask(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	(void)result, (void)fault;
	request_call(request, "context.overview", json_object(), instructions_on_overview);
}

static void instructions_tick(struct mcp_request *request)
{
	if (clock_steady_us() - request->started_us > PATIENCE_US)
		instructions_send(request, NULL, NULL);
}

/* Reading does not create a context, and a model's first call may be a listing. */
void instructions_run(struct mcp_request *request)
{
	request->is_initializing = true;
	request->tick = instructions_tick;
	if (request->session->is_shared && request->session->may_write)
		request_call(request, "context.create", json_object(), instructions_ask);
	else
		instructions_ask(request, NULL, NULL);
}
