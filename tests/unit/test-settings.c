#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/jsonx.h"
#include "sched/config/config.h"
#include "sched/core/policy-watch.h"
#include "sched/judge/judge.h"
#include "sched/policy/settings.h"
#include "tests/unit/rule-properties.h"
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
	{ "bash(curl:*)", "unknown kind \"bash\"" },
	{ "Shell(curl:*)", "write \"shell\"" },
	{ "BASH", "write \"Bash\"" },
	{ "Bash(curl:*", "the form is" },
	{ "Bash()", "names no command" },
	{ "Bash(a\nb)", "control character" },
	{ "*", "a rule for each" },
	{ "shell()", "names no command" },
	{ "shell(:*)", "names no command" },
	{ "shell(curl*:*)", "literal name" },
	{ "shell(/opt/bin/*)", "folder of programs" },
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
	"{\n\"deny\": []}",
	"{\n\"rules\": {\"ask\": []}}",
	"{\"permissions\": {\"ask\": [\n\"file(read:a)\"]}}",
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

/* A rule, the volume, and the patterns for the context "c", which was "old" and "older" before. */
static const char *const file_rules[][3] = {
	{ "file(read:${WORKSPACE}/a/**)", "/srv/v", "c/a/** " },
	{ "file(read:${WORKSPACE})", "/srv/v", "c " },
	{ "file(read:./data//x/:*)", "/srv/v", "c/data/x " },
	{ "file(read:~/.ssh)", "/srv/v", "c/.home/.ssh " },
	{ "file(*:./x)", "/srv/v", "c/x c/x c/x " },
	{ "file(read:*.pem)", "/srv/v", "c/**/*.pem " },
	{ "file(read:keys/)", "/srv/v", "c/**/keys " },
	{ "file(read:keys/**)", "/srv/v", "c/keys/** " },
	{ "file(read:.)", "/srv/v", "c " },
	{ "file(read:**/.env)", "/srv/.env/v", "**/.env " },
	{ "file(read:/etc/shadow:*)", "/srv/v", "" },
	{ "file(read:/srv/v/${CONTEXT_ID}/x)", "/srv/v", "c/x " },
	{ "file(read:/srv/v/other/x)", "/srv/v", "" },
	{ "file(read:/srv/*/*/x)", "/srv/v", "*/x c/x " },
	{ "file(read:/srv/**/key)", "/srv/a/v", "**/key c/**/key " },
	{ "file(read:/srv/v/old*/x)", "/srv/v", "c/x " },
	{ "file(*:/srv/v/older)", "/srv/v", "c/** " },
	{ "file(write:/srv/v/old/**)", "/srv/v", "" },
	{ "file(write:/srv/**)", "/srv/v", "** " },
	{ "file(write:/srv)", "/srv/v", "** " },
	{ "file(write:/srv/vv/**)", "/srv/v", "" },
	{ "file(delete:/tmp/keep/**)", "/srv/v", "c/.scratch/keep/** " },
	{ "file(delete:/tmp/v/c/x)", "/tmp/v", "c/x " },
	{ "Read(.env)", "/srv/v", "c/**/.env c/**/.env c/**/.env " },
	{ "Edit(**/a/b)", "/srv/v", "c/**/a/b " },
	{ "Edit(secrets/**)", "/srv/v", "c/**/secrets/** " },
	{ "Edit(./.env)", "/srv/v", "c/.env c/repos/*/.env " },
	{ "Edit(/src/**)", "/srv/v", "c/src/** c/repos/*/src/** " },
	{ "Write(src/lib/*.c)", "/srv/v", "c/src/lib/*.c c/repos/*/src/lib/*.c " },
	{ "Edit(//tmp/x)", "/srv/v", "c/.scratch/x " },
	{ "Edit(//**/.env)", "/srv/v", "**/.env " },
	{ "Edit(~/.ssh/**)", "/srv/v", "c/.home/.ssh/** " },
	{ "Write(*.pem:*)", "/srv/v", "c/**/*.pem " },
	{ "Write", "/srv/v", "c " },
};

