#include "sched/follow/control.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "sched/context/volume-task.h"
#include "sched/jobs/job.h"
#include "sched/ops/job-query.h"
#include "sched/peers/peer-forward.h"

#define UNREAD_MAX_MIB 1

struct control_task {
	struct volume_task task;
	char job_id[JOB_ID_SIZE];
	struct job_control control;
	size_t size;
	char text[];
};

int job_signal_from_name(const char *name, struct fault *fault)
{
	static const int numbers[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2,
				       SIGTERM, SIGCONT, SIGSTOP, SIGTSTP, SIGWINCH };
	const char *bare = strncasecmp(name, "SIG", 3) == 0 ? name + 3 : name;

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		if (strcasecmp(bare, sigabbrev_np(numbers[i])) == 0)
			return numbers[i];
	}
	return fault_say(fault, -EINVAL,
			 "signal must be HUP, INT, QUIT, KILL, USR1, USR2, TERM, CONT, STOP, TSTP or WINCH");
}

int job_check_input(const struct job *job, struct fault *fault)
{
	if (!job->callers.relay.shares_input) {
		fault_say(fault, -EINVAL, "job %s takes no input", job->id);
		return fault_remedy(fault, "start it in the background, or with a terminal");
	}
	if (!job->callers.relay.input_open)
		return fault_say(fault, -EALREADY, "the input of job %s has ended", job->id);
	return 0;
}

int job_explain_not_live(const struct receipt *receipt, struct fault *fault)
{
	return fault_say(fault, -EALREADY, "job %s is not running: its state is %s", receipt->id,
			 job_state_name(receipt->state));
}

static int control_send_input(const struct control_task *task, struct job *job, struct fault *fault)
{
	struct relay *relay = &job->callers.relay;
	int r = 0;

	if (job_check_input(job, fault) < 0)
		return fault->code;
	if (task->size > 0 && buffer_size(&relay->input) + task->size > UNREAD_MAX_MIB << 20) {
		fault_say(fault, -EAGAIN, "job %s would have more than %d MiB of input that it has not read",
			  job->id, UNREAD_MAX_MIB);
		return fault_remedy(fault, "send less at a time");
	}
	if (task->size > 0)
		r = relay_share_input(relay, task->text, task->size);
	if (r == 0 && task->size > 0 && !relay->input_open)
		return fault_say(fault, -EALREADY, "job %s has closed its input", job->id);
	if (r == 0 && task->control.ends_input)
		r = relay_share_input(relay, NULL, 0);
	return r < 0 ? fault_set(fault, r, "send input to job %s", job->id) : 0;
}

static int control_apply(const struct control_task *task, struct job *job, struct fault *fault)
{
	const struct job_control *control = &task->control;
	bool is_running = job->machine.may_have_run && job->sandbox.process;
	int r = 0;

	if (control->signal && !is_running)
		return fault_say(fault, -EALREADY, "job %s is not running a command", job->id);
	if (control->terminal.rows && !job->sandbox.terminal.rows)
		return fault_say(fault, -EINVAL, "job %s has no terminal", job->id);
	if (control->signal) {
		r = sandbox_signal(job->sandbox.process, control->signal);
	} else if (control->terminal.rows) {
		job->sandbox.terminal = control->terminal;
		r = is_running ? sandbox_resize(job->sandbox.process, control->terminal) : 0;
	} else {
		return control_send_input(task, job, fault);
	}
	return r < 0 && r != -EPIPE ? fault_set(fault, r, "reach job %s", job->id) : 0;
}

static int control_look_up(struct volume_task *task)
{
	const struct control_task *control = CONTAINER_OF(task, struct control_task, task);
	AUTO(receipt_free) struct receipt *receipt = NULL;

	if (volume_task_open(task, STATE_OPEN_READ) < 0 ||
	    job_query_look_up(&task->active->state, control->job_id, &receipt, &task->fault) < 0)
		return task->fault.code;
	return job_explain_not_live(receipt, &task->fault);
}

static void control_finish(struct volume_task *task)
{
	const struct control_task *control = CONTAINER_OF(task, struct control_task, task);
	struct job *job = job_find(task->active, control->job_id);

	if (task->status == -EREMOTE)
		peer_forward(task->active->contexts->peers, &task->holder, FORWARD_CHANGE, task->caller);
	else if (!job || control_apply(control, job, &task->fault) < 0)
		caller_fail(task->caller, &task->fault);
	else
		caller_reply(task->caller, json_pack("{s:s}", "job", job->id));
}

int job_control(struct scheduler *scheduler, const char *context, const char *job_id,
		const struct job_control *control, struct caller *caller, struct fault *fault)
{
	size_t size = json_string_length(control->text);
	struct control_task *task;

	if (context_check_id(context, fault) < 0)
		return fault->code;
	if (strlen(job_id) >= JOB_ID_SIZE)
		return receipt_explain_missing(context, job_id, fault);
	task = volume_task_new_in_lane(sizeof(*task) + size, &scheduler->contexts, caller, context, fault);
	if (!task)
		return fault->code;
	snprintf(task->job_id, sizeof(task->job_id), "%s", job_id);
	task->control = *control;
	task->size = size;
	memcpy(task->text, json_string_value(TAKE(task->control.text)) ?: "", size);
	task->task.is_query = true;
	if (job_find(task->task.active, job_id))
		control_finish(&task->task);
	else
		volume_task_run(&task->task, control_look_up, control_finish);
	volume_task_release(&task->task);
	return 0;
}
