/* Ends a command, those of a session, or all of a sandbox's. */
#include "api/opensandbox/adapter.h"
#include "sched/helpers/shell-session.h"
#include "sched/receipts/receipt.h"

struct canceling {
	json_t *jobs; /* the ids of those to cancel */
	const char *session;
	void (*done)(struct exchange *exchange);
};

/* Newest first, so that none starts because an earlier one has made room. */
static void cancel_go_on(struct exchange *exchange, void *data, const json_t *result,
			 const struct fault *fault)
{
	static const struct bridge_hooks hooks = { .finish = cancel_go_on };
	struct canceling *canceling = data;
	size_t count = json_array_size(canceling->jobs);

	(void)result;
	if (fault && fault->code != -ENOENT) {
		exchange_fail(exchange, fault);
	} else if (count > 0) {
		adapter_call(exchange, "job.cancel",
			     json_pack("{s:O}", "job", json_array_get(canceling->jobs, count - 1)), &hooks,
			     canceling);
		json_array_remove(canceling->jobs, count - 1);
	} else {
		canceling->done(exchange);
	}
}

static void cancel_on_page(struct exchange *exchange, void *data, const json_t *page,
			   const struct fault *fault)
{
	static const struct bridge_hooks hooks = { .finish = cancel_on_page };
	struct canceling *canceling = data;
	const json_t *job;
	size_t i;

	json_array_foreach (json_object_get(page, "jobs"), i, job) {
		if (receipt_json_is_final(job) ||
		    (canceling->session && !string_is(job, "session", canceling->session)))
			continue;
		if (json_array_append(canceling->jobs, json_object_get(job, "id")) < 0) {
			exchange_reply_json(exchange, 500, NULL);
			return;
		}
	}
	if (member_is_set(page, "next"))
		adapter_call(exchange, "job.list",
			     json_pack("{s:O}", "cursor", json_object_get(page, "next")), &hooks, canceling);
	else
		cancel_go_on(exchange, canceling, NULL, fault);
}

static void canceling_clear(void *memory)
{
	json_decref(((struct canceling *)memory)->jobs);
}

void jobs_cancel(struct exchange *exchange, const char *session, void (*done)(struct exchange *exchange))
{
	static const struct bridge_hooks hooks = { .finish = cancel_on_page };
	struct canceling *canceling = exchange_alloc(exchange, sizeof(*canceling), canceling_clear);

	if (!canceling)
		return;
	*canceling = (struct canceling){ json_array(), session, done };
	adapter_call(exchange, "job.list", json_object(), &hooks, canceling);
}

static void on_interrupted(struct exchange *exchange, void *data, const json_t *receipt)
{
	(void)data, (void)receipt;
	adapter_reply_empty(exchange);
}

static void interrupt_session(struct exchange *exchange, const json_t *sandbox, const char *id, json_t *state)
{
	(void)sandbox, (void)state;
	jobs_cancel(exchange, id, adapter_reply_empty);
}

void command_interrupt(struct exchange *exchange, const json_t *sandbox)
{
	static const struct bridge_hooks hooks = { .succeeded = on_interrupted };
	const char *id = exchange_query(exchange, "id");

	if (!id)
		exchange_refuse(exchange, 400, "the query needs an id");
	else if (shell_session_is_id(id))
		session_open(exchange, sandbox, id, interrupt_session);
	else
		adapter_call(exchange, "job.cancel", json_pack("{s:o}", "job", jsonx_bytes(id)), &hooks,
			     NULL);
}

static void kill_reply(struct exchange *exchange)
{
	exchange_reply(exchange, 204, NULL, NULL, 0);
}

/* The sandbox is dead by now, whatever became of the files. */
static void kill_on_sessions(struct exchange *exchange, void *data, const json_t *result,
			     const struct fault *fault)
{
	(void)data, (void)result, (void)fault;
	jobs_cancel(exchange, NULL, kill_reply);
}

static void kill_on_marked(struct exchange *exchange, void *data, const json_t *result)
{
	static const struct bridge_hooks hooks = { .finish = kill_on_sessions };

	(void)data, (void)result;
	adapter_call(exchange, "file.delete",
		     json_pack("{s:s, s:b}", "path", SESSIONS_FOLDER, "recursive", true), &hooks, NULL);
}

static void kill_mark(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = kill_on_marked };

	adapter_call(exchange, "profile.set", json_pack("{s:s}", "profile", "{\"killed\": true}"), &hooks,
		     NULL);
}

/*
 * Cancels the jobs, marks the sandbox as killed, and cancels those that came meanwhile. A kill that fails
 * in the first round can so be tried again.
 */
void lifecycle_kill(struct exchange *exchange, const json_t *sandbox)
{
	(void)sandbox;
	jobs_cancel(exchange, NULL, kill_mark);
}
