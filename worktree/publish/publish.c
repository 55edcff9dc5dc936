#include "worktree/publish/publish.h"

#include "worktree/publish/needs.h"
#include "worktree/publish/review.h"
#include "worktree/publish/trusted.h"

#define SWAP_ATTEMPTS 10
#define SKIPPED_MAX 1000 /* that the report names */
#define PIN_BYTES 48     /* what a moved ref adds to the pins */

struct run {
	struct exchange *exchange;
	struct needs needs;
	struct charges charges;
	bool is_reviewed;
	bool is_over_limit;           /* a ref was refused for its size, and will be again */
	char head[GIT_OID_HEXSZ + 1]; /* the job's commit, which the exchange forgets if it is refused */
	json_t *moved;                /* a ref map of what the base has yet to get */
	json_t *dropped;              /* and of what was sent, but is now gone or as it was given */
	json_t *refs, *skipped;       /* for the report */
	bool stranded;                /* a skipped ref may be all that leads to a commit */
	bool diverged;
	bool is_behind; /* the needs of what was published earlier are not met */
};

static void auto_run_clear(struct run *run)
{
	auto_exchange_close(&run->exchange);
	auto_needs_clear(&run->needs);
	auto_charges_clear(&run->charges);
	json_decref(run->moved);
	json_decref(run->dropped);
	json_decref(run->refs);
	json_decref(run->skipped);
}

/* Leaves a ref out for the reason in fault, as unpublished work. */
static int strand(struct run *run, const char *name, struct fault *fault)
{
	const struct exchange *exchange = run->exchange;

	run->stranded = true;
	run->is_over_limit |= fault->code == -EDQUOT || fault->code == -E2BIG || fault->code == -EFBIG;
	if (json_object_size(run->skipped) >= SKIPPED_MAX && !text_equal(name, exchange->job.branch) &&
	    !text_equal(name, exchange->worktree->branch))
		return 0;
	return report_set(run->skipped, name, FAULT_MESSAGE(fault), fault);
}

static int compare_refs(struct run *run, struct fault *fault)
{
	const struct exchange *exchange = run->exchange;
	const char *name;
	json_t *entry;

	json_object_foreach (exchange->job.refs, name, entry) {
		const char *value = json_string_value(entry);

		if (text_equal(value, exchange_get(exchange, TABLE_GIVEN, name)) ||
		    text_equal(value, exchange_get(exchange, TABLE_SENT, name)))
			continue;
		const char *cause = text_after(value, "ref: ") ? SKIPPED_SYMBOLIC : "it is not a valid ref";

		run->stranded |= text_equal(value, REF_BROKEN);
		if ((ref_is_direct(value) ? ref_map_set(run->moved, name, value, fault)
					  : report_set(run->skipped, name, cause, fault)) < 0)
			return fault->code;
	}
	json_object_foreach (exchange->record.tables[TABLE_SENT], name, entry) {
		const char *value = ref_map_get(exchange->job.refs, name);

		if ((!*value || text_equal(value, exchange_get(exchange, TABLE_GIVEN, name))) &&
		    ref_map_set(run->dropped, name, json_string_value(entry), fault) < 0)
			return fault->code;
	}
	return 0;
}

static int run_open(struct run *run, struct worktree *worktree, struct fault *fault)
{
	*run = (struct run){ .needs = NEEDS_OF(worktree),
			     .moved = json_object(),
			     .dropped = json_object(),
			     .refs = json_object(),
			     .skipped = json_object() };
	int result = exchange_open(worktree, &run->exchange, fault);

	if (result >= 0)
		result = private_read(worktree, &run->exchange->job, fault);
	return result < 0 ? result : compare_refs(run, fault);
}

static bool head_has_moved(const struct exchange *exchange)
{
	return *exchange->job.commit &&
	       !text_equal(exchange->job.commit, exchange_get(exchange, TABLE_TRUSTED, "commit"));
}

static int walk_ref(struct walk *walk, const char *name, const char *value, struct fault *fault)
{
	git_oid id = ref_oid(value);

	return walk_from(walk, &id, text_after(name, "refs/tags/") ? GIT_OBJECT_ANY : GIT_OBJECT_COMMIT,
			 fault);
}

/* One that fails leaves the charges as they were, which is no reason to keep work from the base. */
static void review(struct run *run)
{
	struct fault ignored;

	run->is_reviewed = true;
	run->charges.refusals = 0;
	review_run(&run->charges, &ignored);
}

