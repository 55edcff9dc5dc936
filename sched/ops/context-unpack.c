/* Unpacks a context for an operation that found it packed, and then runs that operation again. */
#include "base/log.h"
#include "fs/context/pack.h"
#include "sched/ops/contexts.h"
#include "sched/ops/pack-task.h"

#define WAIT_PAUSE_US 20000

struct unpacking {
	struct pack_task pack;
	bool is_use;
};

static int unpack_files(struct unpacking *unpacking, struct fault *fault)
{
	struct pack_task *task = &unpacking->pack;
	struct volume *volume = task->task.node->volume;
	struct pack_request request = pack_task_request(task, PACK_UNPACK);
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	AUTO(json_decref) json_t *result = NULL;
	const char *id = task->task.context;
	const json_t *warning;
	size_t index;
	int r = unpack_begin(&pack, volume, id, fault);

	if (r <= 0)
		return r;
	request.archive_fd = pack.archive_fd;
	request.files_fd = pack.tree_fd;
	if (pack_call(&request, &task->progress, &result, fault) < 0) {
		/* Someone wants it, so the days until a purge begin again. */
		if (unpacking->is_use)
			futimens(pack.archive_fd, NULL);
		fault->code = fault->code == -EINVAL ? -EUCLEAN : fault->code;
		return fault->remedy[0]
			       ? fault->code
			       : fault_remedy(fault, "its archive stays as it is, in %s/.workfs/contexts/%s",
					      volume->path, id);
	}
	if (unpack_commit(&pack, fault) < 0)
		return fault->code;
	log_line("unpacked context \"%s\"", id);
	json_array_foreach (json_object_get(result, "warnings"), index, warning)
		log_line("context \"%s\": %s", id, json_string_value(warning));
	return 0;
}

static int unpack_work(struct volume_task *task)
{
	struct unpacking *unpacking = CONTAINER_OF(task, struct unpacking, pack.task);
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &task->fault;
	int r;

	while ((r = unpack_files(unpacking, fault)) == -EWOULDBLOCK) {
		if (unpacking->pack.progress.gives_up)
			return fault_say(fault, -ECONNABORTED, "the daemon was stopped");
		usleep(WAIT_PAUSE_US);
	}
	if (r < 0)
		return fault_wrap(fault, "unpack context \"%s\"", task->context);
	if (context_open(task->node->volume, task->context, &context, fault) < 0)
		return 0;
	if (unpacking->is_use)
		context_note_use(context, &task->node->config->context_defaults);
	if (quota_store_recount(context, fault) < 0)
		log_fault(fault);
	return 0;
}

/* The work goes on without a caller, or one that gives up early and tries again would never get through. */
static bool unpack_drop_caller(struct pack_task *pack)
{
	struct caller *caller = pack->task.caller;
	struct fault fault;

	if (caller && (caller->left || caller->canceled)) {
		fault_say(&fault, -EINTR, "canceled while context \"%s\" was being unpacked",
			  pack->task.context);
		caller_fail(TAKE(pack->task.caller), &fault);
	}
	return false;
}

static void unpack_done(struct volume_task *task)
{
	struct pack_task *pack = CONTAINER_OF(task, struct pack_task, task);

	unpack_drop_caller(pack);
	if (task->status < 0 && !task->caller)
		log_fault(&task->fault);
	if (task->status < 0)
		volume_task_answer(task);
	else if (task->caller)
		task->caller->retry.run(task->caller);
}

int contexts_unpack(struct scheduler *scheduler, struct caller *caller, struct fault *fault)
{
	const struct caller_retry *retry = &caller->retry;
	struct unpacking *unpacking = volume_task_new_in_lane(sizeof(*unpacking), &scheduler->contexts,
							      caller, retry->context, fault);

	if (!unpacking)
		return fault->code;
	unpacking->is_use = retry->is_use;
	pack_task_watch(&unpacking->pack, "Unpacking the context, in MiB", unpack_drop_caller);
	volume_task_send(&unpacking->pack.task, unpack_work, unpack_done);
	return 0;
}
