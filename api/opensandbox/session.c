/* A session is a file in the context's scratch, so any node serves it, and no daemon remembers anything. */
#include <stdio.h>

#include "api/opensandbox/adapter.h"
#include "api/opensandbox/session-log.h"
#include "base/io.h"
#include "sched/helpers/shell-session.h"

#define LOG_SIZE_MAX ((json_int_t)4 << 20)
#define LOG_LINES_MAX 65536          /* it is read on the loop */
#define LOG_SLACK ((size_t)64 << 10) /* how much of it may be out of date */

struct session {
	char id[SESSION_ID_SIZE];
	json_t *sandbox, *state;
	struct buffer log;
	bool has_failed;
	session_handler *handle;
};

static void session_clear(void *memory)
{
	struct session *session = memory;

	json_decref(session->sandbox);
	json_decref(session->state);
	buffer_clear(&session->log);
}

static json_t *session_path(const char *id)
{
	return json_sprintf(SESSIONS_FOLDER "/%s", id);
}

static void session_write(struct exchange *exchange, struct session *session, const char *etag,
			  const struct bridge_hooks *hooks)
{
	AUTO(free) char *text = session_log_format(session->state);

	adapter_call(exchange, "file.write",
		     json_pack("{s:o, s:o, s:b, s:s*}", "path", session_path(session->id), "content",
			       text ? jsonx_bytes(text) : NULL, "parents", true, "if_match", etag),
		     hooks, session);
}

static void create_on_written(struct exchange *exchange, void *data, const json_t *status)
{
	struct session *session = data;

	(void)status;
	exchange_reply_json(exchange, exchange_route(exchange)->variant == SESSION_WITH_PTY ? 201 : 200,
			    json_pack("{s:s}", "session_id", session->id));
}

/* A job can work in a folder that the file tools can't reach, such as /usr. */
static void create_on_folder(struct exchange *exchange, void *data, const json_t *status,
			     const struct fault *fault)
{
	static const struct bridge_hooks hooks = { .succeeded = create_on_written };

	(void)status;
	if (fault && fault->code != -EACCES)
		exchange_fail(exchange, fault);
	else
		session_write(exchange, data, NULL, &hooks);
}

void session_create(struct exchange *exchange, const json_t *sandbox)
{
	static const struct bridge_hooks hooks = { .finish = create_on_folder };
	struct session *session = exchange_alloc(exchange, sizeof(*session), session_clear);
	const json_t *body = exchange_json(exchange);
	const char *cwd = string_at(body, "cwd"), *command = string_at(body, "command");
	bool has_command =
		exchange_route(exchange)->variant == SESSION_WITH_PTY && member_is_set(body, "command");

	(void)sandbox;
	if (!session)
		return;
	session->state = json_pack("{s:s, s:s*}", "PWD", cwd, SESSION_COMMAND, has_command ? command : NULL);
	if ((body && !json_is_object(body)) || (member_is_set(body, "cwd") && !cwd[0]))
		exchange_refuse(exchange, 400, "the body must be an object, and its cwd text without a NUL");
	else if (has_command && !command[0])
		exchange_refuse(exchange, 400, "command must be text without a NUL");
	else if (!session->state || io_random_hex(session->id, sizeof(session->id)) < 0)
		exchange_reply_json(exchange, 500, NULL);
	else if (cwd[0])
		adapter_call(exchange, "file.mkdir", json_pack("{s:s}", "path", cwd), &hooks, session);
	else
		create_on_folder(exchange, session, NULL, NULL);
}

static void open_on_bytes(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct session *session = data;

	(void)exchange, (void)stream;
	session->has_failed |= buffer_append(&session->log, bytes, size) < 0;
}

/* If the log could not be shortened, as when a job has added to it meanwhile, the next request tries. */
static void open_finish(struct exchange *exchange, void *data, const json_t *status,
			const struct fault *fault)
{
	struct session *session = data;

	(void)status, (void)fault;
	session->handle(exchange, session->sandbox, session->id, session->state);
}

static bool log_fits(const struct buffer *log, const json_t *status)
{
	const char *at = buffer_front(log), *end = at + buffer_size(log);
	int lines = 0;

	for (; lines <= LOG_LINES_MAX && at < end && (at = memchr(at, '\n', (size_t)(end - at))); at++)
		lines++;
	return lines <= LOG_LINES_MAX && number_at(status, "size") <= LOG_SIZE_MAX;
}

static void open_on_read(struct exchange *exchange, void *data, const json_t *status,
			 const struct fault *fault)
{
	static const struct bridge_hooks hooks = { .finish = open_finish };
	struct session *session = data;
	AUTO(free) char *shortest = NULL;

	if (!fault && !log_fits(&session->log, status)) {
		exchange_refuse(
			exchange, 413,
			"the variables of session \"%s\" take over %d MiB or %d lines (create another)",
			session->id, (int)(LOG_SIZE_MAX >> 20), LOG_LINES_MAX);
		return;
	}
	if (!fault && !session->has_failed)
		session->state = session_log_read(buffer_front(&session->log), buffer_size(&session->log));
	if (fault && fault->code == -ENOENT)
		exchange_refuse(exchange, 404, "there is no session \"%s\"", session->id);
	else if (!session->state || !(shortest = session_log_format(session->state)))
		bridge_answer(exchange, NULL, fault);
	else if (buffer_size(&session->log) > strlen(shortest) + LOG_SLACK)
		session_write(exchange, session, string_at(status, "etag"), &hooks);
	else
		open_finish(exchange, session, NULL, NULL);
}

static bool id_check(struct exchange *exchange, const char *id)
{
	if (!shell_session_is_id(id))
		exchange_refuse(exchange, 404, "there is no session \"%.64s\"", id);
	return shell_session_is_id(id);
}

void session_open(struct exchange *exchange, const json_t *sandbox, const char *id, session_handler *handle)
{
	static const struct bridge_hooks hooks = { .output = open_on_bytes, .finish = open_on_read };
	struct session *session = exchange_alloc(exchange, sizeof(*session), session_clear);

	if (!session || !id_check(exchange, id))
		return;
	*session = (struct session){ .sandbox = json_incref((json_t *)sandbox), .handle = handle };
	snprintf(session->id, sizeof(session->id), "%s", id);
	adapter_call(exchange, "file.read",
		     json_pack("{s:o, s:I}", "path", session_path(id), "length", LOG_SIZE_MAX), &hooks,
		     session);
}

void session_run(struct exchange *exchange, const json_t *sandbox)
{
	session_open(exchange, sandbox, exchange_value(exchange, "session"), command_run_in);
}

static void on_deleted(struct exchange *exchange, void *data, const json_t *result, const struct fault *fault)
{
	const char *id = exchange_value(exchange, "session");

	(void)data, (void)result;
	if (fault && fault->code == -ENOENT)
		exchange_refuse(exchange, 404, "there is no session \"%s\"", id);
	else if (fault)
		exchange_fail(exchange, fault);
	else
		jobs_cancel(exchange, id, adapter_reply_empty);
}

void session_delete(struct exchange *exchange, const json_t *sandbox)
{
	static const struct bridge_hooks hooks = { .finish = on_deleted };
	const char *id = exchange_value(exchange, "session");

	(void)sandbox;
	if (id_check(exchange, id))
		adapter_call(exchange, "file.delete", json_pack("{s:o}", "path", session_path(id)), &hooks,
			     NULL);
}
