#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "fs/history/prune.h"
#include "fs/history/undo-plan.h"
#include "fs/volume/storage.h"

/* For the view server of an undo whose daemon has died to close the journal. */
#define CLOSE_WAIT_US 30000000
#define CLOSE_PAUSE_US 20000

#define NETWORK_NOTE "Only the context's files were put back. What a job did over the network stays done."
#define INDEX_NOTE " Git's index stays as it is, because its branch has moved since."
#define TIMES_NOTE " Files have their old times again: touch them if a later step built something from them."

const char *plan_path(struct plan *plan, const struct model_slot *slot, int time)
{
	if (model_path(slot, time, plan->path) < 0 && model_path(slot, TIME_LAST, plan->path) < 0)
		return slot->name;
	return path_beneath(plan->path, plan->steps.context->id) ?: plan->path;
}

int plan_fail(struct plan *plan, int code, const char *action, const struct model_slot *slot)
{
	if (plan->fault->code < 0)
		return plan->fault->code;
	return fault_set(plan->fault, code, "%s \"%.600s\"", action, plan_path(plan, slot, TIME_LAST));
}

int plan_ask_view(struct plan *plan, unsigned long command, uint64_t key)
{
	if (plan->hint_fd < 0)
		plan->hint_fd = open_beneath(plan->request->root_fd, ".", O_RDONLY | O_DIRECTORY, 0);
	return plan->hint_fd < 0 ? plan->hint_fd : errno_result(ioctl(plan->hint_fd, command, &key));
}

/* An ordinary user's daemon is bound by the modes that jobs have set. */
static int dir_unlock(struct plan *plan, struct model_file *dir, mode_t access)
{
	char path[48];
	struct stat st;

	if (geteuid() == 0 || fstat(plan->open_fd, &st) < 0 || (st.st_mode & access) == access)
		return 0;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", plan->open_fd);
	plan->has_changed = true;
	dir->marks |= MARK_UNLOCKED;
	dir->names = st.st_mode & ALLPERMS;
	return errno_result(chmod(path, dir->names | S_IRWXU));
}

// NOLINTNEXTLINE(misc-no-recursion): model_path bounds it
int plan_open_dir(struct plan *plan, struct model_file *dir, mode_t access)
{
	const struct model_slot *slot = dir->slot[TIME_LAST] ?: dir->former;
	int r;

	if (!slot)
		return plan->request->root_fd;
	if (plan->open_dir != dir) {
		r = model_path(slot, TIME_LAST, plan->path)
			    ?: open_beneath(plan->request->root_fd, plan->path, O_PATH | O_DIRECTORY, 0);
		if (r == -EACCES && (r = plan_open_dir(plan, slot->dir, S_IXUSR)) >= 0)
			r = open_beneath(r, slot->name, O_PATH | O_DIRECTORY, 0);
		if (r < 0)
			return r == -ENOTDIR || r == -ELOOP ? -ENOENT : r;
		fd_close(&plan->open_fd);
		plan->open_fd = r;
		plan->open_dir = dir;
	}
	return dir_unlock(plan, dir, access) ?: plan->open_fd;
}

static int view_open_path(struct content_reader *reader, const char *path, int flags)
{
	return open_beneath(CONTAINER_OF(reader, struct plan, reader)->request->root_fd, path, flags, 0);
}

static bool plan_is_denied(void *data, const char *path)
{
	return rules_denied(((struct plan *)data)->request->rules, path) & DENY_READ;
}

static int plan_progress(void *data)
{
	const struct undo_request *request = ((struct plan *)data)->request;

	return request->progress(request->data);
}

static void plan_init(struct plan *plan, const struct undo_request *request, struct fault *fault)
{
	*plan = (struct plan){ .request = request,
			       .fault = fault,
			       .model = { .steps = &plan->steps,
					  .is_denied = request->rules ? plan_is_denied : NULL,
					  .progress = plan_progress,
					  .data = plan },
			       .reader = { .model = &plan->model, .open = view_open_path },
			       .force = request->force,
			       .conflicts = json_array(),
			       .skipped = json_array(),
			       .open_fd = -1,
			       .hint_fd = -1 };
	*fault = (struct fault){ 0 };
}

static void auto_plan_clear(struct plan *plan)
{
	fd_close(&plan->open_fd);
	fd_close(&plan->hint_fd);
	json_decref(plan->conflicts);
	json_decref(plan->skipped);
	auto_content_reader_clear(&plan->reader);
	auto_model_clear(&plan->model);
	auto_history_steps_clear(&plan->steps);
}

