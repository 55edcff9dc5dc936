#include "worktree/publish/trusted.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/index-file.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/objects/charges.h"
#include "worktree/objects/expansion.h"

#define OLD_INDEX_PREFIX "index.old."

DEFINE_AUTO(git_signature, git_signature_free)

static int note_commit(struct exchange *exchange, struct fault *fault)
{
	char branch[REF_VALUE_SIZE];

	return refs_resolve(&exchange->base.refs, ADMIN_PATH(exchange->worktree, "HEAD"), branch,
			    exchange->trusted_commit, fault);
}

int trusted_prepare(struct exchange *exchange, struct fault *fault)
{
	char value[REF_VALUE_SIZE];
	const char *commit = exchange_get(exchange, TABLE_TRUSTED, "commit");

	if (refs_get(&exchange->base.refs, ADMIN_PATH(exchange->worktree, "HEAD"), value, fault) < 0)
		return fault->code;
	if (text_equal(value, commit) || !*exchange->job.commit || text_equal(exchange->job.commit, commit))
		return 0;
	return exchange_want(exchange, value, fault);
}

/* Whether a commit, which may be "" or missing, has that entry. *files caches its files. */
static bool commit_has(const struct base *base, const char *commit, git_index **files,
		       const git_index_entry *entry)
{
	git_oid id = ref_oid(commit);

	if (!*files && git_index_new(files) == 0 && ref_is_direct(commit))
		index_read_commit(*files, base, &id);
	const git_index_entry *same = *files ? git_index_get_bypath(*files, entry->path, 0) : NULL;

	return same && same->mode == entry->mode && git_oid_equal(&same->id, &entry->id);
}

/*
 * The path of a file whose content may be only in the trusted index, or NULL. The index may be that of the
 * last publish, or of a trusted user's own commit, or have what the job has now committed too.
 */
static const char *find_staged(const struct exchange *exchange, git_index *index)
{
	const struct base *base = exchange->worktree->base;
	AUTO(git_index_free) git_index *last = NULL, *own = NULL, *next = NULL;
	const git_index_entry *entry;

	for (size_t i = 0; (entry = git_index_get_byindex(index, i)); i++)
		if (!git_index_entry_is_conflict(entry) &&
		    !(entry->flags_extended & GIT_INDEX_ENTRY_INTENT_TO_ADD) &&
		    !commit_has(base, exchange_get(exchange, TABLE_TRUSTED, "commit"), &last, entry) &&
		    !commit_has(base, exchange->trusted_commit, &own, entry) &&
		    !commit_has(base, exchange->job.commit, &next, entry) &&
		    walk_type(exchange->walk, &entry->id) >= 0)
			return entry->path;
	return NULL;
}

/* Commits the index on top of the trusted HEAD, as git stash would. Both sides of a conflict are in commits.
 */
static int keep_staged(struct exchange *exchange, git_index *index, struct fault *fault)
{
	git_repository *repository = exchange->worktree->base->repository;
	AUTO(git_signature_free) git_signature *author = NULL;
	AUTO(git_commit_free) git_commit *parent = NULL;
	AUTO(git_tree_free) git_tree *tree = NULL;
	git_oid id = ref_oid(exchange->trusted_commit);
	int parents = git_commit_lookup(&parent, repository, &id) == 0, r;

	/* With its parent's time, the same work is the same commit however often it is kept. */
	if ((r = git_index_conflict_cleanup(index)) < 0 ||
	    (r = git_index_write_tree_to(&id, index, repository)) < 0 ||
	    (r = git_tree_lookup(&tree, repository, &id)) < 0 ||
	    (r = git_signature_new(&author, "workfs", "workfs@localhost",
				   parents ? git_commit_time(parent) : 0, 0)) < 0 ||
	    (r = git_commit_create_v(&id, repository, NULL, author, author, NULL,
				     "workfs: keep what was staged outside jobs\n", tree, parents, parent)) <
		    0)
		return git_fault(fault, r, "keep what was staged outside jobs");
	return exchange_keep(exchange, OID_TEXT(&id), exchange->job.commit,
			     "has what was staged outside jobs", fault);
}

/* libgit2 can't say what a split or sparse index holds, but git can. */
static int keep_unread(struct exchange *exchange, struct fault *fault)
{
	const struct worktree *worktree = exchange->worktree;
	char name[32], path[PATH_MAX];
	int r = -EEXIST;

	for (unsigned serial = 1; r == -EEXIST; serial++) {
		snprintf(name, sizeof(name), OLD_INDEX_PREFIX "%u", serial);
		r = storage_rename_to_new(worktree->admin_fd, "index", worktree->admin_fd, name);
	}
	if (r < 0)
		return r == -ENOENT ? 0 : fault_set(fault, r, "set the index aside");
	snprintf(path, sizeof(path), "%s/worktrees/%s/%s", worktree->base->git_dir, worktree->admin, name);
	return report_set(exchange->displaced, path,
			  "is the index from outside jobs, which could not be read", fault);
}

