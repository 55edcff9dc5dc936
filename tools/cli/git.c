/* The repo and worktree commands. */
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"
#include "tools/client/resolve.h"

#define DIRTY_SHOWN_MAX 20

/* As git does: what exists here is a path, and so is anything without a colon before its first slash. */
int repo_add_run(struct client *client, struct fault *fault)
{
	AUTO(free) char *source = NULL;
	char path[PATH_MAX];
	int r = jsonx_bytes_get(json_object_get(client->args.params, "source"), &source);

	if (r < 0 || !source[0])
		return fault_say(fault, -EINVAL, "SOURCE is empty");
	if (source[strcspn(source, ":/")] == ':' && access(source, F_OK) < 0)
		return client_run_plain(client, fault);
	r = resolve_path(source, path);
	if (r < 0)
		return fault_set(fault, r, "find \"%s\"", source);
	return client_set(client, "source", jsonx_bytes(path), fault) < 0 ? fault->code
									  : client_run_plain(client, fault);
}

void repo_print_added(const json_t *result)
{
	AUTO(json_decref) json_t *fields = json_deep_copy(result);

	json_object_del(fields, "warnings");
	json_object_del(fields, "left_out");
	print_fields(fields);
	print_notices(json_object_get(result, "warnings"));
}

void worktree_print_added(const json_t *result)
{
	print_sentence(string_at(result, "head")[0] ? "worktree {name} is at {path}, on branch {head}"
						    : "worktree {name} is at {path}",
		       result);
	print_notices(json_object_get(result, "warnings"));
}

void repo_print_fetched(const json_t *result)
{
	print_sentence("repo {name} is at {commit}", result);
	if (string_at(result, "warning")[0])
		print_notice("%s", string_at(result, "warning"));
	print_notices(json_object_get(result, "warnings"));
}

void repos_print(const json_t *repos)
{
	static const struct column columns[] = {
		{ "REPO", "name" },           { "HEAD", "head" },   { "SOURCE", "source" },
		{ "WORKTREES", "worktrees" }, { "ERROR", "error" }, { 0 },
	};

	print_table(columns, repos);
}

void worktree_print_removed(const json_t *result)
{
	print_sentence("removed worktree {name}; branch {branch} stays in the repo", result);
	if (json_object_get(result, "ignored_path"))
		print_sentence("its ignored files are now in {ignored_path}", result);
}

static json_t *unpublished_summary(const json_t *unpublished)
{
	size_t refs = json_array_size(json_object_get(unpublished, "refs"));
	json_int_t commits = number_at(unpublished, "commits");

	if (!json_is_object(unpublished))
		return json_null();
	if (refs == 0 && commits == 0)
		return json_string("nothing");
	return json_sprintf("%lld commit%s, %zu ref%s", commits, commits == 1 ? "" : "s", refs,
			    refs == 1 ? "" : "s");
}

static json_t *dirty_summary(const json_t *dirty)
{
	json_int_t count = number_at(dirty, "count");

	if (!dirty || json_object_get(dirty, "error"))
		return dirty ? json_string("not known") : json_null();
	return count == 0 ? json_string("nothing")
			  : json_sprintf("%lld file%s", count, count == 1 ? "" : "s");
}

static void worktree_print_details(const json_t *worktree)
{
	const json_t *dirty = json_object_get(worktree, "dirty"), *item;
	size_t i;

	if (!dirty)
		return;
	print_sentence("\n{name}:", worktree);
	json_array_foreach (json_object_get(worktree, "branches"), i, item) {
		if (!string_at(item, "ref")[0])
			print_sentence("  branch {name} is not in the repo", item);
		else if (strcmp(string_at(item, "commit"), string_at(item, "ref_commit")) == 0)
			print_sentence("  branch {name} is {ref} in the repo", item);
		else
			print_sentence("  branch {name} differs from {ref} in the repo", item);
	}
	json_array_foreach (json_object_get(dirty, "files"), i, item) {
		if (i < DIRTY_SHOWN_MAX)
			print_sentence("  {status} {path}", item);
	}
	if (number_at(dirty, "count") > DIRTY_SHOWN_MAX)
		printf("  and %lld more\n", number_at(dirty, "count") - DIRTY_SHOWN_MAX);
	if (json_object_get(dirty, "error"))
		print_sentence("  {error}", dirty);
}

void worktrees_print(const json_t *worktrees)
{
	static const struct column columns[] = {
		{ "WORKTREE", "name" },
		{ "BRANCH", "branch" },
		{ "CHECKED OUT", "head" },
		{ "UNPUBLISHED", "summary" },
		{ "DIRTY", "dirty_summary" },
		{ "ERROR", "error" },
		{ 0 },
	};
	AUTO(json_decref) json_t *rows = json_deep_copy(worktrees);
	json_t *row;
	size_t i;

	json_array_foreach (rows, i, row) {
		json_object_set_new(row, "summary", unpublished_summary(json_object_get(row, "unpublished")));
		json_object_set_new(row, "dirty_summary", dirty_summary(json_object_get(row, "dirty")));
	}
	print_table(columns, rows);
	json_array_foreach (rows, i, row)
		worktree_print_details(row);
}

void context_print_deleted(const json_t *result)
{
	const json_t *what;
	const char *ref;

	print_sentence("deleted context {context_id}", result);
	json_object_foreach (json_object_get(result, "kept"), ref, what)
		print_notice("%s %s", ref, json_is_string(what) ? json_string_value(what) : "");
}

void published_note(const json_t *result)
{
	const json_t *account;
	size_t i;

	json_array_foreach (json_object_get(result, "published"), i, account) {
		const char *name = string_at(account, "worktree"), *ref;
		const json_t *set_aside = json_object_get(account, "set_aside"), *reason;

		json_object_foreach (json_object_get(account, "skipped"), ref, reason)
			print_notice("%s of worktree %s was not published: %s", ref, name,
				     json_is_string(reason) ? json_string_value(reason) : "");
		if (json_object_get(account, "error"))
			print_notice("worktree %s was not published: %s", name, string_at(account, "error"));
		json_object_foreach (json_object_get(account, "repairs"), ref, reason)
			print_notice("repaired worktree %s: %s %s", name, ref,
				     json_is_string(reason) ? json_string_value(reason) : "");
		json_object_foreach (json_object_get(account, "displaced"), ref, reason)
			print_notice("in repo %s, %s %s", name, ref,
				     json_is_string(reason) ? json_string_value(reason) : "");
		if (set_aside)
			print_notice("the old state is in %s, which jobs see as %s",
				     string_at(set_aside, "path"), string_at(set_aside, "in_jobs"));
		if (json_is_true(json_object_get(account, "diverged")))
			print_notice(
				"someone else has moved the branch of worktree %s; this context's commits "
				"are kept beside theirs (see: workfs worktree sync --help)",
				name);
	}
}