START_TEST(file_rules_are_rebased_on_the_view)
{
	struct fault fault;
	AUTO(settings_free) struct settings *settings = denying(file_rules[_i][0], &fault);
	AUTO(json_decref) json_t *former_ids = json_pack("[s, s]", "old", "older");
	AUTO(json_decref) json_t *rules = settings_file_rules(settings, file_rules[_i][1], "c", former_ids);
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
		     "\"shell(nc *)\", \"Bash(env:*)\", \"shell(mkfs*)\", \"file(read:*.pem)\","
		     "\"file(read:**/.env)\", \"network(outbound:*.Example.org)\""));
	const struct masks *masks = policy_masks(policy);

	ck_assert_str_eq(masks->programs[0], "curl");
	ck_assert_str_eq(masks->programs[1], "nc");
	ck_assert_ptr_null(masks->programs[2]);
	ck_assert_str_eq(masks->paths[0], "/etc/shadow");
	ck_assert_str_eq(masks->paths[1], "/**/.env");
	ck_assert_ptr_null(masks->paths[2]);
	ck_assert_str_eq(settings_next(policy->settings, SETTING_NETWORK, NULL)->pattern, "*.example.org");
}
END_TEST

static const char *first_rule(struct policy_watch *watch)
{
	static char *nothing[] = { NULL };
	static const struct config config = { .sandbox_paths = nothing, .sandbox_bin = nothing };
	const struct settings *settings;

	policy_watch_read(watch, &config, "/volume");
	policy_watch_adopt(watch);
	settings = policy_watch_get(watch)->settings;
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
	struct subject subject = { command, size, is_argv, "/v/c", .workspace_fd = -1 };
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
	struct subject subject = { "env pip install a", strlen("env pip install a"), false, "/v/c",
				   .workspace_fd = -1 };
	struct fault fault;

	ASSERT_OK(policy_load(NULL, &policy, &fault), &fault);
	ASSERT_OK(policy_judge(policy, &subject, &judgement, &fault), &fault);
	ck_assert(judgement.wants_venv && judgement.decision == DECISION_ALLOW);
}
END_TEST

START_TEST(an_allow_rule_spells_out_its_program)
{
	struct setting rule = { 0 };
	struct fault fault;

	ck_assert_int_eq(setting_parse(_i ? "shell(ls*)" : "shell(* --help)", &rule, &fault), -EINVAL);
	ck_assert_ptr_nonnull(strstr(fault.text, "literal name"));
	setting_clear(&rule);
}
END_TEST

static void random_words(uint64_t *seed, unsigned program, unsigned most, char *out)
{
	static const char *const programs[] = { "rm", "git", "git push", "tool", "python3", "find" };
	static const char *const words[] = { "-r", "-f",   "-rf",  "-C", "-c", "-m",    "-mx",   "-9",
					     "--", "--f",  "-o=a", "a",  "b",  "/",     "push",  "--force",
					     "a*", "--f*", "*",    "*b", "-",  "--x=a", "-long", "--x" };

	out = stpcpy(out, programs[program % COUNT_OF(programs)]);
	for (unsigned count = unit_random(seed, most + 1); count > 0; count--)
		out = stpcpy(stpcpy(out, " "), words[unit_random(seed, COUNT_OF(words))]);
}

START_TEST(random_rules_keep_their_promises)
{
	uint64_t seed = 13;

	for (unsigned round = 0; round < 4000; round++) {
		char body[128], command[128];
		const char *broken;

		random_words(&seed, round, 3, body);
		random_words(&seed, round, 5, command);
		broken = rule_broken_property(body, command);
		ck_assert_msg(!broken, "the rule \"%s\" and \"%s\": %s", body, command, broken);
	}
}
END_TEST