/*
 * git commit reads HEAD, then the index, and only then takes its locks. So the index changes before any ref,
 * and both locks stay held until HEAD agrees with it: a commit that overlaps fails, and gets no wrong tree.
 */
static int replace_index(struct exchange *exchange, struct fault *fault)
{
	AUTO(index_file_close) struct index_file file = { 0 };
	git_oid id = ref_oid(exchange->job.commit);
	int r = index_file_open(&file, exchange->worktree, SIDE_BASE, fault);

	if (!file.index ||
	    lockfile_take(&exchange->head_lock, exchange->worktree, SIDE_BASE,
			  ADMIN_PATH(exchange->worktree, "HEAD"), fault) < 0 ||
	    (r < 0 && keep_unread(exchange, fault) < 0) || note_commit(exchange, fault) < 0 ||
	    (find_staged(exchange, file.index) && keep_staged(exchange, file.index, fault) < 0))
		return fault->code;
	/* This keeps the stat data of the entries that stay the same. */
	r = index_read_commit(file.index, exchange->worktree->base, &id);
	if (r < 0)
		return git_fault(fault, r, "read the files of commit %s", exchange->job.commit);
	private_share_sparseness(exchange->worktree, file.index);
	file.stays_locked = true;
	if (index_file_commit(&file, fault) < 0)
		return fault->code;
	exchange->index_lock = file.lock;
	file.lock.worktree = NULL;
	return 0;
}

static int64_t index_size(const struct worktree *worktree)
{
	struct stat status;

	return fstatat(worktree->admin_fd, "index", &status, 0) < 0 ? 0 : status.st_size;
}

/* The measure is a little high, so in a full context it is compared with that of the last commit. */
static bool index_fits(const struct exchange *exchange, struct charges *charges, int64_t bytes)
{
	git_oid last = ref_oid(exchange_get(exchange, TABLE_TRUSTED, "commit"));
	int64_t room = charges_room(charges).bytes;

	return bytes - index_size(exchange->worktree) <= room ||
	       bytes - expansion_measure(exchange->worktree->base, &last, expansion_limit_bytes()) <= room;
}

/* The size is known before any file is listed. A sync has no charges open, but its index counts too. */
static int rebuild_index(struct exchange *exchange, struct fault *fault)
{
	const struct worktree *worktree = exchange->worktree;
	AUTO(charges_clear) struct charges own = { 0 };
	struct charges *charges = worktree->charges ?: &own;
	git_oid id = ref_oid(exchange->job.commit);
	int64_t bytes = expansion_measure(worktree->base, &id, expansion_limit_bytes());
	struct fault ignored;

	if (bytes < 0)
		return git_fault(fault, (int)bytes, "read the files of commit %s", exchange->job.commit);
	if (bytes > expansion_limit_bytes()) {
		fault_say(fault, -E2BIG, "commit %s " EXPANSION_TOO_LARGE, exchange->job.commit);
		return fault_remedy(fault, "in a job, reset to another commit; or " GIT_MEMORY_REMEDY);
	}
	if (charges == &own && charges_open(&own, worktree, fault) < 0)
		return fault->code;
	if (!index_fits(exchange, charges, bytes))
		return charges_refuse(charges, "an index of all its files", fault);
	if (replace_index(exchange, fault) < 0)
		return fault->code;
	charges->index_bytes = index_size(worktree);
	if (charges == &own)
		charges_save(&own, &ignored);
	return 0;
}

int trusted_begin(struct exchange *exchange, struct fault *fault)
{
	const char *last = exchange_get(exchange, TABLE_TRUSTED, "commit");
	const char *name = ADMIN_PATH(exchange->worktree, "HEAD");
	char branch[REF_VALUE_SIZE], commit[REF_VALUE_SIZE], old[REF_VALUE_SIZE];
	struct fault later;

	if (!*exchange->job.commit || text_equal(exchange->job.commit, last) ||
	    rebuild_index(exchange, fault) >= 0)
		return 0;
	/* HEAD must not move with the branch while the index stays behind. */
	auto_lockfile_drop(&exchange->head_lock);
	if (refs_get(&exchange->base.refs, name, old, &later) >= 0 &&
	    text_equal(text_after(old, "ref: ") ?: "", exchange->worktree->branch) &&
	    refs_resolve(&exchange->base.refs, name, branch, commit, &later) >= 0 && ref_is_direct(commit) &&
	    ref_store_swap(&exchange->base, name, old, commit, &later) >= 0)
		exchange_set(exchange, TABLE_TRUSTED, "HEAD", last, &later);
	return fault_wrap(fault, "update the trusted HEAD and index");
}

