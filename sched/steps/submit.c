#include "sched/steps/submit.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "sched/helpers/shell-session.h"
#include "sched/steps/steps.h"

#define CHECKOUT_OUTPUT_MAX 16384

static int request_check_key(const char *key, struct fault *fault)
{
	size_t size = strlen(key);

	if (size == 0 || size > JOB_KEY_MAX)
		return fault_say(fault, -EINVAL, "a key has 1 to %d bytes, and this one has %zu", JOB_KEY_MAX,
				 size);
	if (!jsonx_is_utf8(key, size))
		return fault_say(fault, -EINVAL, "a key is UTF-8 text, and this one is not");
	return 0;
}

static int request_check_timeout(const struct job_request *request, const struct config *config,
				 const struct policy *policy, struct fault *fault)
{
	int64_t max_ms = job_max_timeout_ms(config, policy, request->is_background);

	if (request->timeout_ms <= max_ms)
		return 0;
	fault_say(fault, -ERANGE, "the timeout of %g s is above this node's maximum of %g s",
		  (double)request->timeout_ms / 1000, (double)max_ms / 1000);
	if (request->is_background)
		return fault_remedy(fault, "raise max_background_seconds in workfs.json");
	return fault_remedy(fault, "run it in the background, or raise %s",
			    max_ms == policy->max_time_ms ? "max_execution_time_seconds in sources.json"
							  : "max_timeout_seconds in workfs.json");
}

static int request_check(const struct job_request *request, struct fault *fault)
{
	if (!request->context && !request->stateless)
		return fault_say(fault, -EINVAL, "a job needs a context, unless it is stateless");
	if ((request->context && context_check_id(request->context, fault) < 0) ||
	    (request->key && request_check_key(request->key, fault) < 0))
		return fault->code;
	if (request->session && (request->is_argv || !shell_session_is_id(request->session)))
		return fault_say(fault, -EINVAL, "a session has 32 hex digits, and its job a script");
	if (request->stateless && request->key)
		return fault_say(fault, -EINVAL,
				 "--stateless excludes --key: nothing would remember the key");
	if (request->stateless && (request->is_background || request->terminal.rows))
		return fault_say(
			fault, -EINVAL,
			"--stateless excludes --background and --tty: nothing could find the job again");
	if (request->stateless && request->detach)
		return fault_say(fault, -EINVAL, "--stateless excludes --detach: the receipt is not kept");
	if (request->detach && request->with_stdin && !request->is_background)
		return fault_say(fault, -EINVAL,
				 "--detach excludes --stdin: nobody would be there to send it");
	if (request->command_size > SANDBOX_COMMAND_MAX) {
		fault_say(fault, -E2BIG, "the command has %zu bytes, and the limit is %d",
			  request->command_size, SANDBOX_COMMAND_MAX);
		return fault_remedy(fault, "pass large data on standard input");
	}
	if (request->id && strlen(request->id) >= JOB_ID_SIZE)
		return receipt_explain_missing(request->context, request->id, fault);
	return 0;
}

static struct receipt *request_to_receipt(const struct job_request *request, const char *context,
					  const struct node *node, const struct policy *policy)
{
	AUTO(receipt_free) struct receipt *receipt = receipt_new();

	if (!receipt || io_random_hex(receipt->id, sizeof(receipt->id)) < 0)
		return NULL;
	if (request->id)
		snprintf(receipt->id, sizeof(receipt->id), "%s", request->id);
	memcpy(receipt->context, context, strlen(context) + 1);
	receipt->key = request->key ? strdup(request->key) : NULL;
	receipt->session = request->session ? strdup(request->session) : NULL;
	receipt->node = strdup(node->name);
	receipt->command = calloc(1, request->command_size + 1);
	receipt->approval = json_deep_copy(request->approval);
	if (!receipt->command || !receipt->node || (request->key && !receipt->key) ||
	    (request->session && !receipt->session) || (request->approval && !receipt->approval))
		return NULL;
	memcpy(receipt->command, request->command, request->command_size);
	receipt->command_size = request->command_size;
	receipt->is_argv = request->is_argv;
	receipt->parallel = request->parallel;
	receipt->with_stdin = request->with_stdin;
	receipt->is_background = request->is_background;
	receipt->has_terminal = request->terminal.rows > 0;
	receipt->rows = request->terminal.rows;
	receipt->columns = request->terminal.columns;
	receipt->timeout_ms = request->timeout_ms
				      ?: job_default_timeout_ms(node->config, policy,
								request->is_background || request->checkout);
	receipt->submitted_us = clock_wall_us();
	return TAKE(receipt);
}

static void job_take_caller(struct job *job, const struct job_request *request, const struct caller *caller)
{
	job->undo.caller = (struct caller){ .uid = caller->uid, .principal = caller->principal };
	job->undo.is_wanted = request->undo;
	if (request->undo)
		job->undo.options = *request->undo;
}

int job_submit(struct jobs *jobs, const struct job_request *request, struct caller *caller,
	       struct fault *fault)
{
	struct node *node = jobs->node;
	const struct policy *policy = node_policy(node);
	const char *context = request->context ?: STATELESS_ID;
	AUTO(receipt_free) struct receipt *receipt = NULL;
	AUTO(free) struct job *job = NULL;

	if (request_check(request, fault) < 0 ||
	    request_check_timeout(request, node->config, policy, fault) < 0)
		return fault->code;
	receipt = request_to_receipt(request, context, node, policy);
	job = calloc(1, sizeof(*job));
	if (!receipt || !job)
		return fault_set(fault, -ENOMEM, "take the job");
	if ((request->stateless ? active_context_take_stateless
				: active_context_take)(jobs->contexts, context, &job->active, fault) < 0)
		return fault->code;
	job->checkout = request->checkout;
	job->slot.is_uncounted = request->checkout;
	job->slot.is_background = request->is_background;
	if (queue_enter(jobs, job) < 0) {
		active_context_release(job->active);
		return fault_set(fault, -ENOMEM, "take the job");
	}

	memcpy(job->id, receipt->id, sizeof(job->id));
	job->node = node;
	job->detach = request->detach;
	job->receipt = TAKE(receipt);
	job->sandbox.mounts_fd = -1;
	job->slot.is_parallel = request->parallel;
	job->admission.has_own_timeout = request->timeout_ms;
	job->admission.is_retry = request->id;
	job->admission.was_pending = request->id && request->approval;
	job_take_caller(job, request, caller);
	relay_init(&job->callers.relay, caller,
		   job->checkout ? CHECKOUT_OUTPUT_MAX : node->config->output_limit_bytes,
		   request->with_stdin && !request->is_background);
	list_init(&job->callers.all);
	caller->submitted = true;
	caller->delivery = request->stream && !request->detach ? DELIVER_LIVE : DELIVER_IN_RECEIPT;
	job_add_caller(job, caller);
	job_start(TAKE(job), job_steps);
	return 0;
}
