#include "sched/context/context-state.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/tree.h"
#include "fs/volume/reserve.h"
#include "sched/audit/audit.h"
#include "sched/cluster/cluster.h"
#include "sched/context/publishing.h"
#include "sched/context/unfinished-index.h"
#include "sched/context/worktree-transfer.h"
#include "sched/core/counters.h"
#include "sched/store/process-identity.h"
#include "worktree/manifest.h"

#define YIELD_US 3000000 /* for the node that asked, which may have died since */
#define VOUCHED_FOR_US 5000000
/* The jobs of a daemon that was just killed need a moment to die. */
#define DYING_WAIT_MS 3000
#define CREATE_TRIES 3

static struct volume *context_state_volume(const struct context_state *state)
{
	return state->own_volume ? state->own_volume : state->node->volume;
}

static int receipt_release_context(struct receipt *receipt, const char *by, const char *known)
{
	char now[CLOCK_TEXT_SIZE];

	json_decref(TAKE(receipt->identity));
	json_decref(receipt->recovery);
	receipt->recovery = json_pack("{s:o, s:s, s:o}", "by", jsonx_string(by), "at",
				      clock_format(clock_wall_us(), now), "known", jsonx_string(known));
	return receipt->recovery ? 0 : -ENOMEM;
}

/* An error means that those writes were refused, so they won't come later either. */
static void volume_flush_leftovers(const struct volume *volume)
{
	if (!volume->is_local)
		syncfs(volume->fd);
}

int context_state_prove(const struct context_state *state, const json_t *identity, int wait_ms,
			struct fault *doubt)
{
	const struct volume *volume = context_state_volume(state);

	if (process_identity_check(identity, volume->is_local, wait_ms, doubt) < 0)
		return doubt->code;
	volume_flush_leftovers(volume);
	return 0;
}

struct settling {
	bool found_orphan;
	bool orphans;           /* no job is live here, so an unfinished one is an earlier holder's */
	int wait_ms;            /* for processes that are dying */
	bool asks_cluster;      /* which may take seconds, so only for a caller that would be refused */
	const char *decided_by; /* frees the context without proof */
	json_t *freed;          /* collects receipts */
	struct fault hindrance; /* why the context stays reserved */
};

static int context_state_settle_one(struct context_state *state, struct receipt *receipt,
				    struct settling *settling, struct fault *fault)
{
	bool orphan = !job_state_is_final(receipt->state);
	struct fault doubt;
	int r = 0;

	if (receipt->state == JOB_INPUT_REQUIRED || (orphan && !settling->orphans))
		return 0;
	if (orphan) {
		if (receipt->is_background)
			store_gather_pieces(state->store, receipt);
		receipt_orphan(receipt);
		settling->found_orphan = true;
		publishing_abandon(state->context);
	}
	if (!receipt->identity)
		return store_update(state->store, receipt, fault);
	if (context_state_prove(state, receipt->identity, settling->wait_ms, &doubt) >= 0) {
		r = receipt_release_context(receipt, state->node->name, "its processes are gone");
	} else if (cluster_prove(state->node->cluster, receipt->identity, settling->asks_cluster, &doubt) >=
		   0) {
		volume_flush_leftovers(context_state_volume(state));
		r = receipt_release_context(receipt, state->node->name, doubt.text);
	} else if (settling->decided_by) {
		r = receipt_release_context(receipt, settling->decided_by, doubt.text);
	} else {
		fault_say(&settling->hindrance, -EBUSY, "context \"%s\" is reserved by uncertain job %s: %s",
			  state->id, receipt->id, doubt.text);
		settling->wait_ms = 0;
		return orphan ? store_update(state->store, receipt, fault) : 0;
	}
	if (!orphan)
		publishing_abandon(state->context);
	if (r < 0 ||
	    (settling->freed && json_array_append_new(settling->freed, receipt_to_json(receipt, false)) < 0))
		return fault_set(fault, -ENOMEM, "record the recovery");
	if (store_update(state->store, receipt, fault) < 0)
		return fault->code;
	audit_recovery(receipt);
	return 0;
}

