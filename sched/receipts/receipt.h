/* The record of a job, in memory and as JSON. docs/reference/jobs.md describes the fields. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "fs/context/context.h"
#include "sched/receipts/capture.h"
#include "sched/sandbox/sandbox.h"

#define JOB_ID_SIZE 13 /* 12 hex digits and a NUL */
#define JOB_KEY_MAX 256

enum job_state {
	JOB_SUBMITTED,
	JOB_INPUT_REQUIRED,
	JOB_WORKING,
	/* Those from here on are final. */
	JOB_COMPLETED,
	JOB_TIMED_OUT,
	JOB_CANCELED,
	JOB_REJECTED,
	JOB_FAILED,
	JOB_UNCERTAIN,
};

enum {
	STREAM_OUT,
	STREAM_ERR,
	STREAM_COUNT
};

/* Owns all that it points to. -1, NULL and an empty nonce mean "not known", and print as null. */
struct receipt {
	char id[JOB_ID_SIZE];
	char context[CONTEXT_ID_MAX + 1];
	char *key;
	char *session; /* sched/helpers/shell-session.h */
	char *command; /* the script, or with is_argv each argument followed by a NUL; a NUL follows it all */
	size_t command_size;
	bool is_argv;
	bool parallel, with_stdin; /* for a job that is approved later */
	bool is_background, has_terminal;
	int64_t rows, columns; /* that the terminal starts with */
	enum job_state state;
	char *reason; /* why it has that state */
	int64_t exit_code, signal;
	char nonce[SANDBOX_NONCE_SIZE];
	int64_t generation;
	char *node;
	char *isolation; /* the mode of its sandbox */
	int64_t timeout_ms;
	int64_t submitted_us, started_us, ended_us;
	int64_t expires_us; /* while it awaits approval, and if it did so in vain */
	int64_t send_us;    /* after its end, for what it wrote behind to reach the volume */
	int64_t user_cpu_us, system_cpu_us, max_rss_bytes, stragglers;
	struct output output[STREAM_COUNT];
	json_t *policy;   /* the judgement, if a rule had a say */
	json_t *approval; /* who decided about a job that asked, and when */
	json_t *limits;   /* those that applied, by what means, and whether one ended it */
	json_t *layers;   /* of its sandbox */
	char *view;       /* "fuse" or "bind" */
	json_t *waived;   /* the names of the promises which that gives up */
	json_t *network;  /* the hosts that it reached and was refused */
	json_t *grants;   /* those that it started with, if any */
	json_t *input;    /* with a key: a digest of the standard input that it took; never printed */
	json_t *changes;
	json_t *unsent;    /* what it wrote behind that did not reach the volume, and why */
	json_t *history;   /* its step, and whether that can be undone; for an undo, also what that did */
	json_t *published; /* an account for each worktree in which it moved a ref */
	json_t *identity;  /* set while the job's processes may live; never printed */
	json_t *recovery;  /* how an uncertain job's hold on its context ended */
};

/* Submitted, with everything else unknown. */
struct receipt *receipt_new(void);
void receipt_free(struct receipt *receipt);
DEFINE_AUTO(receipt, receipt_free)

/* Gives a final state, as of now, to a job that never started. */
void receipt_end_unstarted(struct receipt *receipt, enum job_state state, const char *reason);

const char *job_state_name(enum job_state state);

static inline bool job_state_is_final(enum job_state state)
{
	return state >= JOB_COMPLETED;
}

/* Whether anyone may send it input while it runs. Otherwise only its submitter can, with with_stdin. */
static inline bool receipt_shares_input(const struct receipt *receipt)
{
	return receipt->has_terminal || (receipt->is_background && receipt->with_stdin);
}

/* A malloc'd line that a shell splits into these words, each of which ends with a NUL. */
char *words_quote(const char *words, size_t size);

bool receipt_json_is_final(const json_t *receipt);

/* Without with_output, "stdout" and "stderr" are left out; their counts stay. */
json_t *receipt_to_json(const struct receipt *receipt, bool with_output);

/* -ENOENT, with the remedy. */
int receipt_explain_missing(const char *context, const char *job_id, struct fault *fault);

/* Ends a job whose end nobody watched, so that only what was stored before it started is known. */
void receipt_orphan(struct receipt *receipt);
