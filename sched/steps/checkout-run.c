#include "sched/steps/checkout-run.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/steps/submit.h"

#define LOOK_EVERY_MS 100
#define WARNINGS_MAX 20
#define SAID_MAX 700

static const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

/* As checkout.sh exits if it has changed no file. */
#define STATUS_REFUSED 3

static void warnings_take(struct checkout_run *run, const char *text)
{
	while (*(text += strspn(text, "\n")) && json_array_size(run->warnings) < WARNINGS_MAX) {
		size_t size = strcspn(text, "\n");

		json_array_append_new(run->warnings, jsonx_text(text, size < SAID_MAX ? size : SAID_MAX));
		text += size;
	}
}

/* Git's lines become one sentence. */
static void refusal_take(struct checkout_run *run, const char *text)
{
	char said[SAID_MAX + 1];
	size_t size = 0;

	for (const char *at = text; *at && size < SAID_MAX; at++) {
		if ((unsigned char)*at > ' ')
			said[size++] = *at;
		else if (size > 0 && said[size - 1] != ' ' && at[1])
			said[size++] = ' ';
	}
	said[size] = 0;
	fault_say(&run->fault, -EBUSY, "%s", size ? said : "git failed");
	if (strstr(text, "from promisor remote"))
		fault_remedy(&run->fault, "the repository is a partial clone, which has only the files of "
					  "its branches' tips, in its own sparse folders");
}

static void receipt_take(struct checkout_run *run, const json_t *receipt)
{
	const char *reason = text_at(receipt, "reason");
	const char *step = text_at(json_object_get(receipt, "history"), "step");
	const json_t *status = json_object_get(receipt, "exit_code");
	bool is_completed = strcmp(text_at(receipt, "state"), "completed") == 0;

	if (run->checkout.room_error == -ENOSPC)
		fault_set(&run->fault, -ENOSPC, "write the files");
	else if (run->checkout.room_error)
		fault_say(&run->fault, -EDQUOT, "the files don't fit in the quota of context \"%s\"",
			  run->task->context);
	else if (is_completed && json_is_integer(status) && json_integer_value(status) == 0)
		warnings_take(run, text_at(receipt, "stderr"));
	else if (is_completed && !*reason)
		refusal_take(run, text_at(receipt, "stderr"));
	else
		fault_say(&run->fault, strcmp(text_at(receipt, "state"), "canceled") == 0 ? -ECANCELED : -EIO,
			  "run git in the sandbox: %s", reason);
	if (run->fault.code < 0 && *step && json_integer_value(status) != STATUS_REFUSED)
		fault_remedy(&run->fault, "take back what it has changed with: workfs undo %s %s",
			     run->task->context, step);
}

static void run_advance(void *data);

static void run_on_accepted(struct caller *caller, const char *job_id)
{
	(void)caller;
	(void)job_id;
}

/* The job is still in its queue. */
static void run_on_finish(struct caller *caller, const json_t *receipt, const struct fault *fault)
{
	struct checkout_run *run = CONTAINER_OF(caller, struct checkout_run, caller);

	if (fault)
		run->fault = *fault;
	else
		receipt_take(run, receipt);
	run->is_running = false;
	loop_timer_start(&run->timer, run->task->node->loop, 0, run_advance, run);
}

static int run_submit(struct checkout_run *run, const json_t *order, struct fault *fault)
{
	static const struct caller_methods methods = { .accepted = run_on_accepted, .finish = run_on_finish };
	const struct volume_task *task = run->task;
	AUTO(buffer_clear) struct buffer words = { 0 };
	int r = jsonx_words_get(json_object_get(order, "arguments"), &words);
	struct job_request request = { .context = task->context,
				       .command = buffer_front(&words),
				       .command_size = buffer_size(&words),
				       .is_argv = true,
				       .parallel = true,
				       .checkout = &run->checkout };

	if (r < 0)
		return fault_set(fault, r, "read the git helper's order");
	if (task->node->stopping)
		return fault_say(fault, -ECANCELED, "the daemon is stopping");
	snprintf(run->aside, sizeof(run->aside), ASIDE_DIR "/%s", text_at(order, "aside"));
	run->checkout = (struct job_checkout){ .label = run->label,
					       .aside = json_object_get(order, "aside") ? run->aside : NULL,
					       .exempt = json_object_get(order, "exempt") };
	run->caller = (struct caller){ .methods = &methods,
				       .uid = task->caller->uid,
				       .principal = task->caller->principal };
	return job_submit(run->jobs, &request, &run->caller, fault);
}

static void run_advance(void *data)
{
	struct checkout_run *run = data;

	if (!run->is_running && (run->fault.code < 0 || run->next == json_array_size(run->orders))) {
		json_decref(TAKE(run->orders));
		run->done(run);
		return;
	}
	loop_timer_start(&run->timer, run->task->node->loop, LOOK_EVERY_MS, run_advance, run);
	if (!run->is_running) {
		struct fault fault;

		run->is_running = true;
		if (run_submit(run, json_array_get(run->orders, run->next++), &fault) < 0)
			run_on_finish(&run->caller, NULL, &fault);
	} else if (run->gives_up && *run->gives_up && !run->caller.canceled) {
		caller_cancel(&run->caller);
	}
}

void checkout_run_start(struct checkout_run *run, json_t *orders)
{
	run->orders = json_incref(orders);
	run->warnings = json_array();
	loop_timer_start(&run->timer, run->task->node->loop, 0, run_advance, run);
}