/* Measuring closes the journals of view servers that have died. */
static int steps_load(struct plan *plan)
{
	history_measure(plan->request->context, &(struct history_totals){ 0 });
	return history_steps_load(plan->request->context, &plan->steps, plan->fault);
}

static int conflicts_explain(struct plan *plan, const struct history_step *step)
{
	const json_t *first = json_array_get(plan->conflicts, 0);
	const char *path = json_string_value(json_object_get(first, "path")) ?: "";

	if (json_object_get(first, "open"))
		fault_say(plan->fault, -EEXIST,
			  "a program has \"%.600s\" open for writing, and would lose what it writes, so "
			  "nothing was undone",
			  path);
	else if (plan->conflict_count == 1)
		fault_say(plan->fault, -EEXIST,
			  "\"%.600s\" has been changed since step %s, so nothing was undone", path,
			  step->name.id);
	else
		fault_say(plan->fault, -EEXIST,
			  "\"%.600s\" and %zu more have been changed since step %s, so nothing was "
			  "undone",
			  path, plan->conflict_count - 1, step->name.id);
	if (plan->running_culprit)
		return fault_remedy(plan->fault,
				    "step %s is still running: end it first, or go ahead with --force",
				    plan->running_culprit->name.id);
	if (json_object_get(first, "open"))
		return fault_remedy(plan->fault, "end that program first, or go ahead with --force");
	if (plan->earlier_culprit)
		return fault_remedy(plan->fault,
				    "step %s ran beside it: undo that with --since to take back both, or go "
				    "ahead with --force",
				    plan->earlier_culprit->name.id);
	return fault_remedy(
		plan->fault,
		"undo the later steps first, take them back too with --since, or go ahead with --force");
}

/* Otherwise what has come back would count in the quota and in the history, and steps would go for nothing.
 */
static void steps_credit(const struct plan *plan)
{
	for (size_t i = 0; i < plan->steps.count; i++) {
		const struct history_step *step = &plan->steps.items[i];
		struct step_name smaller = step->name;

		smaller.size = amount_sub(smaller.size, step->restored);
		if (step->name.end_us && !amount_is_zero(step->restored))
			step_rename(plan->steps.context, &step->name, &smaller);
	}
}

static bool later_steps_stay(const struct plan *plan)
{
	for (const struct history_step *step = plan->first; step < plan->steps.items + plan->steps.count;
	     step++)
		if (!step->is_selected && !step->undone_by &&
		    !(step->name.flags & (STEP_IS_UNDO | STEP_IS_UNLISTED)))
			return true;
	return false;
}

/* A server's step can span many others, and is not taken back with them. */
static json_t *note_make(const struct plan *plan)
{
	char beside[160] = "";

	for (size_t i = 0; i < plan->steps.count; i++) {
		const struct history_step *step = &plan->steps.items[i];

		if (!step->is_selected && !step->undone_by &&
		    !(step->name.flags & (STEP_IS_UNDO | STEP_IS_UNLISTED)) &&
		    (step->is_running ||
		     (step < plan->first && step->name.end_us > plan->first->name.begin_us)))
			snprintf(beside, sizeof(beside),
				 " What step %s, which %s, has changed stays: it can be undone on its own%s.",
				 step->name.id, step->is_running ? "is still running" : "ran beside it",
				 step->is_running ? " once it has ended" : "");
	}
	return json_sprintf(NETWORK_NOTE "%s%s%s", plan->spares_index ? INDEX_NOTE : "", beside,
			    later_steps_stay(plan) ? TIMES_NOTE : "");
}

static int plan_run(struct plan *plan, const struct history_step *first, bool since)
{
	const struct undo_request *request = plan->request;
	int r;

	plan->first = first;
	if (request->begin(request->data, first->name.id, since) < 0 ||
	    model_load(&plan->model, plan->fault) < 0)
		return plan->fault->code;
	if (plan->force && !plan->rolls_back)
		plan_spare_indexes(plan);
	if (plan_choose(plan) < 0 || plan_survey(plan) < 0)
		return plan->fault->code;
	if (plan->conflict_count > 0 && !plan->force)
		return conflicts_explain(plan, first);
	r = (plan->rolls_back ? 0 : plan_check_room(plan)) ?: plan_apply(plan);
	steps_credit(plan);
	return r;
}

