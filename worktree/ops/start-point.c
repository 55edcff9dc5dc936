#include "worktree/ops/start-point.h"

#include <stdio.h>

#include "worktree/common/start.h"
#include "worktree/publish/exchange.h"

#define BRANCH_NAME_MAX 512

/* Like git, it takes a branch that only the remote has. */
static int resolve(const struct base *base, const char *revision, git_oid *ret, struct fault *fault)
{
	AUTO(git_object_free) git_object *object = NULL, *commit = NULL;
	char remote[PATH_MAX];
	int r = git_revparse_single(&object, base->repository, revision);

	snprintf(remote, sizeof(remote), "refs/remotes/origin/%s", revision);
	if (r == GIT_ENOTFOUND && git_revparse_single(&object, base->repository, remote) == 0)
		r = 0;
	if (r == GIT_ENOTFOUND || r == GIT_EUNBORNBRANCH) {
		fault_say(fault, -ENOENT, "repository \"%s\" has no commit \"%.300s\"", base->name, revision);
		return fault_remedy(fault, "name one with --from, or bring it with: workfs repo fetch %s",
				    base->name);
	}
	if (r >= 0)
		r = git_object_peel(&commit, object, GIT_OBJECT_COMMIT);
	if (r < 0)
		return git_fault(fault, r, "find the commit \"%.300s\"", revision);
	*ret = *git_object_id(commit);
	return 0;
}

