#include "api/http/bridge.h"

#include <string.h>

#include "api/common/prelude.h"
#include "api/http/internal.h"

enum bridge_state {
	BRIDGE_IDLE,
	BRIDGE_CALLING,
	BRIDGE_FINISHED, /* its finish hook is due */
};

struct bridge {
	struct exchange *exchange;
	struct caller caller;
	enum bridge_state state;
	const struct bridge_hooks *hooks;
	void *data;
	struct loop_timer timer;
	json_t *result; /* NULL: it failed */
	struct fault fault;
};

static struct bridge *bridge_of(struct caller *caller)
{
	return CONTAINER_OF(caller, struct bridge, caller);
}

void bridge_answer(struct exchange *exchange, const json_t *result, const struct fault *fault)
{
	if (exchange_is_streaming(exchange))
		exchange_stream_end(exchange, !fault);
	else if (fault)
		exchange_fail(exchange, fault);
	else
		exchange_reply_json(exchange, 200, json_incref((json_t *)result));
}

void bridge_answer_as_gateway(struct exchange *exchange, void *data, const json_t *result,
			      const struct fault *fault)
{
	(void)data;
	if (fault && (fault->code == -ECONNREFUSED || fault->code == -ECONNRESET))
		exchange_fail_as(exchange, 502, fault);
	else
		bridge_answer(exchange, result, fault);
}

static void method_accepted(struct caller *caller, const char *job_id)
{
	struct bridge *bridge = bridge_of(caller);

	if (bridge->hooks->accepted)
		bridge->hooks->accepted(bridge->exchange, bridge->data, job_id);
}

static void method_output(struct caller *caller, int stream, const char *bytes, size_t size)
{
	struct bridge *bridge = bridge_of(caller);

	if (bridge->hooks->output)
		bridge->hooks->output(bridge->exchange, bridge->data, stream, bytes, size);
	else if (exchange_is_streaming(bridge->exchange))
		exchange_stream_write(bridge->exchange, bytes, size);
}

static size_t method_backlog(struct caller *caller)
{
	return exchange_backlog(bridge_of(caller)->exchange);
}

static void method_want_input(struct caller *caller)
{
	struct bridge *bridge = bridge_of(caller);

	if (bridge->hooks->want_input)
		bridge->hooks->want_input(bridge->exchange, bridge->data);
	else
		exchange_read(bridge->exchange);
}

static void method_progress(struct caller *caller, const json_t *progress)
{
	struct bridge *bridge = bridge_of(caller);

	if (bridge->hooks->progress)
		bridge->hooks->progress(bridge->exchange, bridge->data, progress);
}

static void bridge_finish(void *data)
{
	struct bridge *bridge = data;
	AUTO(json_decref) json_t *result = TAKE(bridge->result);
	struct fault fault = bridge->fault;

	bridge->state = BRIDGE_IDLE;
	exchange_kick(bridge->exchange);
	if (bridge->hooks->finish)
		bridge->hooks->finish(bridge->exchange, bridge->data, result, result ? NULL : &fault);
	else if (result && bridge->hooks->succeeded)
		bridge->hooks->succeeded(bridge->exchange, bridge->data, result);
	else
		bridge_answer(bridge->exchange, result, result ? NULL : &fault);
}

json_t *bridge_result_for(const struct principal *principal, const json_t *result)
{
	AUTO(json_decref) json_t *copy = NULL;

	if (principal->role != ROLE_VIEWER)
		return json_incref((json_t *)result);
	copy = json_deep_copy(result);
	return prelude_hide_values(copy) < 0 ? NULL : TAKE(copy);
}

/* The hook runs from a timer, so that it may call the scheduler. */
static void method_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	struct bridge *bridge = bridge_of(caller);

	bridge->state = BRIDGE_FINISHED;
	if (fault)
		bridge->fault = *fault;
	else if (!(bridge->result = bridge_result_for(&caller->principal, result)))
		fault_set(&bridge->fault, -ENOMEM, "make the reply");
	loop_timer_start(&bridge->timer, exchange_loop(bridge->exchange), 0, bridge_finish, bridge);
}

