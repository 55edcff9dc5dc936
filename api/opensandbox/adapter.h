/*
 * OpenSandbox's routes. A sandbox is a context, with a profile (api/calls/profile-calls.c) for its variables
 * and its metadata. These files share this header:
 *
 *     routes.c    the table of routes
 *     adapter.c   what all handlers need
 *     lifecycle.c creates, describes, lists and kills sandboxes
 *     command.c   runs commands, and tells about them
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

/* routes.c */
extern const struct http_adapter opensandbox_adapter;

/* adapter.c */
const char *adapter_sandbox(const struct exchange *exchange);

/* Takes profile.show's outcome. Unless the sandbox lives, ends the exchange. */
bool adapter_is_live(struct exchange *exchange, const json_t *sandbox, const struct fault *fault);

/* bridge_call, with the sandbox as the context. */
void adapter_call(struct exchange *exchange, const char *operation, json_t *params,
		  const struct bridge_hooks *hooks, void *data);

/* Leaves *value alone if the query lacks the name. With false, it has ended the exchange. */
bool adapter_query_count(struct exchange *exchange, const char *name, int64_t least, int64_t *value);

/* Neither absent, null, false nor empty. */
bool member_is_set(const json_t *object, const char *key);

/* lifecycle.c */
void lifecycle_create(struct exchange *exchange);
void lifecycle_list(struct exchange *exchange);
adapter_handler lifecycle_describe, lifecycle_endpoint, lifecycle_renew, lifecycle_kill;

/* command.c */
adapter_handler command_run, command_interrupt, command_status, command_logs;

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
