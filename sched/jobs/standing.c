#include "sched/jobs/standing.h"

#include <string.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "fs/context/state-table.h"
#include "sched/audit/audit.h"

#define ID_SIZE 13
#define APPROVE_ONCE "approve it without \"always\""

struct change {
	const struct context *context;
	json_t *approvals; /* that are added, or the one that is revoked */
	const char *id;
};

int standing_check(const json_t *approvals, struct fault *fault)
{
	json_t *approval, *rules;
	const char *text;
	size_t i;

	if (json_array_size(approvals) > STANDING_MAX)
		return fault_say(fault, -EIO, "it has more than %d approvals", STANDING_MAX);
	json_array_foreach (approvals, i, approval) {
		if (json_unpack(approval, "{s:s, s:s, s:s, s:o, s:s, s:s, s:s}", "id", &text, "scope", &text,
				"text", &text, "rules", &rules, "job", &text, "created_at", &text,
				"created_by", &text) < 0 ||
		    !json_is_array(rules))
			return fault_say(fault, -EIO, "it is damaged");
	}
	return 0;
}

static int table_check(const struct context *context, const json_t *approvals, struct fault *fault)
{
	return standing_check(approvals, fault) < 0 ? state_table_blame(&approval_table, context, fault) : 0;
}

int standing_read(const struct context *context, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *approvals = NULL;

	if (state_table_read(&approval_table, context, &approvals, fault) < 0 ||
	    table_check(context, approvals, fault) < 0)
		return fault->code;
	*ret = TAKE(approvals) ?: json_array();
	return *ret ? 0 : fault_set(fault, -ENOMEM, "read the approvals");
}

static char *command_text(const char *command, size_t size, bool is_argv)
{
	return is_argv ? words_quote(command, size) : strdup(command);
}

int standing_judge(const struct context *context, const struct policy *policy, const struct subject *subject,
		   struct judgement *ret, struct fault *fault)
{
	AUTO(json_decref) json_t *approvals = NULL;
	struct subject approved = *subject;
	AUTO(free) char *text = NULL;

	if (policy_judge(policy, subject, ret, fault) < 0)
		return fault->code;
	if (!context || ret->decision != DECISION_ASK)
		return 0;
	if (standing_read(context, &approvals, fault) < 0)
		return fault->code;
	if (json_array_size(approvals) == 0)
		return 0;
	approved.approvals = approvals;
	approved.text = text = command_text(subject->command, subject->command_size, subject->is_argv);
	if (!text)
		return fault_set(fault, -ENOMEM, "judge the command");
	judgement_clear(ret);
	return policy_judge(policy, &approved, ret, fault);
}

static int approval_append(json_t *approvals, const struct receipt *receipt, const char *scope,
			   const char *text, json_t *rules, struct fault *fault)
{
	AUTO(json_decref) json_t *names = json_array();
	char id[ID_SIZE];
	int r = io_random_hex(id, sizeof(id));

	for (void *at = json_object_iter(rules); at && r >= 0; at = json_object_iter_next(rules, at))
		r = json_array_append_new(names, json_string(json_object_iter_key(at))) < 0 ? -ENOMEM : 0;
	if (r >= 0 &&
	    json_array_append_new(approvals,
				  json_pack("{s:s, s:s, s:s, s:O, s:s, s:O, s:O}", "id", id, "scope", scope,
					    "text", text, "rules", names, "job", receipt->id, "created_at",
					    json_object_get(receipt->approval, "at"), "created_by",
					    json_object_get(receipt->approval, "by"))) < 0)
		r = -ENOMEM;
	return r < 0 ? fault_set(fault, r, "make the approval") : 0;
}

static int script_append(json_t *approvals, const struct receipt *receipt, json_t *rules, struct fault *fault)
{
	AUTO(free) char *text = command_text(receipt->command, receipt->command_size, receipt->is_argv);

	if (!text)
		return fault_set(fault, -ENOMEM, "make the approval");
	if (strlen(text) <= STANDING_TEXT_MAX && jsonx_is_utf8(text, strlen(text)))
		return approval_append(approvals, receipt, "script", text, rules, fault);
	fault_say(fault, -EINVAL,
		  "a script is approved for always only if it is UTF-8 text of at most %d bytes",
		  STANDING_TEXT_MAX);
	return fault_remedy(fault, APPROVE_ONCE);
}

static int add_edit(json_t *approvals, void *data, struct fault *fault)
{
	const struct change *change = data;

	if (table_check(change->context, approvals, fault) < 0)
		return fault->code;
	if (json_array_extend(approvals, change->approvals) < 0)
		return fault_set(fault, -ENOMEM, "store the approval");
	if (json_array_size(approvals) <= STANDING_MAX &&
	    json_dumpb(approvals, NULL, 0, JSON_COMPACT) <= STATE_TABLE_SIZE_MAX / 2)
		return 0;
	fault_say(fault, -E2BIG, "a context has at most %d standing approvals, of %zu bytes in all",
		  STANDING_MAX, STATE_TABLE_SIZE_MAX / 2);
	return fault_remedy(fault, "revoke some, or " APPROVE_ONCE);
}

int standing_add(const struct context *context, const struct receipt *receipt,
		 const struct judgement *judgement, struct fault *fault)
{
	const struct questions *questions = &judgement->questions;
	json_t *commands = questions_commands(questions), *item;
	AUTO(json_decref) json_t *added = json_array();
	struct change change = { .context = context, .approvals = added };
	const char *text;
	size_t i;

	if (!commands && script_append(added, receipt, questions->rules, fault) < 0)
		return fault->code;
	json_object_foreach (commands, text, item) {
		if (approval_append(added, receipt, "command", text, item, fault) < 0)
			return fault->code;
	}
	if (state_table_edit(&approval_table, context, add_edit, &change, fault) < 0)
		return fault->code;
	json_array_foreach (added, i, item) {
		audit_standing(context->id, item, true,
			       json_string_value(json_object_get(item, "created_by")));
	}
	return 0;
}

static int revoke_edit(json_t *approvals, void *data, struct fault *fault)
{
	struct change *change = data;
	json_t *approval;
	size_t i;

	if (table_check(change->context, approvals, fault) < 0)
		return fault->code;
	json_array_foreach (approvals, i, approval) {
		if (strcmp(json_string_value(json_object_get(approval, "id")), change->id) != 0)
			continue;
		change->approvals = json_incref(approval);
		return json_array_remove(approvals, i);
	}
	fault_say(fault, -ENOENT, "context \"%s\" has no approval \"%.64s\"", change->context->id,
		  change->id);
	return fault_remedy(fault, "list them with: workfs approval list %s", change->context->id);
}

int standing_revoke(const struct context *context, const char *id, const char *by, json_t **ret,
		    struct fault *fault)
{
	struct change change = { .context = context, .id = id };
	int r = state_table_edit(&approval_table, context, revoke_edit, &change, fault);
	AUTO(json_decref) json_t *revoked = change.approvals;

	if (r < 0)
		return r;
	audit_standing(context->id, revoked, false, by);
	*ret = TAKE(revoked);
	return 0;
}
