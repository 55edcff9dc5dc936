/*
 * Export and import. workfs-pack has one end of a socket, and the loop moves the archive between the other
 * end and the caller.
 */
#include <fcntl.h>
#include <sys/socket.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"
#include "fs/volume/state.h"
#include "sched/context/trusted-commits.h"
#include "sched/context/worktree-transfer.h"
#include "sched/files/files.h"
#include "sched/ops/context-delete.h"
#include "sched/ops/context-draft.h"
#include "sched/ops/pack-task.h"

#define CHUNK_BYTES (256 << 10)

/* What an import may hold for receipts, besides twice their output; and in small files of the state. */
#define RECEIPTS_BYTES ((int64_t)256 << 20)
#define STATE_INODES 10000

struct transfer {
	struct pack_task pack;
	bool is_import;
	int ours, theirs;
	struct loop_watch watch;
	struct buffer bytes;
	int64_t moved_bytes, moved_us;
	XXH64_state_t hash; /* of an export, so that the caller can check what it has stored */
	bool wants_input, has_ended, is_worked;

	struct context_settings settings; /* an import's */
	struct files_bar bar;
};

static struct transfer *transfer_of(struct volume_task *task)
{
	return CONTAINER_OF(task, struct transfer, pack.task);
}

static void transfer_finish(struct transfer *transfer)
{
	struct volume_task *task = &transfer->pack.task;

	loop_watch_stop(&transfer->watch);
	fd_close(&transfer->ours);
	buffer_clear(&transfer->bytes);
	if (transfer->is_import)
		files_bar_stop(&transfer->bar);
	else if (task->status >= 0)
		json_object_update_new(
			task->result,
			json_pack(
				"{s:I, s:o}", "bytes", (json_int_t)transfer->moved_bytes, "xxh64",
				json_sprintf("%016llx", (unsigned long long)XXH64_digest(&transfer->hash))));
	if (task->status < 0 && task->status != CONTEXT_PACKED)
		fault_wrap(&task->fault, "%s context \"%s\"", transfer->is_import ? "import" : "export",
			   task->context);
	volume_task_answer(task);
	volume_task_release(task);
}

/* Only an export holds up others, so only its caller can be too slow. */
static bool transfer_gives_up(struct pack_task *pack)
{
	struct transfer *transfer = CONTAINER_OF(pack, struct transfer, pack);
	struct caller *caller = pack->task.caller;
	int64_t patience_us = pack->task.node->config->max_timeout_ms * 1000;

	pack->awaits_caller =
		transfer->is_import ? transfer->wants_input : caller->methods->backlog(caller) > 0;
	return caller->left || caller->canceled ||
	       (!transfer->is_import && caller->methods->backlog(caller) > 0 &&
		clock_steady_us() - transfer->moved_us > patience_us);
}

/* Once the work is over, what is left fits in the socket, so it need not wait for the caller. */
static void export_pump(struct transfer *transfer)
{
	struct caller *caller = transfer->pack.task.caller;
	int r;

	if (!transfer->is_worked && caller->methods->backlog(caller) > CHUNK_BYTES) {
		loop_watch_change(&transfer->watch, 0);
		return;
	}
	loop_watch_change(&transfer->watch, POLLIN);
	r = buffer_read(&transfer->bytes, transfer->ours, CHUNK_BYTES);
	if (r > 0) {
		transfer->moved_bytes += r;
		XXH64_update(&transfer->hash, buffer_front(&transfer->bytes), r);
		transfer->moved_us = clock_steady_us();
		caller->methods->output(caller, STREAM_OUT, buffer_front(&transfer->bytes), r);
		buffer_consume(&transfer->bytes, r);
	} else if (r != -EAGAIN && transfer->is_worked) {
		if (r < 0)
			transfer->pack.task.status = fault_set(&transfer->pack.task.fault, r, "pass it on");
		transfer_finish(transfer);
	}
}