START_TEST(no_order_of_options_and_operands_hides_a_rule)
{
	static const char *const programs[] = { "rm", "tool" };
	const char *words[] = { "-r", "-vf", "--verbose", "--x=a", "/" };
	uint64_t seed = 7;

	for (unsigned round = 0; round < 300; round++) {
		size_t one = unit_random(&seed, COUNT_OF(words)), other = unit_random(&seed, COUNT_OF(words));
		const char *moved = words[one];
		char body[32], command[128];

		words[one] = words[other];
		words[other] = moved;
		snprintf(body, sizeof(body), "%s -rf /:*", programs[round % 2]);
		snprintf(command, sizeof(command), "%s %s %s %s %s %s", programs[round % 2], words[0],
			 words[1], words[2], words[3], words[4]);
		ck_assert_msg(rule_decide(body, true, command) == DECISION_DENY, "%s", command);
	}
}
END_TEST

/* The most rules, against many commands, many words, and one long word. */
START_TEST(many_rules_for_a_long_script_use_up_the_budget)
{
	static const char *const pieces[] = { ";ls", " a", "aa" };
	AUTO(json_decref) json_t *deny = json_array(), *root = NULL;
	AUTO(policy_unref) struct policy *policy = NULL;
	AUTO(free) char *script = calloc(1, 1 << 18), *text = NULL;
	char *end = stpcpy(script, "ls ");

	for (int i = 1; i < SETTINGS_RULES_MAX; i++)
		json_array_append_new(deny, json_sprintf("shell(%s *a*a*a*a*a*b%d* x)", _i ? "ls" : "cp", i));
	root = json_pack("{s:{s:[s], s:O}}", "permissions", "allow", "shell(*)", "deny", deny);
	text = json_dumps(root, 0);
	policy = policy_of(text);
	ck_assert_int_eq(decide(policy, "ls a", 4, false), DECISION_ALLOW);
	for (int i = 0; i < 50000; i++)
		end = stpcpy(end, pieces[_i]);
	ck_assert_int_eq(decide(policy, script, strlen(script), false), DECISION_ASK);
}
END_TEST

#define ALLOWS(rule) "{'allow': ['" rule "']}"
#define DENIES(rule) "{'deny': ['" rule "']}"
#define WEB(members) "{'web_access': {" members "}}"

