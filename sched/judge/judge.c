#include "sched/judge/judge-private.h"

#include "sched/policy/settings.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@"

static void judge_argv(struct judge *judge, struct command *cmd)
{
	const char *command = judge->subject->command;
	size_t size = judge->subject->command_size, count = 0;
	AUTO(free) struct shell_word *words = NULL;
	AUTO(free) char *part = calloc(size + 1, 1);

	for (size_t at = 0; at < size; at += strlen(command + at) + 1)
		count++;
	words = calloc(count + 1, sizeof(*words));
	judge_check_memory(judge, words && part);
	if (!words || !part)
		return;
	for (size_t at = 0, i = 0; i < count; at += words[i++].known + 1) {
		words[i] = word_literal(command + at);
		judge->part_is_ambiguous |=
			!command[at] || command[at + strspn(command + at, PLAIN_CHARACTERS)];
		memcpy(part + at, command + at, words[i].known);
		if (at > 0)
			part[at - 1] = ' ';
	}
	cmd->words = words;
	cmd->count = count;
	cmd->part = part;
	judge_phrases(judge, cmd, part);
	judge_command(judge, cmd);
}

static void judge_subject(struct judge *judge)
{
	const struct subject *subject = judge->subject;
	struct command cmd = { .part = subject->command, .folder = subject->workspace };

	judge->budget = JUDGE_BUDGET;
	if (subject->is_argv)
		judge_argv(judge, &cmd);
	else
		judge_script(judge, &cmd, subject->command, subject->command_size);
}

static void judge_all(struct judge *judge)
{
	const char *why = judge->policy->settings ? "it runs nothing that needs a rule"
						  : "there is no settings.json, so every command is allowed";

	/* With neither file, only "pip install" matters. */
	if (judge->policy->settings || judge->policy->sources ||
	    memmem(judge->subject->command, judge->subject->command_size, "install", strlen("install")))
		judge_subject(judge);
	/* A function's commands get the variables that are set further down. */
	if (judge->env_is_late && judge->policy->sources)
		judge_subject(judge);
	judge_evaluations(judge);
	judge_standing_approvals(judge);
	judge_check_memory(judge,
			   judgement_raise(judge->judgement, DECISION_ALLOW, NULL, NULL, "%s", why) >= 0);
}

static void auto_judge_clear(struct judge *judge)
{
	for (size_t i = 0; i < judge->env_count; i++)
		free(judge->env[i]);
	json_decref(judge->values);
	json_decref(judge->evaluated);
}

static void judge_init(struct judge *judge, const struct policy *policy, const struct subject *subject,
		       struct judgement *judgement, struct fault *fault)
{
	*judge = (struct judge){
		.policy = policy,
		.subject = subject,
		.judgement = judgement,
		.fault = fault,
		.budget = JUDGE_BUDGET,
		.values = json_object(),
		.evaluated = json_object(),
	};
	judge_check_memory(judge, judge->values && judge->evaluated);
}

int policy_judge(const struct policy *policy, const struct subject *subject, struct judgement *ret,
		 struct fault *fault)
{
	AUTO(judge_clear) struct judge judge = { 0 };

	judge_init(&judge, policy, subject, ret, fault);
	if (!judge.failed)
		judge_all(&judge);
	return judge.failed ? fault->code : 0;
}

/* Asks only for a reason that no further word could take away. */
static void judge_rule_words(struct judge *judge, const struct command *cmd)
{
	struct command bare = *cmd;
	bool is_passed_over;

	judge_command(judge, cmd);
	if (judge_is_over(judge))
		return;
	judgement_clear(judge->judgement);
	bare.has_more = false;
	is_passed_over =
		judge_wrapper(judge, &bare) || (cmd->count > 1 && cmd->words[1].text[0] != '-' &&
						name_is_in(cmd->words[0].text, "builtin command eval exec"));
	judgement_clear(judge->judgement);
	if (!is_passed_over)
		judge_running_options(judge, cmd);
	else if (!judge_allows_any(judge))
		judge_ask(judge, cmd->part,
			  "only the command that it runs needs a rule, so write one for that");
}

int judge_allow_rule(const struct policy *policy, const struct setting *rule, size_t *compared,
		     struct judgement *ret)
{
	AUTO(judge_clear) struct judge judge = { 0 };
	AUTO(free) struct shell_word *words = calloc(rule->count, sizeof(*words));
	struct subject subject = { .command = rule->text, .workspace = "/", .workspace_fd = -1 };
	struct command cmd = { words, rule->count, rule->text, .has_more = rule->is_prefix };
	struct fault fault;

	if (!words)
		return -ENOMEM;
	for (size_t i = 0; i < rule->count; i++) {
		words[i] = rule->words[i];
		words[i].known = strcspn(words[i].text, WILDCARD_TEXT);
		words[i].computed = words[i].text[words[i].known] ? SHELL_PARAMETER : 0;
	}
	judge_init(&judge, policy, &subject, ret, &fault);
	judge.compared = *compared;
	if (!judge.failed)
		judge_rule_words(&judge, &cmd);
	*compared = judge.compared;
	return judge.failed ? -ENOMEM : 0;
}