/* Nothing is asked for before workfs-pack reads, so that a refusal comes before an upload. */
static void import_pump(struct transfer *transfer)
{
	struct caller *caller = transfer->pack.task.caller;

	if (buffer_write(&transfer->bytes, transfer->ours) < 0) {
		buffer_clear(&transfer->bytes);
		transfer->has_ended = true;
	}
	loop_watch_change(&transfer->watch, buffer_size(&transfer->bytes) > 0 ? POLLOUT : 0);
	if (buffer_size(&transfer->bytes) > 0 || transfer->wants_input)
		return;
	if (transfer->has_ended) {
		shutdown(transfer->ours, SHUT_WR);
		return;
	}
	transfer->wants_input = true;
	caller->methods->want_input(caller);
}

static void transfer_on_ready(void *data, unsigned ready)
{
	struct transfer *transfer = data;

	(void)ready;
	(transfer->is_import ? import_pump : export_pump)(transfer);
}

static void transfer_on_input(struct caller *caller, const char *data, size_t size)
{
	struct transfer *transfer = caller->operation;

	if (!transfer->wants_input)
		return;
	transfer->wants_input = false;
	transfer->has_ended = size == 0 || buffer_append(&transfer->bytes, data, size) < 0;
	import_pump(transfer);
}

static void transfer_on_drained(struct caller *caller)
{
	struct transfer *transfer = caller->operation;

	if (!transfer->is_import)
		loop_watch_change(&transfer->watch, POLLIN);
}

static void transfer_done(struct volume_task *task)
{
	struct transfer *transfer = transfer_of(task);

	fd_close(&transfer->theirs);
	transfer->is_worked = true;
	task->holds++;
	if (task->status < 0 || transfer->is_import)
		transfer_finish(transfer);
	else
		loop_watch_change(&transfer->watch, POLLIN);
}

static struct transfer *transfer_new(struct scheduler *scheduler, const char *id, struct caller *caller,
				     struct fault *fault)
{
	static const struct caller_handler handler = { .input = transfer_on_input,
						       .drained = transfer_on_drained };
	struct transfer *transfer =
		volume_task_new_in_lane(sizeof(*transfer), &scheduler->contexts, caller, id, fault);
	int pair[2] = { -1, -1 }, r;

	if (!transfer)
		return NULL;
	r = errno_result(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));
	if (r >= 0)
		r = errno_result(fcntl(pair[0], F_SETFL, O_NONBLOCK));
	if (r >= 0)
		r = loop_watch_start(&transfer->watch, scheduler->node.loop, pair[0], POLLIN,
				     transfer_on_ready, transfer);
	if (r < 0) {
		fd_close(&pair[0]);
		fd_close(&pair[1]);
		volume_task_release(&transfer->pack.task);
		fault_set(fault, r, "make a socket");
		return NULL;
	}
	transfer->ours = pair[0];
	transfer->theirs = pair[1];
	caller_attach(caller, &handler, transfer);
	return transfer;
}

/* Export */

/* Commits that can't be published are in the archive all the same. */
static int export_work(struct volume_task *task)
{
	struct transfer *transfer = transfer_of(task);
	struct context_state *state = &task->active->state;
	AUTO(json_decref) json_t *worktrees = NULL, *written = NULL;
	AUTO(close) int state_fd = -1;
	struct fault *fault = &task->fault;
	int r;

	if (context_check_own(task->node->volume, task->context, fault) < 0 ||
	    context_state_open(state, STATE_OPEN_RENEW | STATE_OPEN_READ, fault) < 0 ||
	    context_state_check_free(state, fault) < 0 ||
	    state_check_settled(task->node->volume, task->context, state->context->state_fd, fault) < 0)
		return fault->code;
	if (state->lease) {
		json_decref(context_state_publish(state, NULL));
		trusted_commits_take_in(state);
	}
	state_fd = fcntl(state->context->state_fd, F_DUPFD_CLOEXEC, 0);
	r = worktree_transfer_export(state, &worktrees, fault);
	if (r >= 0)
		r = pack_task_write(&transfer->pack, PACK_EXPORT, transfer->theirs, &written);
	worktree_transfer_clear(state_fd);
	if (r >= 0)
		task->result = json_pack("{s:s, s:O}", "context_id", task->context, "warnings",
					 json_object_get(worktrees, "warnings"));
	return r;
}