static int context_state_settle(struct context_state *state, struct settling *settling, struct fault *fault)
{
	int64_t cursor = 0;

	for (;;) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(state->store, STORE_UNSETTLED, &cursor, &receipt, fault);

		if (r == 0)
			break;
		if (r < 0 || context_state_settle_one(state, receipt, settling, fault) < 0)
			return fault_wrap(fault, "settle unfinished jobs");
	}
	state->is_reserved = settling->hindrance.code < 0;
	return 0;
}

static int context_state_confirm(struct context_state *state, bool asks_storage, struct fault *fault)
{
	int64_t now_us = clock_steady_us();
	int r;

	if (!state->lease)
		return 0;
	if (state->is_lost)
		return fault_say(fault, -ENOLINK, "this node has lost the lease of context \"%s\"",
				 state->id);
	asks_storage |= now_us - state->confirmed_us > VOUCHED_FOR_US;
	r = lease_confirm(state->context, state->lease, asks_storage, fault);
	if (r == -ENOLINK)
		counters.leases_lost += !atomic_exchange(&state->is_lost, true);
	else if (r >= 0 && asks_storage)
		state->confirmed_us = now_us;
	return r;
}

int context_state_confirm_aside(struct context_state *state, struct fault *fault)
{
	int r;

	pthread_mutex_lock(&state->lease_lock);
	r = context_state_confirm(state, true, fault);
	pthread_mutex_unlock(&state->lease_lock);
	return r == -ENOLINK ? r : 0;
}

/* If the lease goes between the check and the commit, the storage refuses the commit: SQLite's lock went too.
 */
int context_state_save_pieces(struct context_state *state, const char *job_id,
			      const struct output_news news[STREAM_COUNT], struct fault *fault)
{
	if (!state->store || state->is_frozen)
		return fault_say(fault, -EBUSY, "the receipts of context \"%s\" are closed", state->id);
	if (context_state_confirm(state, false, fault) < 0)
		return fault->code;
	return store_save_pieces(state->store, job_id, news, fault);
}

int context_state_update(struct context_state *state, const struct receipt *receipt, struct fault *fault)
{
	struct fault loss;

	if (state->is_frozen) {
		fault_say(fault, -EBUSY, "context \"%s\" is being written to an archive", state->id);
		return fault_remedy(fault, "try again when that has ended");
	}
	if (context_state_confirm(state, false, fault) < 0)
		return fault->code;
	if (store_update(state->store, receipt, fault) >= 0)
		return 0;
	if (context_state_confirm(state, true, &loss) == -ENOLINK)
		*fault = loss;
	return fault->code;
}

/* The outcome matters more than the output, which may be what doesn't fit. */
static int context_state_store_final(struct context_state *state, const struct receipt *receipt,
				     struct fault *fault)
{
	struct receipt bare = *receipt;

	if (receipt->identity)
		state->is_reserved = true;
	if (context_state_update(state, receipt, fault) >= 0)
		return 0;
	if (fault->code != -ENOSPC && fault->code != -EDQUOT)
		return fault->code;
	for (int i = 0; i < STREAM_COUNT; i++)
		bare.output[i] = (struct output){ .total = receipt->output[i].total };
	return context_state_update(state, &bare, fault);
}

int context_state_flush(struct context_state *state, struct fault *fault)
{
	for (; state->unsaved_count > 0; state->unsaved_count--) {
		struct receipt *receipt = state->unsaved[state->unsaved_count - 1];

		if (context_state_store_final(state, receipt, fault) < 0)
			return fault_wrap(fault, "store the receipt of job %s", receipt->id);
		receipt_free(receipt);
	}
	return 0;
}

