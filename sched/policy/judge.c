#include "sched/policy/judge.h"

#include "base/jsonx.h"
#include "sched/policy/settings.h"
#include "sched/policy/sources.h"

#define BUDGET ((size_t)8 * SHELL_SIZE_MAX)
#define SEARCH_BUDGET (4 * BUDGET)

bool judge_is_over(const struct judge *judge)
{
	return judge->failed || judge->judgement->decision == DECISION_DENY;
}

void judge_check_memory(struct judge *judge, bool succeeded)
{
	if (!succeeded && !judge->failed) {
		fault_set(judge->fault, -ENOMEM, "judge the command");
		judge->failed = true;
	}
}

/* Without settings.json there is no shell rule, and so nothing to be unsure about. */
void judge_ask(struct judge *judge, const char *part, const char *why)
{
	if (judge->policy->settings)
		judge_check_memory(
			judge, judgement_raise(judge->judgement, DECISION_ASK, NULL, part, "%s", why) >= 0);
}

/* sources.json alone asks only about text that names one of its programs. */
void judge_ask_unread(struct judge *judge, const char *part, const char *why)
{
	const struct policy *policy = judge->policy;

	if (policy->settings || !policy->sources || judge->judgement->decision != DECISION_ALLOW) {
		judge_ask(judge, part, why);
		return;
	}
	judge->searched += strlen(part);
	if (judge->searched > SEARCH_BUDGET || sources_are_named_in(policy->sources, part))
		judge_check_memory(judge, judgement_raise(judge->judgement, DECISION_ASK, NULL, part,
							  "%s, so it can't be checked against sources.json",
							  why) >= 0);
}

bool judge_spend(struct judge *judge, const struct step *step, size_t size)
{
	if (judge_is_over(judge))
		return false;
	if (size > judge->budget || judge->depth >= JUDGE_DEPTH_MAX) {
		judge_ask_unread(judge, step->part, "it is too long or too deeply nested to be judged");
		return false;
	}
	judge->budget -= size;
	return true;
}

struct step step_from(const struct step *step, size_t at)
{
	struct step inner = *step;

	at = at < step->count ? at : step->count;
	inner.words += at;
	inner.count -= at;
	inner.scope = NULL;
	return inner;
}

static size_t bindings_count(const struct binding *bindings)
{
	size_t count = 0;

	for (; bindings; bindings = bindings->next)
		count++;
	return count;
}

/* The command's own variables come first, and hide the script's. */
static const char **env_list(const struct judge *judge, const struct binding *bindings)
{
	size_t own = bindings_count(bindings), count = 0;
	const char **env = calloc(own + judge->env_count + 1, sizeof(*env));

	for (size_t i = 0; env && i < own + judge->env_count; i++) {
		const char *text = bindings ? bindings->text : judge->env[i - own];
		size_t size = strcspn(text, "="), k = 0, end = count < own ? count : own;

		while (k < end && (strcspn(env[k], "=") != size || strncmp(env[k], text, size) != 0))
			k++;
		if (k == end)
			env[count++] = text;
		bindings = bindings ? bindings->next : NULL;
	}
	return env;
}

static void judge_sources(struct judge *judge, const struct step *step, const char *program)
{
	AUTO(free) const char **words = calloc(step->count + 1, sizeof(*words));
	AUTO(free) const char **env = env_list(judge, step->bindings);
	struct invocation invocation = {
		.subject = judge->subject,
		.part = step->part,
		.words = words,
		.count = step->count,
		.has_more = step->has_more,
		.env = env,
		.folder = step->folder,
	};

	judge_check_memory(judge, words && env);
	if (!words || judge_is_over(judge))
		return;
	/* A glob stays as typed: requests[socks] is far more often a package than a pattern. */
	for (size_t i = 0; i < step->count; i++) {
		words[i] = step->words[i].computed ? NULL : step->words[i].text;
		invocation.has_more |= step->words[i].splits && !step->words[i].number;
	}
	words[0] = program;
	if (sources_judge(judge->policy->sources, &invocation, judge->judgement, judge->fault) < 0)
		judge->failed = true;
}

