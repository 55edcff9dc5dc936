/*
 * A job's lines follow from its receipt's changes of state. Each change is stored once, by the holder of the
 * lease, so no retry or second node repeats a line.
 */
#include <string.h>

#include "base/jsonx.h"
#include "sched/audit/audit.h"
#include "sched/audit/ocsf.h"
#include "sched/audit/sink.h"

#define COMMAND_SIZE_MAX 16384
#define PLAIN_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+/.,:@%"

enum {
	PROCESS_LAUNCH = 1,
	PROCESS_TERMINATE = 2,
};

static int append_word(struct buffer *text, const char *word)
{
	const char *quote = word[0] && !word[strspn(word, PLAIN_LETTERS)] ? "" : "'";
	int r = buffer_append(text, " ", buffer_size(text) > 0);

	r = r ?: buffer_append(text, quote, strlen(quote));
	for (; r == 0 && *word && buffer_size(text) <= COMMAND_SIZE_MAX; word++)
		r = *word == '\'' ? buffer_append(text, "'\\''", 4) : buffer_append(text, word, 1);
	return r ?: buffer_append(text, quote, strlen(quote));
}

/* As a shell would take it. */
static json_t *receipt_command_line(const struct receipt *receipt, bool *is_cut)
{
	AUTO(buffer_clear) struct buffer words = { 0 };
	const char *text = receipt->command;
	size_t size = receipt->command_size;

	if (receipt->is_argv) {
		for (size_t at = 0; at < size && buffer_size(&words) <= COMMAND_SIZE_MAX;
		     at += strlen(text + at) + 1) {
			if (append_word(&words, text + at) < 0)
				return NULL;
		}
		text = buffer_front(&words);
		size = buffer_size(&words);
	}
	*is_cut = size > COMMAND_SIZE_MAX;
	return jsonx_text(text, *is_cut ? COMMAND_SIZE_MAX : size);
}

static json_t *milliseconds(int64_t us)
{
	return ocsf_number(us < 0 ? -1 : us / 1000);
}

/* Takes over fields and unmapped. */
static void job_send(const struct receipt *receipt, struct ocsf_event *event, json_t *fields,
		     json_t *unmapped)
{
	bool is_cut = false;
	json_t *command = ocsf_shows_commands() ? receipt_command_line(receipt, &is_cut) : NULL;
	json_t *process = json_pack("{s:s, s:o*, s:o*, s:o*}", "uid", receipt->id, "cmd_line", command,
				    "created_time", milliseconds(receipt->started_us), "terminated_time",
				    milliseconds(receipt->started_us < 0 ? -1 : receipt->ended_us));
	int r = json_object_set_new(fields, "process", process);

	if (is_cut)
		r |= json_object_set_new(unmapped, "command_truncated", json_true());
	r |= json_object_set_new(unmapped, "state", json_string(job_state_name(receipt->state)));
	r |= json_object_set_new(fields, "unmapped", unmapped);
	if (r < 0)
		json_decref(TAKE(fields));
	event->class = OCSF_PROCESS;
	event->context = receipt->context;
	event->job = receipt->id;
	ocsf_send(event, fields);
}

static bool has_decision(const json_t *object, const char *decision)
{
	const char *text = ocsf_text_of(object, "decision");

	return text && strcmp(text, decision) == 0;
}

/* The policy's sentences quote the command. */
static const char *policy_detail(const struct receipt *receipt)
{
	return ocsf_shows_commands() ? receipt->reason : NULL;
}

static void audit_decision(const struct receipt *receipt)
{
	const char *rule = ocsf_text_of(receipt->policy, "rule");
	bool denies = has_decision(receipt->policy, "deny"), asks = has_decision(receipt->policy, "ask");
	struct ocsf_event event = {
		.code = "job.decision",
		.activity = OCSF_ACTIVITY_OTHER,
		.activity_name = "Judge",
		.status = denies ? OCSF_FAILURE : OCSF_SUCCESS,
		.severity = denies ? OCSF_MEDIUM : OCSF_INFORMATIONAL,
		.disposition = asks ? OCSF_DELAYED : OCSF_ALLOWED,
		.detail = policy_detail(receipt),
	};

	if (denies)
		event.disposition = OCSF_BLOCKED;
	job_send(receipt, &event,
		 rule ? json_pack("{s:{s:o}}", "policy", "name", ocsf_text(rule)) : json_object(),
		 json_object());
}