int contexts_export(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct transfer *transfer = transfer_new(scheduler, id, caller, fault);

	if (!transfer)
		return fault->code;
	caller->retry.is_use = false;
	XXH64_reset(&transfer->hash, 0);
	pack_task_watch(&transfer->pack, "Exporting the context, in MiB", transfer_gives_up);
	delete_send(&transfer->pack.task, export_work, transfer_done, true);
	return 0;
}

/* Import */

/* What bases are given, and further names of files, are bounded by the quota once more. */
static struct pack_request import_request(const struct transfer *transfer)
{
	const struct config *config = transfer->pack.task.node->config;
	struct pack_request request = pack_task_request(&transfer->pack, PACK_IMPORT);
	struct amount receipts = { RECEIPTS_BYTES + 2 * config->receipt_max_output_bytes, STATE_INODES };

	request.archive_fd = transfer->theirs;
	request.job_limit = draft_job_limit(config, &transfer->settings.limits);
	request.other_limit = amount_add(request.job_limit, receipts);
	return request;
}

/* Such a job may have been approved, and have run, since the export. */
static int import_reject_pending(const struct context *draft, json_t *warnings, struct fault *fault)
{
	static const char reason[] =
		"it awaited approval when its context was exported, and may have run since";
	AUTO(store_close) struct store *store = NULL;

	if (store_open(draft->state_path, draft->id, &store, fault) < 0) {
		fault->remedy[0] = 0;
		return fault->code;
	}
	for (int64_t cursor = 0;;) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(store, STORE_UNSETTLED, &cursor, &receipt, fault);

		if (r <= 0)
			return r;
		if (receipt->state != JOB_INPUT_REQUIRED)
			continue;
		receipt_end_unstarted(receipt, JOB_REJECTED, reason);
		receipt->expires_us = -1;
		if (store_update(store, receipt, fault) < 0)
			return fault->code;
		json_array_append_new(warnings, json_sprintf("job %s is rejected: %s", receipt->id, reason));
	}
}

static int import_fill(struct volume_task *task, const struct pack *pack, struct context **ret_draft,
		       json_t **ret)
{
	struct transfer *transfer = transfer_of(task);
	struct pack_request request = import_request(transfer);
	struct fault *fault = &task->fault;

	request.files_fd = pack->tree_fd;
	/* Wakes the loop, which begins to ask for the archive. */
	if (send(transfer->theirs, "", 1, MSG_NOSIGNAL) < 0)
		return fault_set(fault, -errno, "ask for the archive");
	if (pack_call(&request, &transfer->pack.progress, ret, fault) < 0 ||
	    import_open_draft(pack, ret_draft, fault) < 0)
		return fault->code;
	return import_reject_pending(*ret_draft, json_object_get(*ret, "warnings"), fault);
}

static int import_work(struct volume_task *task)
{
	return draft_make_context(task, &transfer_of(task)->settings, import_fill);
}

int contexts_import(struct scheduler *scheduler, const char *id, const struct context_settings *settings,
		    struct caller *caller, struct fault *fault)
{
	struct transfer *transfer = transfer_new(scheduler, id, caller, fault);

	if (!transfer)
		return fault->code;
	transfer->is_import = true;
	transfer->settings = *settings;
	files_bar_start(scheduler->files, &transfer->bar, transfer->pack.task.context);
	pack_task_watch(&transfer->pack, "Importing the context, in MiB", transfer_gives_up);
	delete_send(&transfer->pack.task, import_work, transfer_done, false);
	return 0;
}