int context_state_save_final(struct context_state *state, struct receipt **receipt, struct fault *fault)
{
	struct receipt **unsaved;

	/* Of what the job has deleted, the reserve gets its share first. */
	reserve_top_up(state->node->volume);
	if (context_state_store_final(state, *receipt, fault) >= 0)
		return 0;
	if (fault->code == -ENOLINK) {
		fault_wrap(fault, "the outcome of job %s is uncertain", (*receipt)->id);
		return fault_remedy(fault, "see: workfs job show %s %s", state->id, (*receipt)->id);
	}
	fault_wrap(fault, "job %s has ended, but its receipt could not be stored", (*receipt)->id);
	unsaved = reallocarray(state->unsaved, state->unsaved_count + 1, sizeof(void *));
	if (unsaved) {
		state->unsaved = unsaved;
		unsaved[state->unsaved_count++] = TAKE(*receipt);
	}
	return fault_remedy(fault, "once the volume takes writes again, see: workfs job list %s", state->id);
}

int context_state_explain_unsaved(const char *job_id, struct fault *fault)
{
	fault_say(fault, -EIO, "job %s has ended, but its receipt could not be stored", job_id);
	return fault_remedy(fault, "check that the volume has room and takes writes");
}

bool context_state_has_yielded(const struct context_state *state)
{
	return state->yielded_us && clock_steady_us() - state->yielded_us < YIELD_US;
}

static int context_state_take_lease(struct context_state *state, unsigned flags, struct fault *fault)
{
	const struct node *node = state->node;
	struct holder *holder = &state->holder;
	struct lease *lease;
	int r;

	if (context_state_has_yielded(state)) {
		if (lease_read_holder(state->context, holder, fault) < 0)
			return fault->code;
		if (holder->generation == state->yielded_generation) {
			holder->is_leaving = true;
			return fault_say(fault, -EREMOTE, "context \"%s\" is passing to another node",
					 state->id);
		}
	}
	state->announced = node->address;
	r = lease_take(state->context, node->name, node->inbox, state->announced, &lease, fault);
	if (r == -EROFS && (flags & STATE_OPEN_READ))
		r = lease_share(state->context, &state->shared_lease, fault);
	if (r == -EBUSY && lease_read_holder(state->context, holder, fault) >= 0)
		fault->code = -EREMOTE;
	if (r < 0 || state->shared_lease)
		return r < 0 ? fault->code : 0;
	pthread_mutex_lock(&state->lease_lock);
	state->lease = lease;
	counters.leases_taken++;
	state->confirmed_us = clock_steady_us();
	pthread_mutex_unlock(&state->lease_lock);
	return 0;
}

static int context_state_read_manifest(struct context_state *state, struct fault *fault)
{
	json_t *manifest;

	if (manifest_read(state->context, &manifest, fault) < 0)
		return fault->code;
	if (state->lease && manifest_mend(state->context, manifest, fault) < 0)
		log_fault(fault);
	json_decref(state->manifest);
	state->manifest = manifest;
	return 0;
}

/* A worktree that can't be settled keeps its routes, so jobs are safe to run. */
int context_state_load_worktrees(struct context_state *state, bool settle, struct fault *fault)
{
	if (context_state_read_manifest(state, fault) < 0)
		return fault->code;
	if (!settle || !publishing_is_unsettled(state->manifest))
		return 0;
	if (publishing_call(state->node, "worktree.settle", state->id, fault) < 0)
		log_fault(fault);
	return context_state_read_manifest(state, fault);
}

json_t *context_state_publish(struct context_state *state, const struct publish_cause *cause)
{
	struct publish_cause whole = cause ? *cause : (struct publish_cause){ 0 };
	json_t *accounts;

	whole.is_owed = state->owes_publish;
	accounts = publishing_run_for(state->node, state->context, state->manifest, &whole);
	state->owes_publish = publishing_failure(accounts);
	return accounts;
}

/* The runtime folder is often small and in memory, and the daemon needs room there too. */
static struct context_defaults context_state_defaults(const struct context_state *state)
{
	struct context_defaults defaults = state->node->config->context_defaults;
	struct statvfs room;
	int64_t half;

	if (!state->own_volume || fstatvfs(state->own_volume->fd, &room) < 0 || room.f_blocks == 0)
		return defaults;
	half = (int64_t)(room.f_bavail * room.f_frsize / 2) + 1;
	if (defaults.quota_bytes == 0 || defaults.quota_bytes > half)
		defaults.quota_bytes = half;
	return defaults;
}

