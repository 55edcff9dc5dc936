/*
 * What the parts of policy_judge share. The judge walks a script, takes wrappers off each command, and raises
 * one judgement as it goes. A failure is kept in the judge and ends the walk, so its functions return
 * nothing.
 *
 * A command can run a script, so command.c, script.c, builtin.c, wrapper.c and wrapper-shell.c descend
 * recursively. No other file calls back into them.
 */
#pragma once

#include "sched/judge/judge.h"
#include "sched/shell/words.h"

#define JUDGE_DEPTH_MAX 32  /* wrappers and scripts, one within another */
#define JUDGE_PART_SIZE 408 /* more than a judgement keeps, so that it marks the cut */
#define JUDGE_ENV_MAX 1024
#define JUDGE_BUDGET ((size_t)8 * SHELL_SIZE_MAX)

/* Follows a reason to ask, where the command can be written so that it needs no approval. */
#define AVOID(how) " (to avoid the question, " how ")"
#define WHY_UNKNOWN_SCRIPT "the script that it runs is not known before it runs" AVOID("spell the script out")
#define AVOID_EVALUATION AVOID("spell the value out, or do arithmetic with expr, as in n=$(expr \"$n\" + 1)")

struct setting;

struct judge {
	const struct policy *policy;
	const struct subject *subject;
	struct judgement *judgement;
	struct fault *fault;
	bool failed;
	unsigned depth;
	size_t budget;   /* bytes to parse, and words to compare, that are left */
	size_t searched; /* bytes, by judge_ask_unread */
	size_t compared; /* by judge_compare */
	bool has_unread; /* so all the script's words have been searched */

	json_t *values;    /* for each variable: true if it may hold text, or the variables copied to it */
	json_t *evaluated; /* for each variable whose value bash evaluates: where */
	char *env[JUDGE_ENV_MAX + 1]; /* as in struct invocation */
	size_t env_count;
	bool saw_repeated; /* a command that may run after later ones */
	bool env_is_late;  /* env has changed since then */

	const json_t *approval; /* the last standing one that let a command pass */
	bool part_is_ambiguous; /* a command's text leaves out its quotes, or where its input comes from */
};

/* A variable that is set for one command only. */
struct binding {
	const char *text; /* as in struct invocation */
	const struct binding *next;
};

/* One command, as written or as a wrapper would start it. */
struct command {
	const struct shell_word *words;
	size_t count;
	const char *part;
	const char *folder; /* NULL: not known */
	const struct binding *bindings;
	const struct shell_redirection *input; /* of standard input, if the command has its own */
	const struct shell_command *feeder;    /* the simple command that is piped into it, if there is one */
	const struct scope *scope;             /* the shell that looks it up. NULL: another program does. */
	bool skips_functions;
	bool is_piped;   /* its input is another command's output */
	bool has_more;   /* words that are not known follow */
	bool has_marker; /* xargs or find replaces text in its words, which may look literal */
};

/* One script. */
struct scope {
	const char *source;
	const struct shell_script *script;
	const struct scope *parent; /* that of the eval or trap which runs it */
	json_t *functions;          /* where the first certain definition of each ends */
	size_t reached;             /* functions defined up to here exist when the current command runs */
};

/* state.c */
bool judge_is_over(const struct judge *judge);
void judge_check_memory(struct judge *judge, bool succeeded);
bool judge_spend(struct judge *judge, const struct command *cmd, size_t size);

/* Whether a command needs no allow rule: there is shell(*), or no settings.json. */
bool judge_allows_any(const struct judge *judge);

/* Whether a shell rule, or the lack of one, can deny a command or ask about it. */
bool judge_has_rules(const struct judge *judge);

/*
 * Each asks only if the answer depends on what is not known. The first is for what may hide a command, and
 * the second for a script or name that can't be read.
 */
void judge_ask(struct judge *judge, const char *part, const char *why);
void judge_ask_unread(struct judge *judge, const char *part, const char *why);

/* Whether the part is all of a command's text, and was not cut short. */
static inline bool part_is_whole(const char *part)
{
	return strnlen(part, JUDGE_PART_SIZE) < JUDGE_PART_SIZE - 1;
}

/*
 * judge.c. Judges the commands that an allow rule matches. *ret denies if all are denied, and asks if the
 * rule can allow none. *compared carries the budget of judge_compare from one rule to the next. 0 or -ENOMEM.
 */
