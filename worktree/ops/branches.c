#include "worktree/ops/branches.h"

#include "base/jsonx.h"
#include "worktree/publish/exchange.h"

#define BRANCHES_MAX 1000

/* The namespace has a branch only while the base's own of that name can't stand for it. */
static int branch_add(struct exchange *exchange, const char *name, const char *commit, json_t *list,
		      struct fault *fault)
{
	char published[PUBLISHED_NAME_SIZE], value[REF_VALUE_SIZE];
	const char *ref = exchange_published_name(exchange, name, published);
	bool is_known;

	if (refs_get(&exchange->base.refs, ref, value, fault) < 0)
		return fault->code;
	if (!ref_is_direct(value) && (text_equal(name, exchange->worktree->branch) ||
				      text_equal(commit, exchange_get(exchange, TABLE_GIVEN, name)))) {
		ref = name;
		if (refs_get(&exchange->base.refs, ref, value, fault) < 0)
			return fault->code;
	}
	is_known = ref_is_direct(value);
	if (json_array_append_new(list, json_pack("{s:o, s:s, s:o, s:s?}", "name",
						  jsonx_string(text_after(name, "refs/heads/")), "commit",
						  commit, "ref", jsonx_string(is_known ? ref : NULL),
						  "ref_commit", is_known ? value : NULL)) < 0)
		return fault_set(fault, -ENOMEM, "list the branches");
	return 0;
}

int branches_describe(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	AUTO(json_decref) json_t *list = json_array();
	const char *name;
	json_t *entry;

	if (exchange_open(worktree, &exchange, fault) < 0 ||
	    private_read(worktree, &exchange->job, fault) < 0)
		return fault->code;
	json_object_foreach (exchange->job.refs, name, entry) {
		const char *commit = json_string_value(entry);
		bool is_main = text_equal(name, worktree->branch) || text_equal(name, exchange->job.branch);

		if (!text_after(name, "refs/heads/") || !ref_is_direct(commit) ||
		    (!is_main && (json_array_size(list) >= BRANCHES_MAX ||
				  text_equal(commit, exchange_get(exchange, TABLE_GIVEN, name)))))
			continue;
		if (branch_add(exchange, name, commit, list, fault) < 0)
			return fault->code;
	}
	*ret = TAKE(list);
	return 0;
}