/* old is where a trusted user has put HEAD. */
static int keep_head(struct exchange *exchange, const char *old, struct fault *fault)
{
	const char *branch = text_after(old, "ref: ");

	if (!branch)
		return exchange_keep(exchange, old, exchange->job.commit,
				     "has a commit that was made outside jobs", fault);
	if (text_equal(branch, exchange->worktree->branch))
		return 0;
	return report_set(exchange->displaced, branch,
			  "was checked out outside jobs, where HEAD now follows the job's", fault);
}

int trusted_follow(struct exchange *exchange, struct fault *fault)
{
	const struct private_state *job = &exchange->job;
	const char *branch = exchange->worktree->branch, *name = ADMIN_PATH(exchange->worktree, "HEAD");
	char old[REF_VALUE_SIZE], tip[REF_VALUE_SIZE], attached[REF_VALUE_SIZE];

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
	if ((!exchange->index_lock.worktree && rebuild_index(exchange, fault) < 0) ||
	    refs_get(&exchange->base.refs, name, old, fault) < 0 ||
	    (!text_equal(old, last) && keep_head(exchange, old, fault) < 0) ||
	    (!text_equal(old, head) &&
	     ref_store_commit(&exchange->base, name, old, head, &exchange->head_lock, fault) < 0) ||
	    exchange_set(exchange, TABLE_TRUSTED, "HEAD", head, fault) < 0)
		return fault_wrap(fault, "update the trusted HEAD and index");
	auto_lockfile_drop(&exchange->head_lock);
	auto_lockfile_drop(&exchange->index_lock);
	return exchange_set(exchange, TABLE_TRUSTED, "commit", job->commit, fault);
}

static int refuse_unread(struct fault *fault)
{
	return fault_say(fault, -ENOTEMPTY,
			 "its index outside jobs is damaged, split or sparse, and may have staged changes");
}

/* What keep_unread has set aside would go with the worktree. */
static int check_none_set_aside(const struct worktree *worktree, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open(worktree->admin_fd);
	struct dirent *entry;
	int r = dir ? 0 : -errno;

	while (dir && (r = dir_next(dir, &entry)) > 0)
		if (text_after(entry->d_name, OLD_INDEX_PREFIX))
			return fault_say(fault, -ENOTEMPTY,
					 "\"%s/worktrees/%s/%s\", an index from outside jobs that was set "
					 "aside, may have staged changes",
					 worktree->base->git_dir, worktree->admin, entry->d_name);
	return r < 0 ? fault_set(fault, r, "look for an index that was set aside") : 0;
}

static bool has_no_index(const struct worktree *worktree)
{
	return faccessat(worktree->admin_fd, "index", F_OK, 0) < 0 && errno == ENOENT;
}

int trusted_keep(struct exchange *exchange, struct fault *fault)
{
	static const char *const names[] = { "HEAD", "MERGE_AUTOSTASH", "rebase-merge/autostash",
					     "rebase-apply/autostash" };
	AUTO(git_index_free) git_index *index = NULL;
	char value[REF_VALUE_SIZE];

	if (note_commit(exchange, fault) < 0)
		return fault->code;
	int r = index_read(exchange->worktree, SIDE_BASE, &index, fault);

	if ((r < 0 && r != -EBADMSG && r != -ENOTSUP) ||
	    (r >= 0 && find_staged(exchange, index) && keep_staged(exchange, index, fault) < 0))
		return fault->code;
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (refs_get(&exchange->base.refs, ADMIN_PATH(exchange->worktree, names[i]), value, fault) <
			    0 ||
		    exchange_keep_loose(exchange, value, "has a commit of the worktree that is on no branch",
					fault) < 0)
			return fault->code;
	if (r < 0 && !has_no_index(exchange->worktree))
		return refuse_unread(fault);
	return check_none_set_aside(exchange->worktree, fault);
}

int trusted_check_unstaged(struct worktree *worktree, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	AUTO(index_file_close) struct index_file file = { 0 };

	if (check_none_set_aside(worktree, fault) < 0)
		return fault->code;
	if (has_no_index(worktree))
		return 0;
	if (exchange_open(worktree, &exchange, fault) < 0 || note_commit(exchange, fault) < 0)
		return fault->code;
	int r = index_file_open(&file, worktree, SIDE_BASE, fault);

	if (r == -EBADMSG)
		return refuse_unread(fault);
	const char *path = r < 0 ? NULL : find_staged(exchange, file.index);

	return path ? fault_say(fault, -ENOTEMPTY, "\"%.300s\" has a change that was staged outside jobs",
				path)
		    : r;
}
