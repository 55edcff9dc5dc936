#include "worktree/trusted.h"

#include <stdio.h>

#include "worktree/index-file.h"

static int read_head(struct exchange *exchange, char name[REF_NAME_MAX], char value[REF_VALUE_SIZE],
		     struct fault *fault)
{
	snprintf(name, REF_NAME_MAX, "worktrees/%s/HEAD", exchange->worktree->admin);
	return refs_get(&exchange->base.refs, name, value, fault);
}

int trusted_prepare(struct exchange *exchange, struct fault *fault)
{
	char name[REF_NAME_MAX], value[REF_VALUE_SIZE];
	const char *commit = exchange_get(exchange, TABLE_TRUSTED, "commit");

	if (read_head(exchange, name, value, fault) < 0)
		return fault->code;
	if (text_equal(value, commit) || !*exchange->job.commit || text_equal(exchange->job.commit, commit))
		return 0;
	return exchange_want(exchange, value, fault);
}

static int rebuild_index(const struct worktree *worktree, const char *commit_hex, struct fault *fault)
{
	AUTO(index_file_close) struct index_file file = { 0 };
	AUTO(git_commit_free) git_commit *commit = NULL;
	AUTO(git_tree_free) git_tree *tree = NULL;
	git_oid id = ref_oid(commit_hex);
	int result = index_file_open(&file, worktree, SIDE_BASE, fault);

	if (!file.index)
		return result;
	/* git_index_read_tree keeps the stat data of the entries that stay the same. */
	if ((result = git_commit_lookup(&commit, worktree->base->repository, &id)) < 0 ||
	    (result = git_commit_tree(&tree, commit)) < 0 ||
	    (result = git_index_read_tree(file.index, tree)) < 0)
		return git_fault(fault, result, "read the files of commit %s", commit_hex);
	/* Nor does git flush an index. */
	file.lock.skips_flush = true;
	return index_file_commit(&file, fault);
}

int trusted_follow(struct exchange *exchange, struct fault *fault)
{
	const struct private_state *job = &exchange->job;
	const char *branch = exchange->worktree->branch;
	char name[REF_NAME_MAX], old[REF_VALUE_SIZE], tip[REF_VALUE_SIZE], attached[REF_VALUE_SIZE];

	if (!*job->commit)
		return 0;
	if (refs_get(&exchange->base.refs, branch, tip, fault) < 0)
		return fault->code;
	snprintf(attached, sizeof(attached), "ref: %s", branch);
	bool is_on_branch = text_equal(job->branch, branch);
	const char *head = is_on_branch && text_equal(tip, job->commit) ? attached : job->commit;
	const char *last = exchange_get(exchange, TABLE_TRUSTED, "HEAD");

	/* A trusted user who has moved the branch keeps HEAD and the index until the job moves too. */
	if (text_equal(exchange_get(exchange, TABLE_TRUSTED, "commit"), job->commit) &&
	    (text_equal(last, head) || (is_on_branch && text_equal(last, attached))))
		return 0;
	if (rebuild_index(exchange->worktree, job->commit, fault) < 0 ||
	    read_head(exchange, name, old, fault) < 0 ||
	    (!text_equal(old, last) && exchange_keep(exchange, old, job->commit, fault) < 0) ||
	    ref_store_swap(&exchange->base, name, old, head, fault) < 0 ||
	    exchange_set(exchange, TABLE_TRUSTED, "HEAD", head, fault) < 0)
		return fault_wrap(fault, "update the trusted HEAD and index");
	return exchange_set(exchange, TABLE_TRUSTED, "commit", job->commit, fault);
}
