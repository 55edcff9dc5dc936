/* Asks about one command, unless it was approved for always, and notes what such an approval would cover. */
#include "base/jsonx.h"
#include "sched/judge/judge-private.h"

/* Whether its text says all that it does, so that it means the same in another script. */
static bool command_stands_alone(const struct judge *judge, const struct command *cmd)
{
	for (size_t i = 0; i < cmd->count; i++) {
		if (!word_is_known(&cmd->words[i]) || cmd->words[i].tilde)
			return false;
	}
	for (const struct binding *binding = cmd->bindings; binding; binding = binding->next) {
		if (!binding->text || !strchr(binding->text, '='))
			return false;
	}
	return cmd->count > 0 && !cmd->has_more && !cmd->input && !cmd->is_piped &&
	       !judge->part_is_ambiguous && part_is_whole(cmd->part) &&
	       jsonx_is_utf8(cmd->part, strlen(cmd->part));
}

/* The size of a last word such as " 2>&1", which only joins the command's outputs, or 0. */
static size_t joining_size(const char *text, size_t size)
{
	static const char *const endings[] = { " 2>&1", " 1>&2", " >&2" };

	for (size_t i = 0; i < COUNT_OF(endings); i++) {
		size_t length = strlen(endings[i]);

		if (size > length && !memcmp(text + size - length, endings[i], length) &&
		    text[size - length - 1] != '\\')
			return length;
	}
	return 0;
}

/* The command as an approval spells it. Its part must be whole. */
static void approved_text(const struct command *cmd, char text[JUDGE_PART_SIZE])
{
	size_t size = strlen(cmd->part);

	for (size_t length; (length = joining_size(cmd->part, size));)
		size -= length;
	memcpy(text, cmd->part, size);
	text[size] = 0;
}

static bool is_approved(struct judge *judge, const char *rule, const struct command *cmd, const char *text)
{
	const json_t *approval;
	size_t i;

	json_array_foreach (judge->subject->approvals, i, approval) {
		if (!judge_compare(judge, cmd, JUDGE_PART_SIZE))
			return false;
		if (!approval_is_for(approval, "command", text) || (rule && !approval_lifts(approval, rule)))
			continue;
		judge->approval = approval;
		return true;
	}
	return false;
}

void judge_ask_command(struct judge *judge, const char *rule, const struct command *cmd, const char *why)
{
	struct questions *questions = &judge->judgement->questions;
	bool stands_alone = command_stands_alone(judge, cmd), was_about_script;
	char text[JUDGE_PART_SIZE] = "";

	if (stands_alone)
		approved_text(cmd, text);
	if (stands_alone && is_approved(judge, rule, cmd, text))
		return;
	was_about_script = questions->are_about_script;
	judge_check_memory(judge,
			   judgement_raise(judge->judgement, DECISION_ASK, rule, cmd->part, "%s", why) >= 0);
	if (!stands_alone || json_object_size(questions->commands) == QUESTIONS_COMMANDS_MAX)
		return;
	questions->are_about_script = was_about_script;
	if (!questions->commands)
		questions->commands = json_object();
	if (!json_object_get(questions->commands, text))
		json_object_set_new(questions->commands, text, json_object());
	judge_check_memory(judge, json_object_get(questions->commands, text));
	if (rule)
		judge_check_memory(judge,
				   json_object_set_new_nocheck(json_object_get(questions->commands, text),
							       rule, json_true()) == 0);
}

static const json_t *find_for_script(const struct judge *judge)
{
	json_t *rules = judge->judgement->questions.rules, *approval;
	size_t i;

	json_array_foreach (judge->subject->approvals, i, approval) {
		bool covers = approval_is_for(approval, "script", judge->subject->text);

		for (void *at = json_object_iter(rules); covers && at; at = json_object_iter_next(rules, at))
			covers = approval_lifts(approval, json_object_iter_key(at));
		if (covers)
			return approval;
	}
	return NULL;
}

void judge_standing_approvals(struct judge *judge)
{
	struct judgement *judgement = judge->judgement;
	const json_t *approval =
		judgement->decision == DECISION_ASK ? find_for_script(judge) : judge->approval;

	if (approval && !judge_is_over(judge))
		judge_check_memory(judge, judgement_allow_by(judgement, approval) >= 0);
}
