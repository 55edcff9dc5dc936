/* Reads an operation's parameters out of JSON, by a table, so that every adapter gets the same checks. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/fault.h"

/* Every parameter of every operation. Absent or null ones are NULL, false, or -1. */
struct params {
	char *context, *job, *key, *script, *path, *name, *source, *from, *via;
	char *role, *token;
	char *profile, *session;
	char *grant, *approval;
	bool always;
	json_t *credentials, *endpoints, *files, *env; /* the operation checks their form */
	int64_t expires_seconds;
	char *cursor, *state;
	int64_t limit, stdout_offset, stderr_offset;
	char *to, *pattern, *glob, *if_match, *if_none_match;
	json_t *content, *old_text, *new_text; /* strings that may hold any byte */
	int64_t offset;                        /* may be negative; absent, it is 0 */
	int64_t length, mode, context_lines;
	bool follow, parents, all, regex, ignore_case, no_ignore, overwrite, recursive, no_folder, as_text;
	char *step, *worktree, *author, *branch, *filter;
	json_t *paths, *sparse; /* the operation checks their form */
	int64_t max_bytes, port, depth;
	bool brief, carry, newest_first, since, stat, text_only;
	char *cwd, *signal, *reader;
	json_t *text; /* a string that may hold any byte */
	int64_t rows, columns;
	bool background, tty, end, sole;
	struct buffer argv; /* each argument and its NUL */
	int64_t timeout_ms, quota_bytes, quota_inodes, ttl_days, uid, gid;
	bool parallel, detach, with_stdin, stateless, stream, output, read_only, keep_mounts, force, dry_run;
};

/*
 * names lists those that the operation takes, and ends with NULL; a final "?" makes one optional. Any
 * other is refused. Call params_clear afterwards, also after a fault.
 */
int params_read(const json_t *object, const char *const *names, struct params *params, struct fault *fault);
void params_clear(struct params *params);

static inline void auto_params_clear(struct params *params)
{
	params_clear(params);
}