/*
 * Refs may take half of the free room, so that a job has the rest to delete them. The context's own branch
 * needs none, so that a context which is over its quota can still be reset.
 */
static int check_ref_fits(struct run *run, const char *name, struct fault *fault)
{
	struct amount need = { PIN_BYTES * (1 + (int64_t)json_object_size(run->exchange->pins)), 0 };
	int64_t count = run->charges.ref_count + 1;

	if (!ref_is_branch_or_tag(name) || text_equal(name, run->exchange->worktree->branch))
		return 0;
	if (!*exchange_get(run->exchange, TABLE_SENT, name))
		need = amount_add(need, (struct amount){ count * CHARGE_REF_BYTES, count });
	if (!amount_fits(need, charges_room(&run->charges)))
		return charges_refuse(&run->charges, "another ref", fault);
	return 0;
}

static int try_admit(struct run *run, const char *name, const char *value, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	int result = check_ref_fits(run, name, fault) ?: walk_ref(exchange->walk, name, value, fault);

	if (result == -EBADMSG)
		fault_remedy(fault,
			     "to set the damage aside and keep all that is sound: workfs worktree sync %s %s",
			     exchange->worktree->context->id, exchange->worktree->name);
	if (result < 0)
		return walk_refused_tip(result) || result == -EDQUOT
			       ? 0
			       : fault_wrap(fault, "verify \"%s\"", name);
	if (needs_publish(&run->needs, walk_needs(exchange->walk), fault) < 0) {
		walk_undo(exchange->walk);
		return 0;
	}
	return exchange_want(exchange, value, fault) < 0 ? fault->code : 1;
}

/* Returns 1 if the base can have all that value leads to, or 0 with the reason in fault. */
static int admit(struct run *run, const char *name, const char *value, struct fault *fault)
{
	int result = try_admit(run, name, value, fault);

	if (result != 0 || fault->code != -EDQUOT || run->is_reviewed)
		return result;
	quota_store_recount(run->exchange->worktree->context, fault);
	run->charges.knows_usage = false;
	review(run);
	return try_admit(run, name, value, fault);
}

/* What someone else has put in the context's namespace gives way to the job's, but is not lost. */
static int want_displaced(struct exchange *exchange, const char *name, struct fault *fault)
{
	char published[PUBLISHED_NAME_SIZE], value[REF_VALUE_SIZE];

	if (refs_get(&exchange->base.refs, exchange_published_name(exchange, name, published), value, fault) <
	    0)
		return fault->code;
	return text_equal(value, exchange_get(exchange, TABLE_SENT, name))
		       ? 0
		       : exchange_want(exchange, value, fault);
}

