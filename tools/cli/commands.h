/* The table of commands, and the functions that its rows name. */
#pragma once

#include "tools/cli/client.h"

/* The first leads on to the second, which ends with a zeroed row. */
extern const struct command commands[], other_commands[];

/* approve.c */
enum answer {
	ANSWER_NONE, /* there is no terminal, its input ended, or a signal came */
	ANSWER_YES,
	ANSWER_ALWAYS,
	ANSWER_NO,
};

enum answer approval_ask(const struct client *client, const json_t *receipt);
void approvals_print(const json_t *approvals);

/* attach.c */
int job_attach_run(struct client *client, struct fault *fault);
int job_input_run(struct client *client, struct fault *fault);

/* Sets the rows and columns of a job that is about to be submitted, if this process has a terminal. */
int attach_offer_size(struct client *client, struct fault *fault);

/* For a job that has just been submitted with a terminal. Returns as a command does. */
int attach_submitted(struct client *client, const json_t *receipt, struct fault *fault);

/* diff.c */
void diff_print(const json_t *result);

/* files.c */
int file_read_run(struct client *client, struct fault *fault);
int file_list_run(struct client *client, struct fault *fault);
void file_print_stat(const json_t *result);
void file_print_matches(const json_t *result);
void file_print_changed(const json_t *result);

/* history.c */
int history_run(struct client *client, struct fault *fault);
int undo_run(struct client *client, struct fault *fault);

/* Says on standard error if a result's "history" can't be undone. */
void history_note(const json_t *result);

/* jobs.c */
int exec_run(struct client *client, struct fault *fault);
int shell_run(struct client *client, struct fault *fault);
int job_approve_run(struct client *client, struct fault *fault);
int job_list_run(struct client *client, struct fault *fault);
int job_logs_run(struct client *client, struct fault *fault);
int job_wait_run(struct client *client, struct fault *fault);

/* follow.c */
int job_follow_run(struct client *client, struct fault *fault);

/* forward.c */
int forward_run(struct client *client, struct fault *fault);

/* receipts.c */
void receipt_print(const json_t *receipt);
void receipt_print_summary(const json_t *receipt);
void receipt_print_titles(void);
void receipt_print_row(const json_t *receipt);

/* Says on standard error where stored output has a gap. */
void receipt_note_gaps(const json_t *receipt);

/* The exit status that stands for a final or pending receipt. */
int receipt_status(const json_t *receipt);

/* Says on standard error why that status is not the command's own, if it is not, and what was not published.
 */
void receipt_note_reason(const json_t *receipt);

/* contexts.c */
int context_list_run(struct client *client, struct fault *fault);
int context_export_run(struct client *client, struct fault *fault);
int context_import_run(struct client *client, struct fault *fault);
int context_fork_run(struct client *client, struct fault *fault);
void contexts_print(const json_t *descriptions);
void ports_print(const json_t *ports);
void context_print_recovered(const json_t *result);

/* gc.c */
int gc_command_run(struct client *client, struct fault *fault);
void gc_print(const json_t *result);

/* policy.c */
void policy_print(const json_t *judgement);

/* programs.c */
int bench_run(struct client *client, struct fault *fault);
int doctor_run(struct client *client, struct fault *fault);

/* git.c */
int repo_add_run(struct client *client, struct fault *fault);
void repo_print_added(const json_t *result);
void worktree_print_added(const json_t *result);
void repo_print_fetched(const json_t *result);
void repos_print(const json_t *repos);
void worktree_print_removed(const json_t *result);
void context_print_deleted(const json_t *result);
void worktrees_print(const json_t *worktrees);

/* Says on standard error what went wrong in a result's "published", if anything did. */
void published_note(const json_t *result);

/* tools/cli/mcp.c */
int mcp_run(struct client *client, struct fault *fault);

/* mounts.c */
int mount_run(struct client *client, struct fault *fault);
void mount_print(const json_t *result);
void unmount_print(const json_t *result);

/* grants.c */
int grant_add_run(struct client *client, struct fault *fault);
void grants_print(const json_t *grants);
void grant_print_revoked(const json_t *result);

/* node.c */
int serve_run(struct client *client, struct fault *fault);
int status_run(struct client *client, struct fault *fault);
void status_print(const json_t *status);
void metrics_print(const json_t *result);
int reload_run(struct client *client, struct fault *fault);
int stop_run(struct client *client, struct fault *fault);
void reload_print(const json_t *result);
void stop_print(const json_t *result);
void tokens_print(const json_t *tokens);