static int context_state_open_context(struct context_state *state, unsigned flags, struct fault *fault)
{
	struct context_defaults defaults;

	if (state->own_volume_path && volume_open(state->own_volume_path, &state->own_volume, fault) < 0)
		return fault->code;
	defaults = context_state_defaults(state);
	/* A context that is deleted or expires between the two steps is made afresh. */
	for (int tries = 1;; tries++) {
		int r = flags & STATE_OPEN_CREATE
				? context_create(context_state_volume(state), state->id, &defaults, fault)
				: 0;

		if (r >= 0)
			r = context_open(context_state_volume(state), state->id, &state->context, fault);
		if (r != -ENOENT || !(flags & STATE_OPEN_CREATE) || tries == CREATE_TRIES)
			return r;
	}
}

static int context_state_acquire(struct context_state *state, unsigned flags, struct fault *fault)
{
	struct settling settling = { .orphans = true, .wait_ms = DYING_WAIT_MS };
	bool stateless = state->own_volume_path;

	if (state->context && !context_is_current(state->context))
		context_close(TAKE(state->context));
	if (!state->context)
		context_state_open_context(state, flags, fault);
	if (!state->context || (!stateless && context_state_take_lease(state, flags, fault) < 0))
		return fault->code;
	if (!context_state_volume(state)->is_local)
		store_drop_cache(state->context->state_fd);
	if (state->shared_lease)
		return store_open_read_only(state->context->state_path, state->id, &state->store, fault)
			       ?: context_state_read_manifest(state, fault);
	if (store_open(stateless ? NULL : state->context->state_path, state->id, &state->store, fault) < 0)
		return fault->code;
	store_use_reserve(state->store, context_state_volume(state));
	state->openings++;
	if (context_state_settle(state, &settling, fault) < 0 ||
	    worktree_transfer_import(state, &state->imported, fault) < 0 ||
	    context_state_load_worktrees(state, true, fault) < 0)
		return fault->code;
	state->owes_publish = publishing_is_owed(state->context);
	if (settling.found_orphan || (state->owes_publish && publishing_is_abandoned(state->context)))
		json_decref(context_state_publish(state, NULL));
	return 0;
}

/* The reserve is for reaching what is there, not for making new contexts. */
static int context_state_acquire_anyhow(struct context_state *state, unsigned flags, struct fault *fault)
{
	AUTO(reserve_repay) struct reserve_loan loan = { 0 };
	struct volume *volume = state->node->volume;
	int r = context_state_acquire(state, flags, fault);

	while (reserve_is_shortage(r) && !state->own_volume_path && !context_is_missing(volume, state->id) &&
	       reserve_borrow(&loan, volume, RESERVE_TO_BEGIN, r)) {
		context_state_close(state);
		r = context_state_acquire(state, flags, fault);
	}
	return r < 0 ? volume_explain(fault) : 0;
}

/* Until they know a renewed certificate's key, other nodes must ask through the volume. */
static void context_state_announce(struct context_state *state)
{
	const struct node *node = state->node;
	struct fault fault;

	if (!state->lease || state->announced == node->address)
		return;
	state->announced = node->address;
	if (lease_announce(state->context, state->lease, node->name, node->inbox, state->announced, &fault) <
	    0)
		log_fault(&fault);
}

int context_state_open(struct context_state *state, unsigned flags, struct fault *fault)
{
	int r = state->store ? context_state_confirm(state, false, fault) : 0;
	struct fault ignored;

	if (state->store && (flags & STATE_OPEN_RENEW) &&
	    (r == -ENOLINK || !context_is_current(state->context)))
		context_state_close(state);
	else if (r < 0)
		return r;
	if (!state->store && context_state_acquire_anyhow(state, flags, fault) < 0) {
		if (fault->code != -EREMOTE || !(flags & STATE_OPEN_LINGER))
			context_state_close(state);
		return fault->code;
	}
	context_state_announce(state);
	/* Reading goes on while the volume is full. A new job finds out in context_state_check_free. */
	context_state_flush(state, &ignored);
	if ((flags & STATE_OPEN_MARK) && state->lease && !state->is_indexed) {
		unfinished_index_add(state->node, state->id);
		state->is_indexed = true;
	}
	return 0;
}

