/* An undo is a file call: it works through the view on a thread of its own, while no other call changes
 * anything. */
#include "fs/history/undo.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/state.h"
#include "sched/files/overwrite.h"

struct undoing {
	struct file_op *op;
	char id[STEP_ID_SIZE];
	const char *rolls_back; /* NULL, "undo" or "edit" */
};

static int undoing_progress(void *data)
{
	return file_step(((struct undoing *)data)->op);
}

static int undoing_begin(void *data, const char *step, bool since)
{
	struct undoing *undoing = data;
	struct file_op *op = undoing->op;

	json_decref(op->undo_label);
	op->undo_label =
		json_pack("{s:s, s:s, s:o, s:o, s:{s:s, s:b}, s:b}", "id", undoing->id, "kind", "undo", "who",
			  jsonx_string(undoing->rolls_back ? "workfs" : op->principal.name), "command",
			  undoing->rolls_back
				  ? json_sprintf("roll back the unfinished %s %s", undoing->rolls_back, step)
				  : json_sprintf("undo %s%s%s", step, since ? " --since" : "",
						 op->request.force ? " --force" : ""),
			  "undoes", "step", step, "since", since, "rolls_back", undoing->rolls_back != NULL);
	return op->undo_label ? file_ask_view(op) : fault_set(&op->fault, -ENOMEM, "begin the undo");
}

static struct undo_request request_of(struct undoing *undoing, const struct context *state)
{
	struct file_op *op = undoing->op;

	return (struct undo_request){ .context = state,
				      .root_fd = op->root_fd,
				      .rules = undoing->rolls_back ? NULL : op->rules,
				      .id = undoing->id,
				      .step = op->request.step,
				      .since = op->request.since,
				      .force = op->request.force,
				      .begin = undoing_begin,
				      .progress = undoing_progress,
				      .data = undoing };
}

static int undoing_name(struct undoing *undoing)
{
	int r = io_random_hex(undoing->id, sizeof(undoing->id));

	return r < 0 ? fault_set(&undoing->op->fault, r, "name a step") : 0;
}

/* What the call goes on to change is a step of its own. */
static int undoing_end(struct file_op *op)
{
	json_decref(TAKE(op->undo_label));
	return file_ask_view(op);
}

static int undo_roll_back(struct file_op *op)
{
	struct undoing undoing = { .op = op, .rolls_back = "undo" };
	struct context state = file_op_state(op);
	struct undo_request request = request_of(&undoing, &state);

	if (op->is_direct || faccessat(op->state_fd, STATE_UNDOING, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	if (undoing_name(&undoing) < 0)
		return op->fault.code;
	if (history_roll_back(&request, &op->fault) < 0)
		return fault_remedy(&op->fault,
				    "remove the cause and try again; or to keep the files half undone, "
				    "remove \"%s/" STATE_UNDOING "\"",
				    state.state_path);
	return undoing_end(op);
}

static int edit_mend(struct file_op *op, const struct overwrite *overwrite)
{
	struct undoing undoing = { .op = op, .rolls_back = "edit" };
	int r = overwrite_is_torn(op, overwrite);

	/* No rule holds for a step that rolls back. */
	if (r <= 0 && r != -EACCES)
		return r;
	if (op->keeps_history &&
	    (undoing_name(&undoing) < 0 || undoing_begin(&undoing, overwrite->step, false) < 0))
		return op->fault.code;
	return overwrite_take_back(op, overwrite) ?: undoing_end(op);
}

static int edit_roll_back(struct file_op *op)
{
	AUTO(overwrite_clear) struct overwrite overwrite = { 0 };
	int r = overwrite_load(op, &overwrite);

	if (r < 0 || !overwrite.data)
		return r;
	if (edit_mend(op, &overwrite) >= 0)
		return overwrite_forget(op);
	fault_wrap(&op->fault, "roll back the unfinished edit of \"%.600s\"", overwrite.path);
	return fault_remedy(&op->fault,
			    "remove the cause and try again; or to keep the file as it is, "
			    "remove \"%s/" STATE_EDITING "\"",
			    op->context->state_path);
}

int file_roll_back(struct file_op *op)
{
	return undo_roll_back(op) ?: edit_roll_back(op);
}

int file_settle(struct file_op *op)
{
	op->result = json_object();
	return 0;
}

/* A refusal has more to say than a fault can, so it is a result too. */
int file_undo(struct file_op *op)
{
	struct undoing undoing = { .op = op };
	struct context state = file_op_state(op);
	struct undo_request request = request_of(&undoing, &state);
	json_t *report = json_object();

	memcpy(undoing.id, op->step_id, sizeof(undoing.id));
	op->result = json_pack("{s:o}", "report", report);
	if (!op->result)
		return fault_set(&op->fault, -ENOMEM, "begin the undo");
	if (history_undo(&request, report, &op->fault) < 0)
		json_object_set_new(op->result, "fault", jsonx_fault(&op->fault));
	return 0;
}

static void settler_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	(void)result;
	if (fault)
		log_fault(fault);
	free(caller);
}

void files_settle(struct files *files, const char *context)
{
	static const struct caller_methods methods = { .finish = settler_finish };
	struct caller *caller = calloc(1, sizeof(*caller));
	struct fault fault;

	if (!caller)
		return;
	caller->methods = &methods;
	if (files_call(files, &(struct file_request){ .verb = FILE_SETTLE, .context = context }, caller,
		       &fault) < 0)
		settler_finish(caller, NULL, &fault);
}
