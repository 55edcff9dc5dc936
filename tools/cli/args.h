/*
 * Turns a command line into a command and the parameters of its operation.
 *
 * It checks form only: whether an id or a limit is acceptable is for the daemon to say.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

enum option_id {
	OPTION_SCRIPT,
	OPTION_TIMEOUT,
	OPTION_KEY,
	OPTION_PARALLEL,
	OPTION_DETACH,
	OPTION_BACKGROUND,
	OPTION_TTY,
	OPTION_CWD,
	OPTION_END,
	OPTION_ATTACH,
	OPTION_ALWAYS,
	OPTION_FOLLOW,
	OPTION_STDIN,
	OPTION_STATELESS,
	OPTION_QUOTA,
	OPTION_INODES,
	OPTION_TTL_DAYS,
	OPTION_READ_ONLY,
	OPTION_KEEP_MOUNTS,
	OPTION_OWNER,
	OPTION_SECOND_MOUNT,
	OPTION_DEADLINE,
	OPTION_ROUNDS,
	OPTION_FILES,
	OPTION_SIZE,
	OPTION_REPORT,
	OPTION_CHART,
	OPTION_FROM,
	OPTION_BRANCH,
	OPTION_DEPTH,
	OPTION_FILTER,
	OPTION_SPARSE,
	OPTION_CARRY,
	OPTION_AUTHOR,
	OPTION_FORCE,
	OPTION_DRY_RUN,
	OPTION_CONTEXT,
	OPTION_ROLE,
	OPTION_NAME,
	OPTION_EXPIRES,
	OPTION_LISTEN,
	OPTION_TLS_CERT,
	OPTION_TLS_KEY,
	OPTION_OFFSET,
	OPTION_STDERR_OFFSET,
	OPTION_LENGTH,
	OPTION_MODE,
	OPTION_PARENTS,
	OPTION_IF_MATCH,
	OPTION_CREATE,
	OPTION_OLD,
	OPTION_NEW,
	OPTION_ALL,
	OPTION_IN,
	OPTION_GLOB,
	OPTION_REGEX,
	OPTION_IGNORE_CASE,
	OPTION_NO_IGNORE,
	OPTION_CONTEXT_LINES,
	OPTION_LIMIT,
	OPTION_CURSOR,
	OPTION_OVERWRITE,
	OPTION_RECURSIVE,
	OPTION_CREDENTIAL,
	OPTION_ENDPOINT,
	OPTION_FILE,
	OPTION_ENV,
	OPTION_CLEAR,
	OPTION_SINCE,
	OPTION_STAT,
	OPTION_PATH,
	OPTION_WORKTREE,
	/* Every command takes those from here on. */
	OPTION_VOLUME,
	OPTION_CONFIG,
	OPTION_JSON,
	OPTION_HELP,
	OPTION_VERSION,
	OPTION_COUNT
};

#define TAKES(name) [OPTION_##name] = true
#define OPERANDS_MAX 3

static inline bool option_repeats(int id)
{
	return id == OPTION_CREDENTIAL || id == OPTION_ENDPOINT || id == OPTION_FILE || id == OPTION_ENV ||
	       id == OPTION_PATH;
}

struct option_spec {
	const char *name;
	const char *value; /* what help calls its value; NULL if it takes none */
	const char *help;
	const char *param; /* the parameter that it sets, if any */
	int (*convert)(json_t *params, const char *param, const char *text);
	const char *form; /* what convert wants, for the message when it gives -EINVAL */
};

/* One whose name is in brackets may be left out. It is then empty, unless the command has omits_operand. */
struct operand {
	const char *name, *param;
};

struct client;

struct command {
	const char *group; /* "job" in "job list"; NULL for a command of one word */
	const char *name;
	struct operand operands[OPERANDS_MAX];
	bool options[OPTION_COUNT]; /* { TAKES(NAME), ... } */
	bool omits_operand;
	bool takes_program; /* it needs either -c SCRIPT or -- PROGRAM ARG... */
	bool exits_as_job;  /* its own failures give 125, to stand apart from a job's statuses */
	const char *op;

	/* Returns an exit status, or a negative errno with the fault set. NULL: call op and print the result.
	 */
	int (*run)(struct client *client, struct fault *fault);
	void (*print)(const json_t *result); /* for people */
	const char *sentence;                /* in its place, a format for print_sentence */

	const char *summary, *details, *examples;

	const struct command *more; /* in a table's last row, which has no name: where it goes on */
};

static inline const struct command *command_next(const struct command *command)
{
	return command[1].more ?: command + 1;
}

struct args {
	const struct command *command; /* NULL if the line names none */
	const char *group;             /* set as soon as the first word names one */
	/* Each option's value, pointing into argv; "" for one that takes none; NULL if it is absent. */
	const char *options[OPTION_COUNT];
	json_t *params;
};

extern const struct option_spec option_specs[OPTION_COUNT];

/*
 * argv lacks the program's name and ends with NULL; commands ends with a zeroed row. Even after a failure,
 * args has the command and the options that were understood, and must be cleared.
 * With --help or --version, the rest of the line need not be complete.
 */
int args_parse(struct args *args, const struct command *commands, char *const *argv, struct fault *fault);
void args_clear(struct args *args);

/* Where an unfinished line has got to. */
struct args_end {
	const struct option_spec *awaits_value; /* the last word, if its value must follow */
	size_t word_count;                      /* of those before "--" that are no option or value */
	bool is_past_options;                   /* "--" has been seen */
};

/* Reads the start of a line, passing over what is wrong in it. args gets no params, and needs no clearing. */
struct args_end args_parse_start(struct args *args, const struct command *commands, char *const *argv);

static inline void auto_args_clear(struct args *args)
{
	args_clear(args);
}
