#include <stdio.h>

#include "worktree/offer.h"
#include "worktree/publish.h"

/* Removes from refs whatever could not exist beside name. */
static void make_room(json_t *refs, const char *name)
{
	const char *other;
	json_t *value;
	void *next;

	json_object_foreach_safe (refs, next, other, value) {
		const char *rest =
			text_after(other, name) ? text_after(other, name) : text_after(name, other);

		if (rest && *rest == '/')
			json_object_del(refs, other);
	}
}

/* Lays what the context has published over the base's refs, and makes that the record's table of sent refs.
 */
static int add_published(struct exchange *exchange, json_t *refs, struct fault *fault)
{
	AUTO(json_decref) json_t *published = json_object();
	char prefix[PUBLISHED_NAME_SIZE];
	const char *full;
	json_t *entry;

	if (refs_list(&exchange->base.refs, exchange_published_name(exchange, "refs/", prefix), published,
		      fault) < 0)
		return fault->code;
	json_object_clear(exchange->record.tables[TABLE_SENT]);
	json_object_foreach (published, full, entry) {
		const char *value = json_string_value(entry), *branch = exchange->worktree->branch;
		char name[REF_VALUE_SIZE];

		snprintf(name, sizeof(name), "refs/%s", full + strlen(prefix));
		if (!ref_is_direct(value) ||
		    (!text_after(name, "refs/heads/") && !text_after(name, "refs/tags/")))
			continue;
		const char *rest =
			text_after(name, branch) ? text_after(name, branch) : text_after(branch, name);

		if (rest && *rest == '/')
			continue;
		make_room(refs, name);
		if (ref_map_set(refs, name, value, fault) < 0 ||
		    exchange_set(exchange, TABLE_SENT, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

/* Fills the record for a private copy that is to have refs, which starts as the base's offer. */
static int choose_refs(struct exchange *exchange, json_t *refs, struct fault *fault)
{
	const char *branch = exchange->worktree->branch;
	char last[REF_VALUE_SIZE], head[REF_VALUE_SIZE];

	snprintf(last, sizeof(last), "%s", exchange_get(exchange, TABLE_GIVEN, branch));
	git_oid id = ref_oid(last);

	/* After a wreck the files are still those of the last exchange, wherever the branch is now. */
	if (ref_is_direct(last) && walk_type(exchange->walk, &id) >= 0 &&
	    ref_map_set(refs, branch, last, fault) < 0)
		return fault->code;
	if (!ref_is_direct(ref_map_get(refs, branch)))
		return fault_say(fault, -ENOENT, "the base has no branch \"%s\"", branch);
	snprintf(head, sizeof(head), "ref: %s", branch);
	if (!*last && (exchange_set(exchange, TABLE_TRUSTED, "HEAD", head, fault) < 0 ||
		       exchange_set(exchange, TABLE_TRUSTED, "commit", ref_map_get(refs, branch), fault) < 0))
		return fault->code;
	json_object_clear(exchange->record.tables[TABLE_GIVEN]);
	if (json_object_update(exchange->record.tables[TABLE_GIVEN], refs) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	if (add_published(exchange, refs, fault) < 0)
		return fault->code;
	/* The branch had diverged when an earlier worktree was removed, so the base's is not ours to replace.
	 */
	if (!*last && *exchange_get(exchange, TABLE_SENT, branch))
		return exchange_set(exchange, TABLE_GIVEN, branch, "", fault);
	return 0;
}

/* The context's own branch is only loose, so that the loss of that file is not taken for a reset. */
static int write_refs(struct exchange *exchange, json_t *refs, struct fault *fault)
{
	const struct worktree *worktree = exchange->worktree;
	AUTO(json_decref) json_t *packed = json_copy(refs);
	const char *name;
	AUTO(close) int tags_fd = packed ? parent_make(worktree->private_fd, "refs/tags/", &name) : -ENOMEM;
	json_t *entry;

	if (tags_fd < 0)
		return fault_set(fault, tags_fd, "write the context's refs");
	json_object_del(packed, worktree->branch);
	if (ref_store_create_packed(&exchange->private, packed, fault) < 0)
		return fault->code;
	json_object_foreach (refs, name, entry) {
		char old[REF_VALUE_SIZE];

		if (!json_object_get(packed, name) &&
		    (refs_get(&exchange->private.refs, name, old, fault) < 0 ||
		     ref_store_swap(&exchange->private, name, old, json_string_value(entry), fault) < 0))
			return fault->code;
	}
	return 0;
}

int publish_seed(struct worktree *worktree, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	AUTO(json_decref) json_t *refs = NULL;
	const char *name;
	json_t *value;

	lockfiles_recover(worktree);
	int result = exchange_open(worktree, &exchange, fault);

	if (result < 0 || (result = offer_list(exchange, false, &refs, fault)) < 0 ||
	    (result = choose_refs(exchange, refs, fault)) < 0)
		return result;
	for (int table = 0; table < TABLE_COUNT; table++)
		json_object_foreach (exchange->record.tables[table], name, value)
			if (exchange_want(exchange, json_string_value(value), fault) < 0)
				return fault->code;
	/* exchange_pin saves the record. The refs come last, since without them the copy counts as wrecked.
	 */
	exchange->is_changed = true;
	if (exchange_pin(exchange, fault) < 0 || offer_shallow(exchange, fault) < 0)
		return fault->code;
	return write_refs(exchange, refs, fault);
}