static const struct caller_methods methods = {
	.accepted = method_accepted,
	.output = method_output,
	.backlog = method_backlog,
	.want_input = method_want_input,
	.progress = method_progress,
	.finish = method_finish,
};

static void bridge_on_input(void *data, const char *bytes, size_t size)
{
	struct bridge *bridge = data;

	if (bridge->hooks->input)
		bridge->hooks->input(bridge->exchange, bridge->data, bytes, size);
	else
		bridge_input(bridge->exchange, bytes, size);
}

static void bridge_on_drained(void *data)
{
	struct bridge *bridge = data;

	if (bridge->state == BRIDGE_CALLING)
		caller_drained(&bridge->caller);
	if (bridge->hooks->drained)
		bridge->hooks->drained(bridge->exchange, bridge->data);
}

static bool bridge_leave(struct bridge *bridge)
{
	if (bridge && bridge->state == BRIDGE_CALLING && !bridge->caller.left)
		caller_leave(&bridge->caller);
	return bridge && bridge->state != BRIDGE_IDLE;
}

bool bridge_detach(struct exchange *exchange)
{
	bool is_pending = bridge_leave(exchange->aside);

	return bridge_leave(exchange->bridge) || is_pending;
}

bool bridge_is_calling(const struct exchange *exchange)
{
	return exchange->bridge && exchange->bridge->state != BRIDGE_IDLE;
}

static void bridge_on_left(void *data)
{
	struct bridge *bridge = data;

	if (bridge->hooks->left)
		bridge->hooks->left(bridge->exchange, bridge->data);
	bridge_leave(bridge);
}

/* A stream that is between two reads of its job must still get to hear how the stop ended that. */
static int call_check(const struct exchange *exchange, const char *operation, const json_t *params,
		      struct fault *fault)
{
	if (exchange->has_left || exchange->stage == STAGE_ENDED)
		return fault_say(fault, -ECONNRESET, "the caller left");
	if (exchange->server->is_stopping &&
	    !(exchange_is_streaming(exchange) && strcmp(operation, "job.read") == 0))
		return fault_say(fault, -ESHUTDOWN, "the daemon is stopping");
	return params ? 0 : fault_set(fault, -ENOMEM, "read the request");
}

static void bridge_start(struct exchange *exchange, struct bridge **place, const char *operation,
			 json_t *params, const struct bridge_hooks *hooks, void *data)
{
	static const struct exchange_hooks own_hooks = { bridge_on_input, bridge_on_drained, bridge_on_left };
	static const struct bridge_hooks no_hooks = { 0 };
	struct bridge *bridge = *place ?: exchange_alloc(exchange, sizeof(*bridge), NULL);
	struct fault fault;

	if (!bridge) {
		json_decref(params);
		return;
	}
	*place = bridge;
	bridge->exchange = exchange;
	bridge->caller = (struct caller){
		.methods = &methods, .uid = geteuid(), .gid = getegid(), .principal = exchange->principal
	};
	bridge->hooks = hooks ?: &no_hooks;
	bridge->data = data;
	bridge->state = BRIDGE_CALLING;
	exchange_set_hooks(exchange, &own_hooks, exchange->bridge);
	if (call_check(exchange, operation, params, &fault) < 0)
		method_finish(&bridge->caller, NULL, &fault);
	else
		operation_call(exchange_service(exchange), operation, params, &bridge->caller);
	json_decref(params);
}

void bridge_call(struct exchange *exchange, const char *operation, json_t *params,
		 const struct bridge_hooks *hooks, void *data)
{
	bridge_start(exchange, &exchange->bridge, operation, params, hooks, data);
}

void bridge_call_aside(struct exchange *exchange, const char *operation, json_t *params,
		       const struct bridge_hooks *hooks, void *data)
{
	bridge_start(exchange, &exchange->aside, operation, params, hooks, data);
}

void bridge_input(struct exchange *exchange, const char *bytes, size_t size)
{
	if (exchange->bridge && exchange->bridge->state == BRIDGE_CALLING)
		caller_input(&exchange->bridge->caller, bytes, size);
}

void bridge_cancel(struct exchange *exchange)
{
	if (exchange->bridge && exchange->bridge->state == BRIDGE_CALLING)
		caller_cancel(&exchange->bridge->caller);
}
