/*
 * Runs operations for an exchange, one at a time, as its principal. It is the operation's caller: it passes
 * on back-pressure both ways, and the client's leaving. It takes over the exchange's hooks.
 */
#pragma once

#include "api/http/exchange.h"

/*
 * Each is optional, and gets the data of bridge_call. The first four run within a caller's method:
 * they may use exchange.h, but not the scheduler or the functions below.
 */
struct bridge_hooks {
	void (*accepted)(struct exchange *exchange, void *data, const char *job_id);
	void (*progress)(struct exchange *exchange, void *data, const json_t *progress);
	/* Default: exchange_stream_write if a stream has begun, and otherwise it is dropped. */
	void (*output)(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size);
	/* The operation wants one bridge_input. Default: the next piece of the request's body. */
	void (*want_input)(struct exchange *exchange, void *data);
	/* What an exchange_read of your own gave. Default: bridge_input. */
	void (*input)(struct exchange *exchange, void *data, const char *bytes, size_t size);
	/*
	 * Comes once for each call, also if the client has left, with a borrowed result or a fault. It ends
	 * the exchange, now or later, or calls bridge_call again. Default: bridge_answer.
	 */
	void (*finish)(struct exchange *exchange, void *data, const json_t *result,
		       const struct fault *fault);
	/* In place of finish, where a fault only needs bridge_answer. */
	void (*succeeded)(struct exchange *exchange, void *data, const json_t *result);
	/* The client has left. It comes before the operation hears, so it may call bridge_cancel. */
	void (*left)(struct exchange *exchange, void *data);
	/* The client has taken all that was written. */
	void (*drained)(struct exchange *exchange, void *data);
};

/*
 * Takes over params; NULL means no memory. hooks may be NULL. The hooks but finish and succeeded may be
 * called before it returns. If the exchange is ended while the operation runs, that counts as its caller
 * leaving. After the client has left, the operation is not begun, and finish gets -ECONNRESET.
 */
void bridge_call(struct exchange *exchange, const char *operation, json_t *params,
		 const struct bridge_hooks *hooks, void *data);

/* The same for one further operation beside the running one. It has no streams, and needs a finish hook. */
void bridge_call_aside(struct exchange *exchange, const char *operation, json_t *params,
		       const struct bridge_hooks *hooks, void *data);

/* Ends a begun stream; otherwise replies 200 with the result, or fails. */
void bridge_answer(struct exchange *exchange, const json_t *result, const struct fault *fault);

/* The same as a finish hook, but a connection that a job's server refused or reset gives 502. */
void bridge_answer_as_gateway(struct exchange *exchange, void *data, const json_t *result,
			      const struct fault *fault);

/* caller_input and caller_cancel, for the running operation. */
void bridge_input(struct exchange *exchange, const char *bytes, size_t size);
void bridge_cancel(struct exchange *exchange);

/* Whoever may run a job can print its variables, but a viewer may not. NULL: there is no memory. */
json_t *bridge_result_for(const struct principal *principal, const json_t *result);