/* The permissions, sources.json, and part of the one finding, or NULL if there is none. ' stands for ". */
static const char *const inert_cases[][3] = {
	{ ALLOWS("file(read:/data/**)"), "{}", "opens nothing" },
	{ ALLOWS("network(outbound:a.example)"), "{}", "allowed_domains" },
	{ ALLOWS("Edit(src/**)"), "{}", "opens nothing" },
	{ ALLOWS("WebFetch(domain:a.example)"), "{}", NULL },
	{ ALLOWS("WebFetch(domain:a.example)"), WEB("'enabled': false"), "not enabled" },
	{ ALLOWS("WebFetch(domain:a.*)"), "{}", "whole first name" },
	{ ALLOWS("Bash(a && b)"), "{}", "rule of its own" },
	{ ALLOWS("Bash(a\\nb)"), "{}", "control character" },
	{ ALLOWS("Bash(* --version)"), "{}", NULL },
	{ DENIES("WebFetch"), "{}", "no such tool" },
	{ DENIES("mcp__*"), "{}", "no such tool" },
	{ DENIES("Agent(Explore)"), "{}", "no such tool" },
	{ DENIES("WebFetch(https://a.example)"), "{}", "the form is" },
	{ DENIES("Bash(run_in_background:true)"), "{}", "parameters" },
	{ DENIES("Bash(git:* push)"), "{}", "can only end" },
	{ DENIES("Read(../x)"), "{}", ".." },
	{ DENIES("Read(*.{pem,key})"), "{}", "braces" },
	{ DENIES("Read(//Users/a/x)"), "{}", "see nothing" },
	{ "{'ask': ['Edit(package.json)']}", "{}", "denies instead of asking" },
	{ "{'ask': ['WebFetch(domain:a.example)']}", "{}", "denies instead of asking" },
	{ "{'defaultMode': 'plan'}", "{}", "always asks" },
	{ "{}, 'hooks': {}", "{}", "runs no hooks" },
	{ "{}, 'model': 'a'", "{}", "no setting of workfs" },
	{ DENIES("file(read:/proc/*/environ)"), "{}", "its own /proc" },
	{ DENIES("file(write:/dev/shm/x)"), "{}", "its own /proc" },
	{ DENIES("file(write:/dev/sd*)"), "{}", NULL },
	{ DENIES("file(read:/etc/shadow)"), "{}", NULL },
	{ DENIES("file(read:/var/lib/dpkg/**)"), "{}", NULL },
	{ DENIES("file(read:/run/**)"), "{}", NULL },
	{ DENIES("file(write:/run/**)"), "{}", "its own /run" },
	{ DENIES("file(read:/sys/fs/cgroup)"), "{}", NULL },
	{ DENIES("file(read:/var/log/**)"), "{}", "see nothing" },
	{ DENIES("file(write:/var/tmp/x)"), "{}", "its own /var/tmp" },
	{ DENIES("file(read:/opt/shown/*.key)"), "{}", NULL },
	{ DENIES("file(read:/opt)"), "{}", NULL },
	{ DENIES("file(delete:/tmp/x)"), "{}", NULL },
	{ DENIES("file(read:/srv/v/other/x)"), "{}", NULL },
	{ DENIES("file(read:/secrets/**)"), "{}", "see nothing" },
	{ DENIES("file(write:/workspace/${CONTEXT_ID}/x)"), "{}", "see nothing" },
	{ DENIES("file(read:!.env.example)"), "{}", "no exception" },
	{ DENIES("file(read:~root/.ssh)"), "{}", "home" },
	{ DENIES("file(read:\\'.env\\')"), "{}", "quotes" },
	{ DENIES("file(read:keys\\\\a)"), "{}", "backslash" },
	{ DENIES("file(read:a\\\\*b)"), "{}", NULL },
	{ DENIES("shell(while:*)"), "{}", "keyword" },
	{ DENIES("shell(\\'git push\\':*)"), "{}", "one program" },
	{ DENIES("shell(curl * \\'|\\' sh)"), "{}", "no pipe" },
	{ DENIES("shell(git {push,pull}:*)"), "{}", "braces" },
	{ DENIES("shell(git push --force*:*)"), "{}", "star is literal" },
	{ DENIES("shell(rm -rf /*:*)"), "{}", NULL },
	{ "{'allow': ['shell(git push -u *)'], 'deny': ['shell(git push:*)']}", "{}",
	  "by shell(git push:*)" },
	{ "{'allow': ['shell(git push:*)'], 'deny': ['shell(git push)', 'shell(git * -f)']}", "{}", NULL },
	{ "{'allow': ['shell(cat a*)'], 'deny': ['shell(cat *b)']}", "{}", NULL },
	{ ALLOWS("shell(npm test)"), "{'package_managers': {}}", "denied by package_managers" },
	{ ALLOWS("shell(git clone:*)"), "{'git': {'enabled': false}}", NULL },
	{ ALLOWS("shell(timeout 5 make:*)"), "{}", "only the command that it runs" },
	{ ALLOWS("shell(exec make)"), "{}", "only the command that it runs" },
	{ ALLOWS("shell(git rebase -x:*)"), "{}", "can change what runs" },
	{ "{'allow': ['shell(bash -c:*)', 'shell(sudo make)', 'shell(env:*)', 'shell(find:*)']}", "{}",
	  NULL },
	{ "{}", WEB("'enabled': false, 'allowed_domains': ['a.example']"), "not enabled" },
	{ "{}", WEB("'allowed_domains': ['*.a.example'], 'blocked_domains': ['*.example']"), "refused by" },
	{ "{}", WEB("'allowed_domains': ['*.example'], 'blocked_domains': ['a.example']"), NULL },
	{ "{}", WEB("'allowed_domains': ['a.example'], 'blocked_domains': ['a.example:80']"), NULL },
	{ "{}", WEB("'allowed_domains': ['10.1.0.0/16'], 'blocked_domains': ['10.0.0.0/8']"), "refused by" },
	{ "{}", WEB("'allowed_domains': ['10.0.0.0/8'], 'blocked_domains': ['10.0.0.0/16']"), NULL },
	{ "{}", WEB("'allowed_domains': ['a.example'], 'allowed_endpoints': ['GET a.example']"),
	  "limits nothing" },
	{ DENIES("network(outbound:a.example)"), WEB("'allowed_endpoints': ['a.example/v1']"),
	  "settings.json" },
	{ DENIES("network(outbound:*)"), WEB("'allowed_domains': ['a.example']"), NULL },
	{ DENIES("network(outbound:a.example)"), "{'git': {'allowed_remotes': ['https://a.example/*']}}",
	  "refused" },
	{ "{}", "{'git': {'allowed_remotes': ['https://a.example/']}}", "no repository" },
	{ "{}", "{'git': {'enabled': false, 'allowed_remotes': ['*']}}", "not enabled" },
	{ "{}", "{'package_managers': {'git': {'enabled': false}}}", "no package manager" },
	{ "{}", "{'package_managers': {'npm': {'blocked_packages': ['@a', '@a/*', '@a/b', 'c']}}}",
	  "@SCOPE" },
	{ "{}", "{'package_managers': {'pip': {'enabled': false, 'max_install_size_mb': 1}}}",
	  "not enabled" },
	{ "{}", "{'runtime': {'max_execution_time_seconds': 61}}", "is lower" },
	{ "{}", "{'runtime': {'max_execution_time_seconds': 60}}", NULL },
};