int judge_allow_rule(const struct policy *policy, const struct setting *rule, size_t *compared,
		     struct judgement *ret);

/* command.c */
void judge_command(struct judge *judge, const struct command *cmd);

/* The command that starts at words[at], which another program runs. */
struct command command_from(const struct command *cmd, size_t at);

/* script.c. The script inherits the command's folder, bindings and scope. */
void judge_script(struct judge *judge, const struct command *cmd, const char *source, size_t size);
void judge_arithmetic(struct judge *judge, const struct command *cmd, const char *source);

/* The words, joined with spaces, are a script. */
void judge_words_as_script(struct judge *judge, const struct command *cmd, const struct shell_word *words,
			   size_t count);
bool scope_has_function(const struct scope *scope, const char *name);

/* deny.c */
void judge_denials(struct judge *judge, const struct command *cmd);

/* allow.c. It looks at the words as they are, and with other also at that form of them. */
void judge_allowance(struct judge *judge, const struct command *cmd, const struct command *other);

/* The rule matches the command, and so gives the decision of its list. */
void judge_by_rule(struct judge *judge, const struct setting *rule, const struct command *cmd);

/* A deny or ask rule may match it, perhaps by its folder. So only its whole script can be approved for
 * always. */
void judge_doubt(struct judge *judge, const struct setting *rule, const struct command *cmd);

/* Pays for one rule and about this many comparisons of bytes. Past the budget it asks, and returns false. */
bool judge_compare(struct judge *judge, const struct command *cmd, size_t cost);

/* Whether the command is the program of its name in a job's own PATH. */
bool command_is_standard(const struct judge *judge, const struct command *cmd);

/* standing.c. The first takes the text of the rule that asks, or NULL. The second ends a judgement. */
void judge_ask_command(struct judge *judge, const char *rule, const struct command *cmd, const char *why);
void judge_standing_approvals(struct judge *judge);

/* text.c. For Bash(...) rules. name is the command's program, as a rule may name it. */
bool judge_text_matches(struct judge *judge, const struct setting *rule, const struct command *cmd,
			const char *name);
bool judge_text_may_match(struct judge *judge, const struct setting *rule, const struct command *cmd,
			  const char *name);
void judge_phrases(struct judge *judge, const struct command *cmd, const char *source);

/* variables.c. A NULL value is one that is not known. */
void judge_assignment(struct judge *judge, const char *part, const char *name,
		      const struct shell_word *value);
void judge_export(struct judge *judge, const char *part, const char *name, const struct shell_word *value);
void judge_evaluation(struct judge *judge, const char *part, const char *name);
void judge_evaluations(struct judge *judge);

/* Whether text is a substitution that prints only numbers. */
bool judge_is_count(struct judge *judge, const char *text, size_t size);

/* A malloc'd NAME=value, or NAME if that is not known. */
char *binding_text(const char *name, const struct shell_word *value);

/* builtin.c and wrapper.c. Each judges what the command runs, and returns true if it needs no rule itself. */
bool judge_builtin(struct judge *judge, const struct command *cmd);
bool judge_wrapper(struct judge *judge, const struct command *cmd);

/* wrapper-shell.c */
void judge_shell(struct judge *judge, const struct command *cmd);
void judge_sourced_file(struct judge *judge, const struct command *cmd, const struct shell_word *file);

/* For set and a shell's own options: a word of letters, and the name after -o or NULL. */
void judge_shell_option(struct judge *judge, const struct command *cmd, const char *letters,
			const struct shell_word *name);

/* wrapper-git.c. Where git's subcommand is, after its own options. */
size_t judge_git_options(struct judge *judge, const struct command *cmd);
void judge_running_options(struct judge *judge, const struct command *cmd);

/* wrapper-options.c: getopt_long, up to the first operand. */
struct options {
	struct judge *judge;
	const struct command *cmd;
	const char *shorts;      /* as for getopt */
	const char *longs;       /* "name=L ...": like the letter L; "name": a flag; "name:": takes a value */
	size_t at;               /* the next word; start at 1 */
	const char *rest;        /* of a word of letters */
	struct shell_word value; /* its text is NULL if the option has none */
};

/* The letter, '-' for a long option without one, or 0 at the end. One that it can't read asks. */
int options_next(struct options *options);
