#include "worktree/publish/reclaim.h"

#include "fs/history/store.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/index-file.h"
#include "worktree/common/start.h"
#include "worktree/publish/borrowed.h"
#include "worktree/publish/exchange.h"
#include "worktree/publish/review.h"

/* An undo may bring back any ref or reflog that the context has had since its oldest step. */
static bool can_undo(const struct context *context)
{
	storage_refresh_path(context->state_fd, HISTORY_STEPS "/");
	return safe_has_entries(context->state_fd, HISTORY_STEPS, NULL);
}

/* It is not known what an index that can't be read has staged. */
static bool index_is_known(const struct worktree *worktree)
{
	AUTO(git_index_free) git_index *index = NULL;
	struct fault ignored;

	return index_read(worktree, SIDE_PRIVATE, &index, &ignored) >= 0;
}

static int pin_afresh(struct worktree *worktree, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	AUTO(json_decref) json_t *borrowed = NULL;
	struct fault ignored;
	const char *hex;
	json_t *unused;
	git_oid start;

	if (exchange_open(worktree, &exchange, fault) < 0 || exchange_want_record(exchange, fault) < 0 ||
	    borrowed_list_lasting(worktree, &borrowed, fault) < 0 ||
	    (start_find(worktree, &start, &ignored) >= 0 &&
	     exchange_want(exchange, OID_TEXT(&start), fault) < 0))
		return fault->code;
	json_object_foreach (borrowed, hex, unused)
		if (exchange_want(exchange, hex, fault) < 0)
			return fault->code;
	/* A job may have begun meanwhile. */
	if (can_undo(worktree->context))
		return 0;
	return pins_replace(&exchange->base, exchange->walk, exchange->intake, exchange->pins, fault);
}

int reclaim_run(struct worktree *worktree, struct fault *fault)
{
	AUTO(charges_clear) struct charges charges = { 0 };

	if (charges_open(&charges, worktree, fault) < 0)
		return fault->code;
	if (charges.count > 0 && !can_undo(worktree->context) && index_is_known(worktree) &&
	    pin_afresh(worktree, fault) < 0)
		return fault_wrap(fault, "unpin the commits that it has dropped");
	return review_run(&charges, fault);
}