static void write_quoted(const char *name, const char *start, const char *json, const char *end)
{
	char text[512];

	snprintf(text, sizeof(text), "%s%s%s", start, json, end);
	for (char *at = text; (at = strchr(at, '\''));)
		*at = '"';
	unit_write_file(name, text);
}

static json_t *find_inert_rules(void)
{
	char *shown[] = { "/opt/shown", NULL };
	struct config config = { .sandbox_paths = shown, .has_max_timeout = true, .max_timeout_ms = 60000 };
	AUTO(policy_unref) struct policy *policy = NULL;
	struct fault fault;

	ASSERT_OK(policy_load(".", &policy, &fault), &fault);
	return policy_inert_rules(policy, &config, "/srv/v");
}

START_TEST(a_rule_without_effect_is_found_and_no_other)
{
	const char *why = inert_cases[_i][2];
	AUTO(json_decref) json_t *found = NULL;
	AUTO(free) char *text = NULL;

	write_quoted(SETTINGS_FILE, "{'permissions': ", inert_cases[_i][0], "}");
	write_quoted("sources.json", "", inert_cases[_i][1], "");
	found = find_inert_rules();
	text = json_dumps(found, 0);
	ck_assert_msg(json_array_size(found) == (why != NULL) && strstr(text, why ?: "[]"), "%s, %s: %s",
		      inert_cases[_i][0], inert_cases[_i][1], text);
}
END_TEST

START_TEST(a_long_list_of_rules_without_effect_says_how_many_more)
{
	char text[8192], *end = stpcpy(text, "{\"permissions\": {\"allow\": [");
	AUTO(json_decref) json_t *found = NULL;

	for (int i = 0; i < 250; i++)
		end += sprintf(end, "\"file(read:%d)\"%s", i, i < 249 ? "," : "]}}");
	unit_write_file(SETTINGS_FILE, text);
	found = find_inert_rules();
	ck_assert_uint_eq(json_array_size(found), 201);
	ck_assert_ptr_nonnull(
		strstr(json_string_value(json_object_get(json_array_get(found, 200), "rule")), "50 more"));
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
	tcase_add_loop_test(tests, an_allow_rule_spells_out_its_program, 0, 2);
	tcase_add_test(tests, random_rules_keep_their_promises);
	tcase_add_test(tests, no_order_of_options_and_operands_hides_a_rule);
	tcase_add_loop_test(tests, many_rules_for_a_long_script_use_up_the_budget, 0, 3);
	tcase_add_loop_test(tests, a_rule_without_effect_is_found_and_no_other, 0, COUNT_OF(inert_cases));
	tcase_add_test(tests, a_long_list_of_rules_without_effect_says_how_many_more);
	tcase_add_test(tests, pip_install_is_seen_with_no_policy);
}
