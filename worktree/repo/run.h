/*
 * Runs real git for a call that adds or fetches a base. Git inherits the call's confinement, never prompts,
 * runs no hook, and ends when the call does, however that ends.
 */
#pragma once

#include "base/buffer.h"
#include "worktree/repo/repo.h"

#define RUN_OUTPUT_MAX ((size_t)256 << 20)
#define WARNINGS_MAX 32

/* For git's environment, where no other user can read it. A zeroed one is empty. */
struct variables {
	struct buffer text; /* each ends in a NUL */
	int setting_count;
	bool has_failed; /* for want of memory; running git then fails */
	char *secret;    /* or NULL. It is taken out of what git prints. */
};

PRINTF_LIKE(2) void variables_put(struct variables *variables, const char *format, ...);

/* Overrides a setting of git's. The format gives its name. */
PRINTF_LIKE(3) void variables_set(struct variables *variables, const char *value, const char *format, ...);

void auto_variables_clear(struct variables *variables);

struct runner {
	const struct git_call *call;
	char scratch[PATH_MAX]; /* the edit's draft, as a folder for whatever is temporary */
	bool has_lfs;           /* whether git-lfs is installed */
	json_t *warnings;

	/* Private. */
	pid_t guard;
	int guard_fd, alive_fd;
	unsigned name_count;
};

/* The runner starts zeroed. End it before the edit. */
int runner_begin(struct runner *runner, const struct git_call *call, const struct repo_edit *edit,
		 struct fault *fault);
void auto_runner_end(struct runner *runner);

/* Writes a new path in the scratch folder, and returns it. */
const char *runner_name(struct runner *runner, char path[PATH_MAX]);

/* Adds the fault's sentence to the warnings. Those beyond WARNINGS_MAX are dropped, and the last says so. */
void runner_warn(struct runner *runner, const struct fault *fault);

/* Any member may be left out. Without reads_user_config, git also has no way to reach a remote. */
struct command {
	const char *git_dir, *work_tree;
	const struct variables *variables;
	bool reads_user_config;
	const struct buffer *input;
	struct buffer *output; /* is appended to, and has a NUL beyond its end */
};

/* Words that are NULL are left out. A fault has what git printed, less any credentials. */
#define WORDS(...) (const char *[]){ __VA_ARGS__ }, COUNT_OF(((const char *[]){ __VA_ARGS__ }))
#define RUN_GIT(runner, command, fault, ...) runner_run(runner, command, WORDS(__VA_ARGS__), fault)
int runner_run(struct runner *runner, const struct command *command, const char *const *words, size_t count,
	       struct fault *fault);

/* Appends text and a line end. */
int lines_add(struct buffer *lines, const char *text, struct fault *fault);

/* Each text in a buffer of texts that end in a NUL. */
#define TEXTS_EACH(text, buffer)                                                                             \
	for (const char *(text) = buffer_front(buffer); (text) < buffer_front(buffer) + buffer_size(buffer); \
	     (text) += strlen(text) + 1)
