/*
 * The archive's record tells of another base, or of this one as it was. So the new record claims only what
 * holds here, and an ordinary publish does the rest.
 */
#include <stdio.h>

#include "worktree/transfer/import.h"

bool import_ref_is_sound(struct exchange *exchange, const char *name, const char *value)
{
	git_oid id = ref_oid(value);
	int type = ref_is_direct(value) ? walk_type(exchange->walk, &id) : -ENOENT;

	return type == GIT_OBJECT_COMMIT || (type >= 0 && text_after(name, "refs/tags/"));
}

static const char *old_branch(const struct import *import, char name[REF_NAME_MAX])
{
	snprintf(name, REF_NAME_MAX, BRANCH_FORMAT, import->old_id);
	return name;
}

/* Where the old base had the context's branch, or "". */
static const char *old_tip(const struct import *import, struct exchange *exchange)
{
	char name[REF_NAME_MAX];
	const char *tip = ref_map_get(import->refs, old_branch(import, name));

	return import_ref_is_sound(exchange, name, tip) ? tip : "";
}

int import_record(const struct import *import, struct exchange *exchange, struct fault *fault)
{
	const char *branch = import->worktree->branch, *tip = old_tip(import, exchange), *name;
	AUTO(json_decref) json_t *present = json_object();
	char old[REF_NAME_MAX];
	json_t *value;

	old_branch(import, old);
	if (refs_list(&exchange->base.refs, "refs/heads/", present, fault) < 0 ||
	    refs_list(&exchange->base.refs, "refs/tags/", present, fault) < 0)
		return fault->code;
	json_object_foreach (import->given, name, value) {
		/* One that this base lacks becomes the context's own, or a sync would delete it. */
		if (!ref_name_is_valid(name) || text_equal(name, old) || text_equal(name, branch) ||
		    (ref_is_branch_or_tag(name) && !json_object_get(present, name)))
			continue;
		if (exchange_set(exchange, TABLE_GIVEN, name, json_string_value(value), fault) < 0)
			return fault->code;
	}
	/* With no value given, a publish moves the base's branch only forward. */
	if (!*tip || (json_object_get(present, branch) && !text_equal(ref_map_get(present, branch), tip)))
		return 0;
	return exchange_set(exchange, TABLE_GIVEN, branch, ref_map_get(import->given, old), fault);
}

/* 1 if either history has the commit, or 0. */
static int either_contains(const struct base *base, const char *one, const char *other, const char *commit,
			   struct fault *fault)
{
	return commit_reaches(base, one, commit, fault) ?: commit_reaches(base, other, commit, fault);
}

/* Sees to it that some ref leads to a value of the published ref name, also after the next publish. */
static int keep(const struct import *import, struct exchange *exchange, const char *name, const char *value,
		struct fault *fault)
{
	char published[PUBLISHED_NAME_SIZE], theirs[REF_VALUE_SIZE], ours[REF_VALUE_SIZE];
	int r;

	if (refs_get(&exchange->private.refs, name, ours, fault) < 0 ||
	    refs_get(&exchange->base.refs, exchange_published_name(exchange, name, published), theirs,
		     fault) < 0)
		return fault->code;
	r = either_contains(import->worktree->base, ours, *ours ? "" : theirs, value, fault);
	if (r != 0)
		return r;
	if (!*ours && !*theirs)
		return ref_store_swap(&exchange->base, published, "", value, fault);
	return transfer_set_aside(&exchange->base, published, value, import->warnings, fault);
}

/* For each ref in a ref map that lies in the namespace of the context id. */
static int keep_all(const struct import *import, struct exchange *exchange, json_t *refs, const char *id,
		    struct fault *fault)
{
	char prefix[REF_NAME_MAX], name[2 * REF_NAME_MAX];
	const char *full;
	json_t *entry;

	snprintf(prefix, sizeof(prefix), NAMESPACE_FORMAT "/", id);
	json_object_foreach (refs, full, entry) {
		const char *value = json_string_value(entry), *rest = text_after(full, prefix);
		char old[REF_NAME_MAX];

		snprintf(name, sizeof(name), "refs/%s", rest ?: "");
		if (refs == import->refs && text_equal(name, old_branch(import, old)))
			snprintf(name, sizeof(name), "%s", import->worktree->branch);
		if ((ref_is_branch_or_tag(name) ||
		     (text_after(name, "refs/kept/") && ref_name_is_valid(name))) &&
		    import_ref_is_sound(exchange, name, value) &&
		    keep(import, exchange, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

/* Someone else may have added to the old branch what the context never had. */
static int keep_branch(const struct import *import, struct exchange *exchange, struct fault *fault)
{
	const char *branch = import->worktree->branch, *tip = old_tip(import, exchange);
	char published[PUBLISHED_NAME_SIZE], theirs[REF_VALUE_SIZE], ours[REF_VALUE_SIZE];
	int r;

	if (!*tip)
		return 0;
	if (refs_get(&exchange->base.refs, branch, theirs, fault) < 0 ||
	    refs_get(&exchange->private.refs, branch, ours, fault) < 0)
		return fault->code;
	if (!*theirs)
		return ref_store_swap(&exchange->base, branch, "", tip, fault);
	r = either_contains(import->worktree->base, theirs, ours, tip, fault);
	return r
		       ?: transfer_set_aside(&exchange->base,
					     exchange_published_name(exchange, branch, published), tip,
					     import->warnings, fault);
}

int import_refs(const struct import *import, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	AUTO(json_decref) json_t *present = json_object();
	char prefix[PUBLISHED_NAME_SIZE];

	lockfiles_recover(import->worktree);
	if (exchange_open(import->worktree, &exchange, fault) < 0 ||
	    refs_list(&exchange->base.refs, exchange_published_name(exchange, "refs/", prefix), present,
		      fault) < 0 ||
	    keep_all(import, exchange, present, import->worktree->context->id, fault) < 0 ||
	    keep_all(import, exchange, import->refs, import->old_id, fault) < 0 ||
	    keep_branch(import, exchange, fault) < 0)
		return fault->code;
	return 0;
}
