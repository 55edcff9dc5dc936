/* history.diff: what steps of a context's history changed. */
#include "base/jsonx.h"
#include "fs/history/compare.h"
#include "worktree/diff/diff.h"

static bool is_denied(void *rules, const char *path)
{
	return rules_denied(rules, path) & DENY_READ;
}

static int side_read(struct diff *diff, const struct version *version, char **ret, size_t *ret_size,
		     struct fault *fault)
{
	int r = history_read(diff->owner, version->source, ret, fault);

	if (r >= 0)
		*ret_size = version->size;
	return r;
}

static int side_add(struct diff *diff, const struct history_side *side, bool is_new, struct version **ret,
		    struct fault *fault)
{
	struct version version = { .path = side->path,
				   .is_new = is_new,
				   .mode = side->mode,
				   .size = side->size,
				   .omission = side->is_denied ? OMIT_WITHHELD : OMIT_NONE,
				   .source = side };

	return side->path ? diff_add(diff, &version, ret, fault) : 0;
}

static int change_add(struct diff *diff, const struct history_change *change, struct fault *fault)
{
	struct version *old = NULL, *new = NULL;

	if (side_add(diff, &change->old, false, &old, fault) < 0 ||
	    side_add(diff, &change->new, true, &new, fault) < 0)
		return fault->code;
	if (old && new) {
		old->partner = new;
		new->partner = old;
		old->equals_partner = new->equals_partner = change->has_same_content;
	}
	return 0;
}

int history_diff(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(history_comparison_free) struct history_comparison *comparison = NULL;
	AUTO(diff_clear) struct diff diff = { .context = call->context, .read = side_read };
	AUTO(json_decref) json_t *result = NULL;
	struct history_question question = {
		.step = json_string_value(json_object_get(call->request, "step")),
		.since = json_is_true(json_object_get(call->request, "since")),
	};

	if (diff_begin(&diff, call->request, fault) < 0)
		return fault->code;
	question.is_denied = diff.rules ? is_denied : NULL;
	question.data = diff.rules;
	if (history_compare(call->context, &question, &comparison, fault) < 0)
		return fault->code;
	diff.owner = comparison;
	for (size_t i = 0; i < comparison->count; i++)
		if (change_add(&diff, &comparison->changes[i], fault) < 0)
			return fault->code;
	result = json_pack("{s:s, s:O}", "context_id", call->context_id, "steps", comparison->steps);
	if (diff_report(&diff, result, fault) < 0)
		return fault->code;
	*ret = TAKE(result);
	return 0;
}
