#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/jsonx.h"
#include "sched/jobs/policy-watch.h"
#include "sched/policy/settings.h"
#include "tests/unit/unit.h"

#define DENY(rules) "{\"permissions\": {\"deny\": [\n" rules "]}}"

static struct settings *denying(const char *rule, struct fault *fault)
{
	AUTO(json_decref) json_t *root = json_pack("{s:{s:[s]}}", "permissions", "deny", rule);
	AUTO(free) char *text = json_dumps(root, JSON_INDENT(1));
	struct settings *settings = NULL;

	settings_parse(text, strlen(text), &settings, fault);
	return settings;
}

static const char *const bad_rules[][2] = {
	{ "curl", "the form is" },
	{ "shell(curl:*", "the form is" },
	{ "Bash(curl:*)", "unknown kind \"Bash\"" },
	{ "shell()", "names no command" },
	{ "shell(:*)", "names no command" },
	{ "shell(curl*)", "literal name" },
	{ "shell(curl: *)", "literal name" },
	{ "shell(git push:)", "is missing" },
	{ "shell(git:* push)", "can only end" },
	{ "shell(curl | sh)", "needs quotes" },
	{ "shell(echo 'a)", "never closed" },
	{ "shell(a\nb)", "control character" },
	{ "file(/etc)", "ACCESS is" },
	{ "file(exec:/etc)", "ACCESS is" },
	{ "file(read:)", "names no path" },
	{ "file(read:${HOME}/x)", "only variables" },
	{ "file(read:$WORKSPACE/x)", "only variables" },
	{ "file(read:/a/${WORKSPACE})", "first name" },
	{ "file(read:${WORKSPACE}/../x)", "\"..\"" },
	{ "file(read:**/*.{pem,key})", "braces" },
	{ "network(inbound:*)", "the form is" },
	{ "network(outbound:https://a/b)", "a host is" },
};

START_TEST(a_bad_rule_is_refused_with_its_place)
{
	struct fault fault;

	ck_assert_ptr_null(denying(bad_rules[_i][0], &fault));
	ck_assert_msg(strstr(fault.text, "line 4") && strstr(fault.text, bad_rules[_i][1]), "%s", fault.text);
}
END_TEST

static const char *const bad_files[] = {
	"{\n\"permission\": {}}",
	"{\n\"permissions\": []}",
	"{\n\"context_workspace\": 1}",
	"{\"permissions\": {\n\"Deny\": []}}",
	"{\"permissions\": {\n\"deny\": \"shell(a)\"}}",
	"{\"permissions\": {\"deny\": [],\n\"deny\": []}}",
	"{\"permissions\": {\"deny\": [\nnull]}}",
};

START_TEST(a_bad_file_is_refused_with_its_place)
{
	struct settings *settings;
	struct fault fault;

	ck_assert_int_eq(settings_parse(bad_files[_i], strlen(bad_files[_i]), &settings, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, "line 2"), "%s", fault.text);
}
END_TEST

/* A rule, the volume, and the patterns for the context "c". */
static const char *const file_rules[][3] = {
	{ "file(read:${WORKSPACE}/a/**)", "/srv/v", "c/a/** " },
	{ "file(read:${WORKSPACE})", "/srv/v", "c " },
	{ "file(read:./data//x/:*)", "/srv/v", "c/data/x " },
	{ "file(read:~/.ssh)", "/srv/v", "c/.home/.ssh " },
	{ "file(*:x)", "/srv/v", "c/x c/x c/x " },
	{ "file(read:**/.env)", "/srv/.env/v", "**/.env " },
	{ "file(read:/etc/shadow:*)", "/srv/v", "" },
	{ "file(read:/srv/v/${CONTEXT_ID}/x)", "/srv/v", "c/x " },
	{ "file(read:/srv/v/other/x)", "/srv/v", "" },
	{ "file(read:/srv/*/*/x)", "/srv/v", "*/x " },
	{ "file(read:/srv/**/key)", "/srv/a/v", "**/key " },
	{ "file(write:/srv/**)", "/srv/v", "** " },
	{ "file(write:/srv)", "/srv/v", "** " },
	{ "file(write:/srv/vv/**)", "/srv/v", "" },
	{ "file(delete:/tmp/keep/**)", "/srv/v", "c/.scratch/keep/** " },
	{ "file(delete:/tmp/v/c/x)", "/tmp/v", "c/x " },
};

