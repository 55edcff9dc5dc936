#include "api/calls/call.h"

#include <stdio.h>
#include <string.h>

#include "api/common/prelude.h"
#include "base/jsonx.h"
#include "sched/follow/control.h"
#include "sched/follow/stream.h"
#include "sched/jobs/approvals.h"
#include "sched/ops/history.h"
#include "sched/ops/job-query.h"
#include "sched/ops/standing-approvals.h"
#include "sched/steps/submit.h"

static int size_read(const struct params *params, struct terminal_size *ret, struct fault *fault)
{
	if (params->rows == 0 || params->columns == 0)
		return fault_say(fault, -EINVAL, "a terminal has at least one row and one column");
	*ret = (struct terminal_size){ params->rows < 0 ? 24 : (uint16_t)params->rows,
				       params->columns < 0 ? 80 : (uint16_t)params->columns };
	return 0;
}

/* A folder and variables become words of shell, so that the policy judges them. *ret is NULL if there are
 * none. */
static int script_make(const struct params *params, char **ret, struct fault *fault)
{
	struct prelude prelude = { .cwd = params->cwd, .variables = params->env };
	AUTO(free) char *words = NULL;
	AUTO(free) char *program = NULL;

	if (prelude_check_variables(params->env, fault) < 0)
		return fault->code;
	if (!(params->cwd && params->cwd[0]) && json_object_size(params->env) == 0)
		return 0;
	if (params->script)
		return prelude_add(&prelude, params->script, ret, fault);
	words = words_quote(buffer_front(&params->argv), buffer_size(&params->argv));
	if (!words || asprintf(&program, "exec -- %s", words) < 0) {
		program = NULL;
		return fault_set(fault, -ENOMEM, "take the command");
	}
	return prelude_add(&prelude, program, ret, fault);
}

int job_run_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	AUTO(json_decref) json_t *approval = NULL;
	AUTO(free) char *made = NULL;
	const char *script;
	struct job_request request = {
		.context = params->context,
		.key = params->key,
		.id = json_string_value(json_object_get(call->caller->forwarding.origin, "job")),
		.timeout_ms = params->timeout_ms < 0 ? 0 : params->timeout_ms,
		.parallel = params->parallel || params->background,
		.detach = params->detach || params->background,
		.with_stdin = params->with_stdin && !params->tty,
		.stateless = params->stateless || call->variant,
		.stream = params->stream,
		.session = params->session,
		.is_background = params->background,
	};

	if ((buffer_size(&params->argv) > 0) == (params->script != NULL))
		return fault_say(fault, -EINVAL, "a job has either a script or a program with arguments");
	if (!params->tty && (params->rows >= 0 || params->columns >= 0))
		return fault_say(fault, -EINVAL, "rows and columns need tty");
	if ((params->tty && size_read(params, &request.terminal, fault) < 0) ||
	    script_make(params, &made, fault) < 0)
		return fault->code;
	if (call->variant &&
	    approval_new(&call->scheduler->node, call->caller, true, params->via, &approval, fault) < 0)
		return fault->code;
	script = made ?: params->script;
	request.command = script ?: buffer_front(&params->argv);
	request.command_size = script ? strlen(script) : buffer_size(&params->argv);
	request.is_argv = !script;
	request.approval = approval;
	return job_submit(&call->scheduler->jobs, &request, call->caller, fault);
}

int job_decide_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	AUTO(json_decref) json_t *approval = NULL;
	bool approves = call->variant;
	struct job_request request = {
		.context = params->context,
		.id = params->job,
		.command = "",
		.detach = params->detach,
		.with_stdin = params->with_stdin,
		.stream = params->stream,
	};

	if (approval_new(&call->scheduler->node, call->caller, approves, params->via, &approval, fault) < 0)
		return fault->code;
	if (!approves)
		return job_query_reject(call->scheduler, params->context, params->job, approval, call->caller,
					fault);
	if (params->always && json_object_set_new(approval, "always", json_true()) < 0)
		return fault_set(fault, -ENOMEM, "record the decision");
	request.approval = approval;
	return job_submit(&call->scheduler->jobs, &request, call->caller, fault);
}

int approval_list_call(const struct call *call, struct fault *fault)
{
	return approvals_list(call->scheduler, call->params->context, call->caller, fault);
}

int approval_revoke_call(const struct call *call, struct fault *fault)
{
	return approvals_revoke(call->scheduler, call->params->context, call->params->approval, call->caller,
				fault);
}

int undo_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct undo_options undo = { .since = params->since, .force = params->force };
	char command[CONTEXT_ID_MAX + 64];
	struct job_request request = {
		.context = params->context,
		.key = params->key,
		.id = json_string_value(json_object_get(call->caller->forwarding.origin, "job")),
		.command = command,
		.undo = &undo,
	};

	if (history_check_available(&call->scheduler->node, fault) < 0)
		return fault->code;
	if (params->step &&
	    (strlen(params->step) != STEP_ID_SIZE - 1 || !jsonx_is_utf8(params->step, STEP_ID_SIZE - 1))) {
		fault_say(fault, -ENOENT, "there is no step \"%.64s\": an id has %d hex digits", params->step,
			  STEP_ID_SIZE - 1);
		return fault_remedy(fault, "list the steps with: workfs history %.128s", params->context);
	}
	snprintf(undo.step, sizeof(undo.step), "%s", params->step ?: "");
	snprintf(command, sizeof(command), "workfs undo %.128s%s%s%s%s", params->context,
		 params->step ? " " : "", undo.step, undo.since ? " --since" : "",
		 undo.force ? " --force" : "");
	request.command_size = strlen(command);
	return job_submit(&call->scheduler->jobs, &request, call->caller, fault);
}

int job_ask_call(const struct call *call, struct fault *fault)
{
	return job_query_ask(call->scheduler, call->params->context, call->params->job, call->variant,
			     call->caller, fault);
}

int job_attach_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct stream_request request = {
		.context = params->context,
		.job = params->job,
		.offsets = { params->stdout_offset, params->stderr_offset },
		.attaches = true,
		.is_sole = params->sole,
		.takes_over = params->force,
		.ends_input = params->end,
	};

	return job_stream(call->scheduler, &request, call->caller, fault);
}

int job_input_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct job_control control = { .text = params->text, .ends_input = params->end };
	struct stream_request request = { .context = params->context,
					  .job = params->job,
					  .ends_input = params->end };

	if (params->with_stdin ? params->text != NULL : !params->text && !params->end)
		return fault_say(fault, -EINVAL, "give the input as text, or end it");
	if (params->with_stdin)
		return job_stream(call->scheduler, &request, call->caller, fault);
	return job_control(call->scheduler, params->context, params->job, &control, call->caller, fault);
}

int job_resize_call(const struct call *call, struct fault *fault)
{
	struct job_control control = { 0 };

	if (size_read(call->params, &control.terminal, fault) < 0)
		return fault->code;
	return job_control(call->scheduler, call->params->context, call->params->job, &control, call->caller,
			   fault);
}

int job_signal_call(const struct call *call, struct fault *fault)
{
	struct job_control control = { .signal = job_signal_from_name(call->params->signal, fault) };

	if (control.signal < 0)
		return fault->code;
	return job_control(call->scheduler, call->params->context, call->params->job, &control, call->caller,
			   fault);
}