static int catch_up(struct run *run, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	const char *commit = exchange_get(exchange, TABLE_TRUSTED, "commit"),
		   *branch = exchange->worktree->branch;

	/* There is no commit yet after an import, which gives the base objects without a publish. */
	if (*commit && text_equal(commit, exchange_get(exchange, TABLE_TRUSTED, NEEDS_MET_KEY)))
		return 0;
	AUTO(json_decref) json_t *tips = json_copy(exchange->record.tables[TABLE_SENT]);

	if (json_object_update_missing(tips, run->moved) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	if (ref_map_set(tips, "HEAD", commit, fault) < 0 ||
	    (!json_object_get(tips, branch) &&
	     ref_map_set(tips, branch, exchange_get(exchange, TABLE_GIVEN, branch), fault) < 0))
		return fault->code;
	run->is_behind = needs_catch_up(&run->needs, tips, fault) < 0;
	return run->is_behind ? strand(run, "LFS or submodule content", fault) : 0;
}

static int import_ref(struct run *run, const char *name, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	json_t *const *intended = exchange->intended.tables;
	const char *value = ref_map_get(run->moved, name);
	int result = admit(run, name, value, fault);

	if (result < 0)
		return result;
	if (result == 0) {
		result = strand(run, name, fault);
		json_object_del(run->moved, name);
		return result;
	}
	run->charges.ref_count += !*exchange_get(exchange, TABLE_SENT, name);
	if (want_displaced(exchange, name, fault) < 0 ||
	    ref_map_set(intended[TABLE_SENT], name, value, fault) < 0)
		return fault->code;
	return text_equal(name, exchange->worktree->branch)
		       ? ref_map_set(intended[TABLE_GIVEN], name, value, fault)
		       : 0;
}

/* If its commit can't be published, the trusted HEAD stays where it is, as it does on an unborn branch. */
static int import_head(struct run *run, struct fault *fault)
{
	struct private_state *job = &run->exchange->job;

	memcpy(run->head, job->commit, sizeof(run->head));
	if (!head_has_moved(run->exchange))
		return 0;
	int result = json_object_get(run->skipped, job->branch) ? 0 : admit(run, "HEAD", job->commit, fault);

	if (result != 0)
		return result;
	*job->commit = 0;
	return json_object_get(run->skipped, job->branch) ? 0 : strand(run, "HEAD", fault);
}

/* The context's own branch goes first, so that no other ref uses up the limits before it. */
static int import_objects(struct run *run, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	const char *branch = exchange->worktree->branch, *name;
	json_t *entry;
	void *next;

	walk_compare_with(exchange->walk, exchange_get(exchange, TABLE_TRUSTED, "commit"));
	if (json_object_get(run->moved, branch) && import_ref(run, branch, fault) < 0)
		return fault->code;
	json_object_foreach_safe (run->moved, next, name, entry)
		if (!text_equal(name, branch) && import_ref(run, name, fault) < 0)
			return fault->code;
	if (import_head(run, fault) < 0 || trusted_prepare(exchange, fault) < 0)
		return fault->code;
	run->charges.is_pinning = true;
	return exchange_pin(exchange, fault);
}

/* Sets the ref in the context's namespace. "" deletes it, unless someone else has moved it. */
static int send(struct run *run, const char *name, const char *value, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	const char *sent = exchange_get(exchange, TABLE_SENT, name);
	char published[PUBLISHED_NAME_SIZE], old[REF_VALUE_SIZE];

	if (text_equal(sent, value))
		return 0;
	if (refs_get(&exchange->base.refs, exchange_published_name(exchange, name, published), old, fault) <
	    0)
		return fault->code;
	if (*value || text_equal(old, sent)) {
		int result = text_equal(old, sent) ? 0
						   : exchange_keep(exchange, old, value,
								   "has a commit that someone else had put "
								   "on one of the context's refs",
								   fault);

		if (result >= 0)
			result = ref_store_swap(&exchange->base, published, old, value, fault);
		if (ref_store_refused_name(result) || result == -EBUSY || result == -EAGAIN)
			return strand(run, name, fault);
		if (result < 0 || report_set(run->refs, published, value, fault) < 0)
			return fault->code;
	}
	return exchange_set(exchange, TABLE_SENT, name, value, fault);
}

/* Returns 1 if moving the base's branch from theirs to ours would undo nothing that someone else did. */
static int may_follow(const struct base *base, const char *given, const char *theirs, const char *ours,
		      struct fault *fault)
{
	if (!*theirs || text_equal(theirs, given) || text_equal(theirs, ours))
		return 1;
	int result = commit_reaches(base, ours, theirs, fault);

	if (result <= 0)
		return result;
	/* They may have taken commits off the branch, which ours would put back. */
	result = commit_reaches(base, given, theirs, fault);
	if (result > 0)
		result = commit_reaches(base, ours, given, fault);
	return result < 0 ? result : !result;
}

/* Before the base's branch moves from theirs to ours: a job may drop its own commits, but not other people's.
 */
static int keep_taken(struct exchange *exchange, const char *theirs, const char *ours, struct fault *fault)
{
	const char *taken = exchange_get(exchange, TABLE_TRUSTED, TAKEN_KEY);
	int result = *taken ? commit_reaches(exchange->worktree->base, ours, taken, fault) : 1;

	if (result < 0)
		return result;
	if (result == 0 &&
	    (exchange_keep(exchange, taken, "",
			   "has someone else's commit, which the job took off its branch", fault) < 0 ||
	     exchange_set(exchange, TABLE_TRUSTED, TAKEN_KEY, "", fault) < 0))
		return fault->code;
	if (!*theirs || text_equal(theirs, exchange_get(exchange, TABLE_GIVEN, exchange->worktree->branch)))
		return 0;
	return exchange_set(exchange, TABLE_TRUSTED, TAKEN_KEY, theirs, fault);
}

static int move_branch(struct run *run, const char *ours, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	const struct worktree *worktree = exchange->worktree;
	const char *branch = worktree->branch;
	char theirs[REF_VALUE_SIZE];

	if (refs_get(&exchange->base.refs, branch, theirs, fault) < 0)
		return fault->code;
	int result =
		may_follow(worktree->base, exchange_get(exchange, TABLE_GIVEN, branch), theirs, ours, fault);

	if (result > 0) {
		if (keep_taken(exchange, theirs, ours, fault) < 0 ||
		    ref_store_swap(&exchange->base, branch, theirs, ours, fault) < 0 ||
		    report_set(run->refs, branch, ours, fault) < 0)
			return fault->code;
	} else if (result == 0) {
		result = commit_reaches(worktree->base, theirs, ours, fault);
	}
	if (result < 0)
		return result;
	run->diverged = result == 0;
	if (!run->diverged && exchange_set(exchange, TABLE_GIVEN, branch, ours, fault) < 0)
		return fault->code;
	return send(run, branch, run->diverged ? ours : "", fault);
}

/* Each deletion needs the lock on packed-refs, so after one has failed the others wait for the next run. */
static int drop_refs(struct run *run, struct fault *fault)
{
	size_t skipped_before = json_object_size(run->skipped);
	const char *name;
	json_t *entry;

	json_object_foreach (run->dropped, name, entry) {
		if ((run->exchange->job.is_whole
			     ? send(run, name, "", fault)
			     : exchange_set(run->exchange, TABLE_SENT, name, "", fault)) < 0)
			return fault->code;
		if (json_object_size(run->skipped) > skipped_before)
			break;
	}
	return 0;
}

static int move_refs(struct run *run, struct fault *fault)
{
	struct exchange *exchange = run->exchange;
	const char *branch = exchange->worktree->branch, *ours = ref_map_get(exchange->job.refs, branch),
		   *name;
	json_t *entry;

	/* Deletions come first, since they may free a name. */
	if (drop_refs(run, fault) < 0)
		return fault->code;
	json_object_foreach (run->moved, name, entry)
		if (!text_equal(name, branch) && send(run, name, json_string_value(entry), fault) < 0)
			return fault->code;
	if (!ref_is_direct(ours) || text_equal(ours, exchange_get(exchange, TABLE_GIVEN, branch)) ||
	    json_object_get(run->skipped, branch))
		return 0;
	int result = -EAGAIN;

	for (int attempt = 0; result == -EAGAIN && attempt < SWAP_ATTEMPTS; attempt++)
		result = move_branch(run, ours, fault);
	return result;
}

/* Whether the job's ref was published, but someone else has since left the base no ref that leads to it. */
static bool is_dislodged(struct exchange *exchange, const char *name)
{
	const char *value = ref_map_get(exchange->job.refs, name);
	bool is_sent = text_equal(value, exchange_get(exchange, TABLE_SENT, name));
	char published[PUBLISHED_NAME_SIZE], theirs[REF_VALUE_SIZE];
	git_oid id = ref_oid(value);
	struct fault ignored;

	if (!ref_is_direct(value) ||
	    (!is_sent && (!text_equal(name, exchange->worktree->branch) ||
			  !text_equal(value, exchange_get(exchange, TABLE_GIVEN, name)))))
		return false;
	if (refs_get(&exchange->base.refs,
		     is_sent ? exchange_published_name(exchange, name, published) : name, theirs,
		     &ignored) >= 0 &&
	    text_equal(theirs, value))
		return false;
	return !commit_is_kept(exchange->worktree->base, exchange->worktree->context->id, &id);
}

static int keep_dislodged(struct exchange *exchange, const char *name, struct fault *fault)
{
	if (!is_dislodged(exchange, name))
		return 0;
	return exchange_keep(exchange, ref_map_get(exchange->job.refs, name), "",
			     "has a published commit that someone else took off its branch", fault);
}

int publish_keep(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	AUTO(run_clear) struct run run = { 0 };
	const char *name;
	json_t *entry;
	int result = run_open(&run, worktree, fault);

	if (result < 0)
		return result;
	json_object_foreach (run.exchange->job.refs, name, entry)
		if (keep_dislodged(run.exchange, name, fault) < 0)
			return fault->code;
	if (trusted_keep(run.exchange, fault) < 0 || needs_restore_lfs(worktree, fault) < 0)
		return fault->code;
	*ret = json_incref(run.exchange->displaced);
	return 0;
}

static int exchange_refs(struct run *run, struct fault *fault)
{
	struct fault of_head;

	if (catch_up(run, fault) < 0 || import_objects(run, fault) < 0)
		return fault->code;
	int result = trusted_begin(run->exchange, &of_head);

	if (move_refs(run, fault) < 0)
		return fault->code;
	/* The commits are published by now. The next run tries this again. */
	if ((result < 0 || trusted_follow(run->exchange, &of_head) < 0) &&
	    report_set(run->skipped, "HEAD", FAULT_MESSAGE(&of_head), fault) < 0)
		return fault->code;
	if (keep_dislodged(run->exchange, run->exchange->worktree->branch, fault) < 0)
		return fault->code;
	if ((!run->is_behind &&
	     exchange_set(run->exchange, TABLE_TRUSTED, NEEDS_MET_KEY,
			  exchange_get(run->exchange, TABLE_TRUSTED, "commit"), fault) < 0) ||
	    exchange_save(run->exchange, fault) < 0)
		return fault->code;
	return 0;
}

static int charges_begin(struct run *run, struct fault *fault)
{
	const struct exchange *exchange = run->exchange;
	bool has_news = json_object_size(run->moved) > 0 || head_has_moved(exchange);

	if (charges_open(&run->charges, exchange->worktree, fault) < 0)
		return fault->code;
	if (review_is_due(&run->charges, has_news))
		review(run);
	else if (run->charges.count == 0 && has_news)
		review_stamp(&run->charges);
	return 0;
}

/* If the sums can't be written, as on a full volume, the next publish finds that from the list. */
static void charges_end(struct run *run)
{
	const struct exchange *exchange = run->exchange;
	struct fault ignored;

	run->charges.ref_count = (int64_t)json_object_size(exchange->record.tables[TABLE_SENT]);
	charges_save(&run->charges, &ignored);
}

static json_t *object_or_null(json_t *object)
{
	return json_object_size(object) > 0 ? object : NULL;
}

int publish_run(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	AUTO(run_clear) struct run run = { 0 };

	unlinkat(worktree->records_fd, REFUSAL_FILE, 0);
	if (run_open(&run, worktree, fault) < 0 || charges_begin(&run, fault) < 0)
		return fault->code;
	lockfiles_recover(worktree);
	worktree->charges = &run.charges;
	int result = exchange_refs(&run, fault);

	worktree->charges = NULL;
	charges_end(&run);
	if (result < 0)
		return result;
	json_t *report = json_pack("{s:s, s:s?, s:O, s:b, s:b, s:O*, s:o*, s:o*, s:O*}", "worktree",
				   worktree->name, "head", *run.head ? run.head : NULL, "refs", run.refs,
				   "diverged", run.diverged, "repaired", false, "skipped",
				   object_or_null(run.skipped), "stranded", run.stranded ? json_true() : NULL,
				   "over_limit", run.is_over_limit ? json_true() : NULL, "displaced",
				   object_or_null(run.exchange->displaced));

	if (!report)
		return fault_set(fault, -ENOMEM, "list refs");
	*ret = report;
	return 0;
}

/* A ref whose objects are damaged is unpublished all the same, and counts as far as it can be read. */
static int describe_ref(struct walk *walk, json_t *names, const char *name, const char *value,
			struct fault *fault)
{
	if (*value && walk_ref(walk, name, value, fault) < 0 && !walk_refused_tip(fault->code))
		return fault->code;
	return json_array_append_new(names, jsonx_string(name)) < 0 ? fault_set(fault, -ENOMEM, "list refs")
								    : 0;
}

int publish_describe(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	AUTO(run_clear) struct run run = { 0 };
	AUTO(walk_free) struct walk *walk = NULL;
	AUTO(json_decref) json_t *names = json_array();
	const char *name;
	json_t *entry;
	int result = run_open(&run, worktree, fault);

	if (result < 0 || (result = walk_new(worktree, NULL, &walk, fault)) < 0)
		return result;
	const struct private_state *job = &run.exchange->job;

	json_object_foreach (job->refs, name, entry)
		if ((json_object_get(run.moved, name) || is_dislodged(run.exchange, name)) &&
		    describe_ref(walk, names, name, json_string_value(entry), fault) < 0)
			return fault->code;
	if (!*job->branch && head_has_moved(run.exchange) &&
	    describe_ref(walk, names, "HEAD", job->commit, fault) < 0)
		return fault->code;
	name = text_after(job->branch, "refs/heads/");
	json_t *report = json_pack("{s:o, s:s?, s:{s:O, s:I}}", "head", jsonx_string(name), "commit",
				   *job->commit ? job->commit : NULL, "unpublished", "refs", names, "commits",
				   (json_int_t)walk_commit_count(walk));

	if (!report)
		return fault_set(fault, -ENOMEM, "list refs");
	*ret = report;
	return 0;
}
