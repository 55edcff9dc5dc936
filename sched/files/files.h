/*
 * The file tools. Each call has a thread, which works through its context's view as a job does, but needs no
 * lease and waits for no job.
 */
#pragma once

#include "sched/context/active-context.h"

struct files;

enum file_verb {
	FILE_STAT,
	FILE_LIST,
	FILE_READ,
	FILE_SEARCH,
	/* Those from here on change something. */
	FILE_WRITE,
	FILE_EDIT,
	FILE_MOVE,
	FILE_DELETE,
	FILE_MKDIR,
	FILE_CHMOD,
	/* With a job_id these rely on that job's lease. */
	FILE_UNDO,   /* answers {"report": as history_undo's, "changes", "history", "published", "fault"?} */
	FILE_SETTLE, /* only does what every call does first: rolls back an undo that has not finished */
};

/* docs/reference/files.md has their meanings. Absent ones are NULL, false or -1, but offset is 0. */
struct file_request {
	enum file_verb verb;
	const char *context, *path, *to, *cursor, *pattern, *glob, *if_match, *if_none_match;
	json_t *content, *old_text, *new_text; /* strings, of any bytes */
	int64_t offset, length, limit, mode, context_lines;
	const char *job_id, *step;
	bool since, force;
	bool follow, parents, all, regex, ignore_case, no_ignore, overwrite, recursive, no_folder;
	bool as_text; /* content may come from a lossy read; the result gets "had_crlf" and "had_links" */
};

int files_new(struct active_contexts *contexts, struct files **ret, struct fault *fault);

/* Only when it is not busy. NULL is skipped. */
void files_free(struct files *files);

/* Copies the request. -ESTALE, from the call, means that if_match or if_none_match did not hold. */
int files_call(struct files *files, const struct file_request *request, struct caller *caller,
	       struct fault *fault);

/* A FILE_SETTLE that nobody waits for. A failure is logged. */
void files_settle(struct files *files, const char *context);

bool files_are_busy(const struct files *files);

/* Cancels every call. */
void files_stop(struct files *files);

/* While it stands, the context's new calls are refused, and its view doesn't linger after the others. */
struct files_bar {
	struct list link;
	const char *context;
};

void files_bar_start(struct files *files, struct files_bar *bar, const char *context);
void files_bar_stop(struct files_bar *bar);
bool files_are_barred(const struct files *files, const char *context);