/* Takes the commit of a ref of the base, if there is that ref. */
PRINTF_LIKE(3) static bool ref_find(const struct base *base, git_oid *ret, const char *format, ...)
{
	char name[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	return git_reference_name_to_id(ret, base->repository, name) == 0;
}

/* Like git, it takes the one remote that has the branch. Of several, it takes origin. */
static void remote_find(const struct base *base, const char *name, struct start_point *start, git_oid *ret)
{
	git_strarray remotes = { 0 };
	size_t count = 0;

	git_remote_list(&remotes, base->repository);
	for (size_t i = 0; i < remotes.count; i++) {
		if (!ref_find(base, ret, "refs/remotes/%s/%s", remotes.strings[i], name))
			continue;
		snprintf(start->remote, sizeof(start->remote), "%s", remotes.strings[i]);
		count = text_equal(start->remote, "origin") ? 1 : count + 1;
		if (text_equal(start->remote, "origin"))
			break;
	}
	git_strarray_dispose(&remotes);
	if (count != 1)
		*start->remote = 0;
}

static int branch_read(const struct worktree *worktree, const json_t *member, struct start_point *start,
		       struct fault *fault)
{
	AUTO(free) char *name = NULL;

	snprintf(start->branch, sizeof(start->branch), "%s", worktree->branch);
	if (!member || json_is_null(member))
		return 0;
	if (jsonx_bytes_get(member, &name) < 0 || strlen(name) > BRANCH_NAME_MAX)
		return fault_say(fault, -EINVAL, "--branch takes a name of up to %d bytes", BRANCH_NAME_MAX);
	snprintf(start->branch, sizeof(start->branch), "refs/heads/%s", name);
	if (!ref_name_is_valid(start->branch) || *name == '-' || text_equal(name, "HEAD") ||
	    text_equal(name, "@"))
		return fault_say(fault, -EINVAL, "\"%.300s\" is not a valid name for a branch", name);
	return 0;
}

/* Whether the branch exists: among those that the context has published, in the base, or on a remote. */
static bool branch_find(const struct worktree *worktree, struct start_point *start)
{
	const char *name = text_after(start->branch, "refs/heads/");
	const struct base *base = worktree->base;
	git_oid *commit = &start->commit;

	if (text_equal(start->branch, worktree->branch))
		return ref_find(base, commit, "%s", start->branch);
	remote_find(base, name, start, commit);
	git_oid tracked = *commit;

	if (ref_find(base, commit, NAMESPACE_FORMAT "/heads/%s", worktree->context->id, name) ||
	    ref_find(base, commit, "%s", start->branch))
		return true;
	*commit = tracked;
	return *start->remote;
}

int start_point_find(const struct worktree *worktree, const json_t *request, struct start_point *ret,
		     struct fault *fault)
{
	const json_t *from = json_object_get(request, "from");
	struct start_point start = { 0 };
	AUTO(free) char *revision = NULL;
	git_oid wanted;
	int r = git_reference_name_to_id(&start.own, worktree->base->repository, worktree->branch);

	if (r < 0 && r != GIT_ENOTFOUND)
		return git_fault(fault, r, "read \"%s\"", worktree->branch);
	if (from && !json_is_null(from) && (jsonx_bytes_get(from, &revision) < 0 || !revision[0]))
		return fault_say(fault, -EINVAL, "--from must name a commit");
	if (branch_read(worktree, json_object_get(request, "branch"), &start, fault) < 0)
		return fault->code;
	bool exists = branch_find(worktree, &start);

	if ((revision || !exists) && resolve(worktree->base, revision ?: "HEAD", &wanted, fault) < 0)
		return fault->code;
	if (!exists)
		start.commit = wanted;
	if (revision && !git_oid_equal(&wanted, &start.commit)) {
		fault_say(fault, -EEXIST,
			  "branch \"%.300s\" exists already, at %.12s, which is not \"%.300s\"",
			  text_after(start.branch, "refs/heads/"), OID_TEXT(&start.commit), revision);
		return fault_remedy(
			fault, "leave out --from to go on from it, or rename it with git in the repository");
	}
	start.makes_own = r == GIT_ENOTFOUND;
	if (start.makes_own)
		start.own = start.commit;
	*ret = start;
	return 0;
}

/* No job has seen the private copy yet, so libgit2 may open its config. The base's own choice stays. */
static int upstream_set(const struct worktree *worktree, const struct start_point *start, struct fault *fault)
{
	const char *name = text_after(start->branch, "refs/heads/");
	AUTO(git_config_free) git_config *config = NULL;
	git_config_entry *entry = NULL;
	char path[PATH_MAX], remote_key[PATH_MAX], merge_key[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" PRIVATE_DIR "/%s/config", worktree->context->state_path,
		 worktree->name);
	snprintf(remote_key, sizeof(remote_key), "branch.%s.remote", name);
	snprintf(merge_key, sizeof(merge_key), "branch.%s.merge", name);
	int r = git_config_open_ondisk(&config, path) ?: git_config_get_entry(&entry, config, merge_key);

	git_config_entry_free(entry);
	if (r == GIT_ENOTFOUND)
		r = git_config_set_string(config, remote_key, start->remote)
			    ?: git_config_set_string(config, merge_key, start->branch);
	return r < 0 ? git_fault(fault, r, "have the branch track \"%.300s\"", start->remote) : 0;
}

/* The trusted HEAD is on the context's branch only while the job is, and at the same commit. */
static int head_detach(struct exchange *exchange, const char *commit, struct fault *fault)
{
	if (exchange_set(exchange, TABLE_TRUSTED, "HEAD", commit, fault) < 0 ||
	    exchange_set(exchange, TABLE_TRUSTED, "commit", commit, fault) < 0 ||
	    exchange_set(exchange, TABLE_TRUSTED, NEEDS_MET_KEY, commit, fault) < 0 ||
	    exchange_save(exchange, fault) < 0)
		return fault->code;
	return safe_printf(exchange->worktree->admin_fd, "HEAD", fault, "%s\n", commit);
}

static int branch_take(struct worktree *worktree, struct start_point *start, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	char value[REF_VALUE_SIZE];

	if (exchange_open(worktree, &exchange, fault) < 0 ||
	    refs_get(&exchange->private.refs, start->branch, value, fault) < 0)
		return fault->code;
	if (ref_is_direct(value))
		start->commit = ref_oid(value);
	else if (ref_store_swap(&exchange->private, start->branch, "", OID_TEXT(&start->commit), fault) < 0)
		return fault_wrap(fault, "create branch \"%.300s\"",
				  text_after(start->branch, "refs/heads/"));
	if (*start->remote && upstream_set(worktree, start, fault) < 0)
		return fault->code;
	return head_detach(exchange, OID_TEXT(&start->commit), fault);
}

int start_point_take(struct worktree *worktree, struct start_point *start, const git_oid *own,
		     struct fault *fault)
{
	bool is_own = text_equal(start->branch, worktree->branch);

	/* If the two differ, the context goes on from commits that had diverged. */
	if ((!is_own || !git_oid_equal(own, &start->own)) && branch_take(worktree, start, fault) < 0)
		return fault->code;
	if ((start->makes_own || !is_own) && start_record(worktree, OID_TEXT(&start->commit), fault) < 0)
		return fault->code;
	return safe_printf(worktree->private_fd, ADMIN_PATH(worktree, "HEAD"), fault, "ref: %s\n",
			   start->branch);
}