/* Rules name git's subcommand right after "git", wherever the command has it. */
static void judge_git(struct judge *judge, const struct step *step)
{
	size_t at = judge_git_options(judge, step);
	AUTO(free) struct shell_word *words = calloc(step->count, sizeof(*words));
	struct step plain = *step;

	judge_check_memory(judge, words);
	if (!words)
		return;
	words[0] = step->words[0];
	memcpy(words + 1, step->words + at, (step->count - at) * sizeof(*words));
	plain.words = words;
	plain.count = step->count - at + 1;
	judge_denials(judge, &plain);
	judge_running_options(judge, &plain);
	judge_allowance(judge, step, &plain);
}

static void judge_named(struct judge *judge, const struct step *step)
{
	const char *name = step->words[0].text;

	judge_denials(judge, step);
	judge_sources(judge, step, name);
	if (!step->skips_functions && scope_has_function(step->scope, name))
		return;
	if (!strcmp(basename(name), "git")) {
		judge_git(judge, step);
		return;
	}
	judge_running_options(judge, step);
	if (!judge_builtin(judge, step) && !judge_wrapper(judge, step))
		judge_allowance(judge, step, NULL);
}

/* An approval must not let through what is denied in "$bin"/git push or "$PYTHON" -m pip. */
static void judge_computed(struct judge *judge, const struct step *step)
{
	const char *last = strrchr(step->words[0].text, '/');

	if (last && !strpbrk(last, "$`)}*?[")) {
		judge_denials(judge, step);
		judge_sources(judge, step, last);
	} else if (step->count > 2 && word_is(&step->words[1], "-m") && word_is(&step->words[2], "pip")) {
		judge_sources(judge, step, "/python");
	}
}

void judge_step(struct judge *judge, const struct step *step)
{
	size_t own = bindings_count(step->bindings);
	bool is_known = step->count > 0 && word_is_known(&step->words[0]);

	if (step->count == 0 && !step->has_more)
		return;
	if (!is_known)
		judge_ask_unread(judge, step->part, "the command's name is not known before it runs");
	if (step->count == 0 || !judge_spend(judge, step, step->count + own * (own + judge->env_count)))
		return;
	judge->depth++;
	if (is_known)
		judge_named(judge, step);
	else
		judge_computed(judge, step);
	judge->depth--;
}

static void judge_argv(struct judge *judge, struct step *step)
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
		memcpy(part + at, command + at, words[i].known);
		if (at > 0)
			part[at - 1] = ' ';
	}
	step->words = words;
	step->count = count;
	step->part = part;
	judge_step(judge, step);
}

static void judge_subject(struct judge *judge)
{
	const struct subject *subject = judge->subject;
	struct step step = { .part = subject->command, .folder = subject->workspace };

	judge->budget = BUDGET;
	if (subject->is_argv)
		judge_argv(judge, &step);
	else
		judge_script(judge, &step, subject->command, subject->command_size);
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
		.budget = BUDGET,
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
static void judge_rule_words(struct judge *judge, const struct step *step)
{
	struct step bare = *step;
	bool is_passed_over;

	judge_step(judge, step);
	if (judge_is_over(judge))
		return;
	judgement_clear(judge->judgement);
	bare.has_more = false;
	is_passed_over =
		judge_wrapper(judge, &bare) || (step->count > 1 && step->words[1].text[0] != '-' &&
						name_is_in(step->words[0].text, "builtin command eval exec"));
	judgement_clear(judge->judgement);
	if (is_passed_over)
		judge_ask(judge, step->part,
			  "only the command that it runs needs a rule, so write one for that");
	else
		judge_running_options(judge, step);
}

int judge_allow_rule(const struct policy *policy, const struct setting *rule, size_t *compared,
		     struct judgement *ret)
{
	AUTO(judge_clear) struct judge judge = { 0 };
	AUTO(free) struct shell_word *words = calloc(rule->count, sizeof(*words));
	struct subject subject = { .command = rule->text, .workspace = "/", .workspace_fd = -1 };
	struct step step = { words, rule->count, rule->text, .has_more = rule->is_prefix };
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
		judge_rule_words(&judge, &step);
	*compared = judge.compared;
	return judge.failed ? -ENOMEM : 0;
}