static int selection_check(const struct plan *plan, const struct history_step *first)
{
	if (first->undone_by && !plan->request->since && !plan->force) {
		fault_say(plan->fault, -EALREADY, "step %s has already been undone", first->name.id);
		return fault_remedy(plan->fault, "to bring it back, undo step %s", first->undone_by->name.id);
	}
	for (size_t i = 0; i < plan->steps.count; i++) {
		const struct history_step *step = &plan->steps.items[i];

		if (step->is_selected && step->is_running) {
			fault_say(plan->fault, -EBUSY, "step %s is still running", step->name.id);
			return fault_remedy(plan->fault, "wait for it, or cancel it");
		}
	}
	return 0;
}

/* From here on nothing is pruned. A pruner that had already begun is waited for. */
static int undoing_begin(const struct undo_request *request, struct fault *fault)
{
	const struct context *context = request->context;
	AUTO(close) int lock_fd = open_beneath(context->state_fd, HISTORY_LOCK, O_RDWR, 0);

	if (symlinkat(request->id, context->state_fd, STATE_UNDOING) < 0) {
		fault_set(fault, -errno, "create \"%s/" STATE_UNDOING "\"", context->state_path);
		return volume_explain(fault);
	}
	if (lock_fd >= 0)
		storage_lock_byte(context->volume, lock_fd, 0);
	return 0;
}

static int undoing_end(const struct context *context, struct fault *fault)
{
	if (unlinkat(context->state_fd, STATE_UNDOING, 0) < 0)
		return fault_set(fault, -errno, "remove \"%s/" STATE_UNDOING "\"", context->state_path);
	return 0;
}

int history_undo(const struct undo_request *request, json_t *report, struct fault *fault)
{
	AUTO(plan_clear) struct plan plan;
	struct history_step *first = NULL;
	struct fault ignored;
	int r;

	plan_init(&plan, request, fault);
	if (undoing_begin(request, fault) < 0)
		return fault->code;
	r = steps_load(&plan)
		    ?: history_steps_select(&plan.steps, request->step, request->since, &first, fault);
	if (r == 0 && first)
		json_object_set(report, "command",
				json_object_get(history_step_label(&plan.steps, first), "command")
					?: json_null());
	if (r == 0 && first)
		r = selection_check(&plan, first) ?: plan_run(&plan, first, request->since);
	if (plan.conflict_count > 0) {
		json_object_set(report, "conflicts", plan.conflicts);
		json_object_set_new(report, "conflict_count", json_integer((json_int_t)plan.conflict_count));
	}
	if (r < 0 && !plan.has_changed)
		undoing_end(request->context, &ignored);
	if (r < 0 || undoing_end(request->context, fault) < 0)
		return fault->code;
	json_object_set_new(report, "undid", history_steps_selected(&plan.steps));
	json_object_set_new(report, "note", note_make(&plan));
	if (json_array_size(plan.skipped) > 0)
		json_object_set(report, "skipped", plan.skipped);
	return 0;
}

/* With any earlier tries at rolling it back. 1 while one of them runs. */
static int unfinished_select(struct plan *plan, const char *id, struct history_step **ret)
{
	bool is_running = false;

	if (steps_load(plan) < 0)
		return plan->fault->code;
	*ret = NULL;
	for (size_t i = 0; i < plan->steps.count; i++) {
		struct history_step *step = &plan->steps.items[i];

		step->is_selected = strcmp(step->name.id, id) == 0 || history_step_undoes(step, id);
		is_running |= step->is_selected && step->is_running;
		if (step->is_selected && !*ret)
			*ret = step;
	}
	return is_running;
}

int history_roll_back(const struct undo_request *request, struct fault *fault)
{
	const struct context *context = request->context;
	int64_t deadline_us = clock_steady_us() + CLOSE_WAIT_US;
	AUTO(plan_clear) struct plan plan;
	struct history_step *first = NULL;
	char id[STEP_ID_SIZE] = "";
	int r;

	plan_init(&plan, request, fault);
	plan.force = plan.rolls_back = true;
	storage_refresh(context->volume, context->state_fd);
	if (readlinkat(context->state_fd, STATE_UNDOING, id, sizeof(id) - 1) < 0)
		return errno == ENOENT ? 0
				       : fault_set(fault, -errno, "read \"%s/" STATE_UNDOING "\"",
						   context->state_path);
	while ((r = unfinished_select(&plan, id, &first)) > 0 && plan_progress(&plan) == 0) {
		if (clock_steady_us() > deadline_us)
			return fault_say(fault, -EBUSY, "the view server of undo %s has not let go of it",
					 id);
		usleep(CLOSE_PAUSE_US);
	}
	if (r == 0 && first)
		r = plan_run(&plan, first, false);
	if (r != 0)
		return fault_wrap(fault, "roll back the unfinished undo %s", id);
	return undoing_end(context, fault);
}