START_TEST(file_rules_are_rebased_on_the_view)
{
	struct fault fault;
	AUTO(settings_free) struct settings *settings = denying(file_rules[_i][0], &fault);
	AUTO(json_decref) json_t *rules = settings_file_rules(settings, file_rules[_i][1], "c");
	char patterns[256] = "", *end = patterns;

	ck_assert_ptr_nonnull(settings);
	for (size_t i = 0; i < json_array_size(rules); i++) {
		const json_t *rule = json_array_get(rules, i);

		end = stpcpy(stpcpy(end, json_string_value(json_object_get(rule, "pattern"))), " ");
		ck_assert_str_eq(json_string_value(json_object_get(rule, "rule")), file_rules[_i][0]);
	}
	ck_assert_str_eq(patterns, file_rules[_i][2]);
}
END_TEST

static struct policy *policy_of(const char *text)
{
	struct policy *policy;
	struct fault fault;

	unit_write_file(SETTINGS_FILE, text);
	ASSERT_OK(policy_load(".", &policy, &fault), &fault);
	return policy;
}

START_TEST(only_outright_denials_are_masked_and_hosts_are_kept)
{
	AUTO(policy_unref)
	struct policy *policy = policy_of(
		DENY("\"shell(/bin/curl:*)\", \"shell(rm -rf:*)\", \"shell(halt)\","
		     "\"file(read:/etc/shadow:*)\", \"file(write:/etc/**)\", \"file(read:/proc/**)\","
		     "\"file(read:**/.env)\", \"network(outbound:*.Example.org)\""));
	const struct masks *masks = policy_masks(policy);

	ck_assert_str_eq(masks->programs[0], "curl");
	ck_assert_ptr_null(masks->programs[1]);
	ck_assert_str_eq(masks->paths[0], "/etc/shadow");
	ck_assert_str_eq(masks->paths[1], "/**/.env");
	ck_assert_ptr_null(masks->paths[2]);
	ck_assert_str_eq(settings_next(policy->settings, SETTING_NETWORK, NULL)->pattern, "*.example.org");
}
END_TEST

static const char *first_rule(struct policy_watch *watch)
{
	const struct settings *settings = policy_watch_get(watch)->settings;

	return settings ? settings->rules[0].text : "none";
}

START_TEST(every_edit_is_noticed_and_a_bad_one_changes_nothing)
{
	AUTO(policy_watch_free) struct policy_watch *watch = NULL;
	struct fault fault;

	ASSERT_OK(policy_watch_new("config", NULL, &watch, &fault), &fault);
	ck_assert_str_eq(first_rule(watch), "none");
	ck_assert_int_eq(mkdir("config", 0700), 0);
	for (int i = 0; i < 50; i++) {
		unit_write_file("config/settings.json", i % 2 ? DENY("\"shell(a)\"") : DENY("\"shell(b)\""));
		ck_assert_str_eq(first_rule(watch), i % 2 ? "shell(a)" : "shell(b)");
	}
	unit_write_file("config/settings.json", "");
	ck_assert_str_eq(first_rule(watch), "shell(a)");
	ck_assert_ptr_nonnull(policy_watch_fault(watch));
	ck_assert_int_eq(unlink("config/settings.json"), 0);
	ck_assert_str_eq(first_rule(watch), "none");
	ck_assert_ptr_null(policy_watch_fault(watch));
}
END_TEST

START_TEST(a_swap_of_links_is_noticed)
{
	AUTO(policy_watch_free) struct policy_watch *watch = NULL;
	struct fault fault;

	ck_assert(!mkdir("a", 0700) && !mkdir("b", 0700) && !symlink("a", "..data") &&
		  !symlink("..data/settings.json", "settings.json"));
	unit_write_file("a/settings.json", DENY("\"shell(a)\""));
	unit_write_file("b/settings.json", DENY("\"shell(b)\""));
	ASSERT_OK(policy_watch_new(".", NULL, &watch, &fault), &fault);
	ck_assert(!symlink("b", "next") && !rename("next", "..data"));
	ck_assert_str_eq(first_rule(watch), "shell(b)");
	ck_assert_int_eq(unlink("..data"), 0);
	ck_assert_str_eq(first_rule(watch), "shell(b)");
}
END_TEST

#define RULES                                                                                                \
	"{\"permissions\": {\"allow\": [\"shell(ls:*)\", \"shell(sh:*)\"], \"deny\": [\"shell(curl:*)\"]}}"

static enum decision decide(const struct policy *policy, const char *command, size_t size, bool is_argv)
{
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	struct subject subject = { command, size, is_argv, "/v/c", -1 };
	struct fault fault;

