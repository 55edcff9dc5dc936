/*
 * OpenSandbox's routes. A sandbox is a context, with a profile (api/calls/profile-calls.c) for its variables
 * and its metadata. These files share this header:
 *
 *     routes.c    the table of routes
 *     adapter.c   what all handlers need
 *     lifecycle.c creates, describes and lists sandboxes
 *     command.c   runs commands, and tells about them
 *     session.c   keeps a folder and variables from one command to the next
 *     pty.c       a session's terminal
 *     cancel.c    interrupts commands, and kills sandboxes
 *     files.c     the routes that are a list of file operations
 *     listing.c   lists and searches
 *     download.c, upload.c
 */
#pragma once

#include "api/common/text.h"
#include "api/http/bridge.h"
#include "base/jsonx.h"

/* Runs once the route's sandbox is known to live. sandbox is the result of profile.show, and is borrowed. */
typedef void adapter_handler(struct exchange *exchange, const json_t *sandbox);

/* Likewise, once the session is known to exist. state is session_log_read's. All three last as the exchange
 * does. */
typedef void session_handler(struct exchange *exchange, const json_t *sandbox, const char *id, json_t *state);

/* routes.c */
extern const struct http_adapter opensandbox_adapter;

/* adapter.c */
const char *adapter_sandbox(const struct exchange *exchange);

/* Takes profile.show's outcome. Unless the sandbox lives, ends the exchange. */
bool adapter_is_live(struct exchange *exchange, const json_t *sandbox, const struct fault *fault);

/* bridge_call, with the sandbox as the context. */
void adapter_call(struct exchange *exchange, const char *operation, json_t *params,
		  const struct bridge_hooks *hooks, void *data);

void adapter_reply_empty(struct exchange *exchange);

/* Leaves *value alone if the query lacks the name. With false, it has ended the exchange. */
bool adapter_query_count(struct exchange *exchange, const char *name, int64_t least, int64_t *value);

/* Neither absent, null, false nor empty. */
bool member_is_set(const json_t *object, const char *key);

/* lifecycle.c */
void lifecycle_create(struct exchange *exchange);
void lifecycle_list(struct exchange *exchange);
adapter_handler lifecycle_describe, lifecycle_endpoint, lifecycle_renew;

/* command.c */
adapter_handler command_run, command_status, command_logs;
session_handler command_run_in;

/* The exit status as a shell gives it, or -1 unless the job ran to its end; and then why it did not. */
int64_t receipt_status(const json_t *receipt);
json_t *receipt_error_text(const json_t *receipt);

/* session.c */
#define SESSION_WITH_PTY 1            /* a variant of the first */
#define SESSION_COMMAND "PTY_COMMAND" /* in the state of such a one, if it is not to run a shell */

adapter_handler session_create, session_run, session_delete;
void session_open(struct exchange *exchange, const json_t *sandbox, const char *id, session_handler *handle);

/* pty.c */
enum pty_variant {
	PTY_STATUS,
	PTY_CONNECT,
};

adapter_handler pty_open;

/* cancel.c */
adapter_handler command_interrupt, lifecycle_kill;

/* Cancels the unfinished jobs of a session, or with NULL all. Calls done unless that fails. */
void jobs_cancel(struct exchange *exchange, const char *session, void (*done)(struct exchange *exchange));

/* files.c */
enum batch_variant {
	BATCH_INFO,
	BATCH_DELETE_FILES,
	BATCH_DELETE_FOLDERS,
	BATCH_CHMOD,
	BATCH_MKDIR,
	BATCH_MOVE,
	BATCH_REPLACE,
};

adapter_handler files_batch; /* the route's variant says which */

/* A FileInfo, from what file.stat gives. */
json_t *file_info(const json_t *status);

/* Sets "mode" in params from a Permission, if that has one. -ENOSYS if it names an owner. */
int permission_read(const json_t *permission, json_t *params, struct fault *fault);

/* listing.c, download.c and upload.c */
adapter_handler folders_list, files_search, files_download;
void files_upload(struct exchange *exchange);