/* A receipt that is only in memory would be lost with the lease. The other node asks again. */
void context_state_yield(struct context_state *state)
{
	struct fault fault;

	if (!state->lease || (context_state_flush(state, &fault) < 0 && !state->is_lost))
		return;
	state->yielded_generation = state->lease->generation;
	state->yielded_us = state->is_lost ? 0 : clock_steady_us();
	context_state_close(state);
}

static int folder_remove(const char *path, struct fault *fault)
{
	const char *slash = strrchr(path, '/');
	AUTO(free) char *parent = strndup(path, slash - path);
	AUTO(close) int parent_fd = parent ? open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (parent_fd < 0)
		return fault_set(fault, -errno, "remove \"%s\"", path);
	return tree_remove(parent_fd, slash + 1, fault);
}

int context_state_close_store(struct context_state *state, struct fault *fault)
{
	if (context_state_confirm(state, true, fault) < 0 || context_state_flush(state, fault) < 0)
		return fault->code;
	store_close(TAKE(state->store));
	state->is_frozen = true;
	return store_open_read_only(state->context->state_path, state->id, &state->store, fault);
}

void context_state_close(struct context_state *state)
{
	struct fault fault;

	/* Closing writes to the database, and an idle node may have been cut off for any length of time. */
	if (state->store &&
	    (context_state_confirm(state, false, &fault) < 0 || context_state_flush(state, &fault) < 0))
		log_fault(&fault);
	if (state->is_indexed && !state->is_lost && !state->is_reserved && state->unsaved_count == 0)
		unfinished_index_remove(state->node, state->id);
	state->is_indexed = state->is_frozen = false;
	while (state->unsaved_count > 0)
		receipt_free(state->unsaved[--state->unsaved_count]);
	free(TAKE(state->unsaved));
	json_decref(TAKE(state->manifest));
	json_decref(TAKE(state->imported));
	json_decref(TAKE(state->base_tips));
	json_decref(TAKE(state->shielded_by));
	if (state->store)
		(state->is_lost ? store_abandon : store_close)(TAKE(state->store));
	pthread_mutex_lock(&state->lease_lock);
	counters.leases_released += state->lease != NULL;
	lease_release(TAKE(state->lease));
	lease_release(TAKE(state->shared_lease));
	state->is_lost = false;
	pthread_mutex_unlock(&state->lease_lock);
	context_close(TAKE(state->context));
	if (state->own_volume)
		volume_close(TAKE(state->own_volume));
	if (state->own_volume_path && folder_remove(state->own_volume_path, &fault) < 0)
		log_fault(&fault);
	reserve_top_up(state->node->volume);
}

void context_state_end_reading(struct context_state *state)
{
	if (state->shared_lease)
		context_state_close(state);
}

int context_state_check_current(const struct context_state *state, struct fault *fault)
{
	if (context_is_current(state->context))
		return 0;
	fault_say(fault, -ESTALE, "the folder of context \"%s\" was moved, removed or replaced while in use",
		  state->id);
	return fault_remedy(fault, "try again once its earlier jobs have ended");
}

int context_state_check_free(struct context_state *state, struct fault *fault)
{
	struct settling settling = { .asks_cluster = true };

	if (context_state_flush(state, fault) < 0 ||
	    (state->is_reserved && context_state_settle(state, &settling, fault) < 0))
		return fault->code;
	if (!state->is_reserved)
		return 0;
	*fault = settling.hindrance;
	return fault_remedy(fault, "when you are sure that they have ended: workfs context recover %s",
			    state->id);
}

int context_state_recover(struct context_state *state, const char *decided_by, json_t **ret,
			  struct fault *fault)
{
	AUTO(json_decref) json_t *freed = json_array();
	struct settling settling = { .asks_cluster = true, .decided_by = decided_by, .freed = freed };

	if (!freed)
		return fault_set(fault, -ENOMEM, "recover context \"%s\"", state->id);
	if (context_state_settle(state, &settling, fault) < 0)
		return fault->code;
	*ret = TAKE(freed);
	return 0;
}