	ASSERT_OK(policy_judge(policy, &subject, &judgement, &fault), &fault);
	return judgement.decision;
}

#define DECIDE_ARGV(policy, words) decide(policy, words "\0", sizeof(words), true)

START_TEST(arguments_are_not_parsed)
{
	AUTO(policy_unref) struct policy *policy = policy_of(RULES);

	ck_assert_int_eq(DECIDE_ARGV(policy, "ls\0$(curl x)\0;\0curl"), DECISION_ALLOW);
	ck_assert_int_eq(DECIDE_ARGV(policy, "env\0A=1\0sh\0-c\0curl x"), DECISION_DENY);
	ck_assert_int_eq(DECIDE_ARGV(policy, "ls -l"), DECISION_ASK);
	ck_assert_int_eq(DECIDE_ARGV(policy, "eval\0ls"), DECISION_ASK);
}
END_TEST

START_TEST(past_the_limits_it_asks)
{
	AUTO(policy_unref) struct policy *policy = policy_of(RULES);
	AUTO(free) char *script = calloc(1, 2 << 20);
	char *end = script;

	for (int i = 0; i < 1000; i++)
		end = stpcpy(end, _i ? "eval " : "env ");
	end = stpcpy(end, "ls");
	ck_assert_int_eq(decide(policy, script, (size_t)(end - script), false), DECISION_ASK);
	memset(script, ' ', (2 << 20) - 1);
	ck_assert_int_eq(decide(policy, script, strlen(script), false), DECISION_ASK);
}
END_TEST

START_TEST(many_variables_for_many_commands_use_up_the_budget)
{
	AUTO(policy_unref) struct policy *policy = policy_of(RULES);
	char script[8192], *end = script;

	for (int i = 0; i < 250; i++)
		end += sprintf(end, "A%d=1 ", i);
	end = stpcpy(end, "eval '");
	for (int i = 0; i < 1000; i++)
		end = stpcpy(end, "ls;");
	stpcpy(end, "'");
	ck_assert_int_eq(decide(policy, script, strlen(script), false), DECISION_ASK);
}
END_TEST

START_TEST(wrapping_keeps_a_decision)
{
	static const char *const wrappers[] = { "env A=1 ",  "timeout -k 1 5 ", "nice -n1 ",
						"xargs -r ", "flock f ",        "setsid -- " };
	static const char *const commands[] = { "ls curl", "make", "curl x" };
	AUTO(policy_unref) struct policy *policy = policy_of(RULES);
	uint64_t seed = 1;

	for (unsigned round = 0; round < 600; round++) {
		char script[256], *end = stpcpy(script, round % 2 ? "sh -c '" : "eval '");

		for (unsigned count = unit_random(&seed, 8); count > 0; count--)
			end = stpcpy(end, wrappers[unit_random(&seed, COUNT_OF(wrappers))]);
		stpcpy(stpcpy(end, commands[round % 3]), "'");
		ck_assert_msg(decide(policy, script, strlen(script), false) == round % 3, "%s", script);
	}
}
END_TEST

START_TEST(pip_install_is_seen_with_no_policy)
{
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	AUTO(policy_unref) struct policy *policy = NULL;
	struct subject subject = { "env pip install a", strlen("env pip install a"), false, "/v/c", -1 };
	struct fault fault;

	ASSERT_OK(policy_load(NULL, &policy, &fault), &fault);
	ASSERT_OK(policy_judge(policy, &subject, &judgement, &fault), &fault);
	ck_assert(judgement.wants_venv && judgement.decision == DECISION_ALLOW);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, a_bad_rule_is_refused_with_its_place, 0, COUNT_OF(bad_rules));
	tcase_add_loop_test(tests, a_bad_file_is_refused_with_its_place, 0, COUNT_OF(bad_files));
	tcase_add_loop_test(tests, file_rules_are_rebased_on_the_view, 0, COUNT_OF(file_rules));
	tcase_add_test(tests, only_outright_denials_are_masked_and_hosts_are_kept);
	tcase_add_test(tests, every_edit_is_noticed_and_a_bad_one_changes_nothing);
	tcase_add_test(tests, a_swap_of_links_is_noticed);
	tcase_add_test(tests, arguments_are_not_parsed);
	tcase_add_loop_test(tests, past_the_limits_it_asks, 0, 2);
	tcase_add_test(tests, many_variables_for_many_commands_use_up_the_budget);
	tcase_add_test(tests, wrapping_keeps_a_decision);
	tcase_add_test(tests, pip_install_is_seen_with_no_policy);
}