static void audit_approval(const struct receipt *receipt)
{
	bool approves = has_decision(receipt->approval, "approved");
	struct ocsf_event event = {
		.code = "job.approval",
		.activity = OCSF_ACTIVITY_OTHER,
		.activity_name = approves ? "Approve" : "Reject",
		.status = approves ? OCSF_SUCCESS : OCSF_FAILURE,
		.severity = approves ? OCSF_INFORMATIONAL : OCSF_LOW,
		.disposition = approves ? OCSF_APPROVED : OCSF_REJECTED,
		.user = ocsf_text_of(receipt->approval, "by"),
		.detail = receipt->approval ? NULL : "it expired before anyone approved it",
	};

	job_send(receipt, &event, json_object(),
		 json_pack("{s:s*, s:s*}", "via", ocsf_text_of(receipt->approval, "via"), "given_on",
			   ocsf_text_of(receipt->approval, "node")));
}

static void audit_launch(const struct receipt *receipt)
{
	struct ocsf_event event = {
		.code = "job.start",
		.activity = PROCESS_LAUNCH,
		.activity_name = "Launch",
		.status = OCSF_SUCCESS,
		.severity = OCSF_INFORMATIONAL,
	};

	job_send(receipt, &event, json_object(), json_object());
}

static void audit_end(const struct receipt *receipt, bool had_started)
{
	bool succeeded = receipt->state == JOB_COMPLETED && receipt->exit_code == 0;
	struct ocsf_event event = {
		.code = "job.end",
		.activity = had_started ? PROCESS_TERMINATE : OCSF_ACTIVITY_OTHER,
		.activity_name = had_started ? "Terminate" : "End Unstarted",
		.status = succeeded ? OCSF_SUCCESS : OCSF_FAILURE,
		.severity = receipt->state == JOB_COMPLETED ? OCSF_INFORMATIONAL : OCSF_LOW,
		.detail = receipt->state == JOB_REJECTED ? policy_detail(receipt) : receipt->reason,
	};

	if (receipt->state == JOB_UNCERTAIN) {
		event.status = OCSF_UNKNOWN;
		event.severity = OCSF_MEDIUM;
	}
	job_send(receipt, &event, json_pack("{s:o*}", "exit_code", ocsf_number(receipt->exit_code)),
		 json_pack("{s:o*, s:o*}", "signal", ocsf_number(receipt->signal), "job_node",
			   ocsf_text(receipt->node)));
}

void audit_admission(const struct receipt *receipt)
{
	if (!sink_is_open())
		return;
	audit_decision(receipt);
	if (receipt->approval)
		audit_approval(receipt);
	if (job_state_is_final(receipt->state))
		audit_end(receipt, false);
}

void audit_state(const struct receipt *receipt, enum job_state before)
{
	bool is_rejected = receipt->state == JOB_REJECTED;

	if (!sink_is_open())
		return;
	if (before == JOB_INPUT_REQUIRED && (receipt->approval || is_rejected))
		audit_approval(receipt);
	if (receipt->state == JOB_INPUT_REQUIRED || (is_rejected && has_decision(receipt->policy, "deny")))
		audit_decision(receipt);
	if (receipt->state == JOB_WORKING)
		audit_launch(receipt);
	if (job_state_is_final(receipt->state))
		audit_end(receipt, before == JOB_WORKING);
}

void audit_recovery(const struct receipt *receipt)
{
	struct ocsf_event event = {
		.code = "job.recovery",
		.activity = OCSF_ACTIVITY_OTHER,
		.activity_name = "Recover",
		.status = OCSF_SUCCESS,
		.severity = OCSF_LOW,
		.user = ocsf_text_of(receipt->recovery, "by"),
		.detail = ocsf_text_of(receipt->recovery, "known"),
	};

	if (sink_is_open())
		job_send(receipt, &event, json_object(), json_object());
}
