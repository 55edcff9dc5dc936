#include <stdio.h>
#include <time.h>

#include "worktree/checkout/private-copy.h"
#include "worktree/publish/base-refs.h"
#include "worktree/publish/publish.h"

/* Lays what the context has published over the base's refs, and makes that the record's table of sent refs.
 */
static int add_published(struct exchange *exchange, json_t *refs, struct fault *fault)
{
	json_t *sent = exchange->record.tables[TABLE_SENT], *value;
	const char *name;

	json_object_clear(sent);
	if (base_refs_published(exchange, sent, fault) < 0)
		return fault->code;
	json_object_foreach (sent, name, value)
		if (ref_map_put(refs, name, json_string_value(value), fault) < 0)
			return fault->code;
	return 0;
}

/* Fills the record for a private copy that is to have refs, which starts as the base's refs. */
static int choose_refs(struct exchange *exchange, json_t *refs, struct fault *fault)
{
	const char *branch = exchange->worktree->branch;
	const char *tip = ref_map_get(refs, branch);
	char head[REF_VALUE_SIZE];

	if (!ref_is_direct(tip))
		return fault_say(fault, -ENOENT, "the base has no branch \"%s\"", branch);
	snprintf(head, sizeof(head), "ref: %s", branch);
	if (exchange_set(exchange, TABLE_TRUSTED, "HEAD", head, fault) < 0 ||
	    exchange_set(exchange, TABLE_TRUSTED, "commit", tip, fault) < 0 ||
	    exchange_set(exchange, TABLE_TRUSTED, NEEDS_MET_KEY, tip, fault) < 0)
		return fault->code;
	json_object_clear(exchange->record.tables[TABLE_GIVEN]);
	if (json_object_update(exchange->record.tables[TABLE_GIVEN], refs) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	if (add_published(exchange, refs, fault) < 0)
		return fault->code;
	/* The branch had diverged when an earlier worktree was removed, so the base's is not ours to replace.
	 */
	if (*exchange_get(exchange, TABLE_SENT, branch))
		return exchange_set(exchange, TABLE_GIVEN, branch, "", fault);
	return 0;
}

/* The context's own branch is only loose, so that the loss of that file is not taken for a reset. */
static int write_refs(struct exchange *exchange, json_t *refs, struct fault *fault)
{
	const struct worktree *worktree = exchange->worktree;
	AUTO(json_decref) json_t *packed = json_copy(refs);
	const char *name;
	AUTO(close) int tags_fd = packed ? safe_make_parent(worktree->private_fd, "refs/tags/") : -ENOMEM;
	json_t *entry;

	if (tags_fd < 0)
		return fault_set(fault, tags_fd, "write the context's refs");
	json_object_del(packed, worktree->branch);
	if (ref_store_create_packed(&exchange->private, packed, fault) < 0)
		return fault->code;
	json_object_foreach (refs, name, entry)
		if (!json_object_get(packed, name) &&
		    ref_store_set(&exchange->private, name, json_string_value(entry), fault) < 0)
			return fault->code;
	return 0;
}

static int seed_refs(struct worktree *worktree, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	AUTO(json_decref) json_t *refs = NULL;

	lockfiles_recover(worktree);
	int result = exchange_open(worktree, &exchange, fault);

	if (result < 0 || (result = base_refs_list(exchange, false, &refs, fault)) < 0 ||
	    (result = choose_refs(exchange, refs, fault)) < 0)
		return result;
	/* exchange_pin saves the record. */
	exchange->is_changed = true;
	if (exchange_want_record(exchange, fault) < 0 || exchange_pin(exchange, fault) < 0 ||
	    base_refs_copy_shallow(exchange, fault) < 0)
		return fault->code;
	return write_refs(exchange, refs, fault);
}

/* By this reflog, the loss of the branch's file is told from a branch that git has deleted. */
static int write_log(const struct worktree *worktree, const char *commit, struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "logs/%s", worktree->branch);
	return safe_printf(worktree->private_fd, path, fault,
			   "%040d %s workfs <workfs@localhost> %lld +0000\tworkfs: add the worktree\n", 0,
			   commit, (long long)time(NULL));
}

int publish_seed(struct worktree *worktree, git_oid *ret, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	char value[REF_VALUE_SIZE];

	if (private_make_folders(worktree, fault) < 0 ||
	    private_write_config(worktree, "config", fault) < 0 || seed_refs(worktree, fault) < 0 ||
	    refs_get(&refs, worktree->branch, value, fault) < 0)
		return fault->code;
	if (!ref_is_direct(value))
		return fault_say(fault, -EBUSY, "a job changed \"%s\" while it was written",
				 worktree->branch);
	if (write_log(worktree, value, fault) < 0)
		return fault->code;
	*ret = ref_oid(value);
	/* The main worktree's HEAD is detached, so that git counts no branch as checked out there. */
	return safe_printf(worktree->private_fd, "HEAD", fault, "%s\n", value);
}
