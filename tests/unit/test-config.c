#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "sched/config/config.h"
#include "tests/unit/unit.h"

#define FIELD(name) offsetof(struct config, name)

static struct fault fault;

static const char full[] =
	"\xef\xbb\xbf{\"_note\": [1], \"sharing\": \"shared\", \"event_loop\": \"epoll\", \"node\": "
	"\"n\",\r\n"
	"\"agent\": null, \"namespace\": \"team1\", \"job_uid\": 7, \"job_gid\": 8, \"max_timeout_seconds\": "
	"9,\r\n"
	"\"sandbox\": {\"_\": 0, \"paths\": [\"/opt//go/./\", \"/a:b\"], \"bin\": [\"/opt/go/bin\"],\r\n"
	"\"env\": {\"_JAVA_OPTIONS\": \"-Da=b\", \"EMPTY\": \"\"}}}\r\n";

static int parse(const char *text, uid_t uid, struct config **ret)
{
	return config_parse(text, strlen(text), uid, uid + 1, ret, &fault);
}

static const struct {
	const char *text;
	size_t field;
	int64_t value;
	const char *reason;
} numbers[] = {
	{ "{}", FIELD(ttl_days), 7, "default" },
	{ "{}", FIELD(quota_bytes), INT64_C(10) << 30, "default" },
	{ "{\"quota_bytes\": \"5Gi\"}", FIELD(quota_bytes), INT64_C(5) << 30, "with a unit" },
	{ "{\"quota_bytes\": 0}", FIELD(quota_bytes), 0, "no limit" },
	{ "{}", FIELD(stage_max_bytes), 256 << 20, "default" },
	{ "{}", FIELD(node_stage_max_bytes), 1 << 30, "default" },
	{ "{\"stage_max_bytes\": \"1M\"}", FIELD(stage_max_bytes), 1 << 20, "the least" },
	{ "{\"node_stage_max_bytes\": \"8Gi\"}", FIELD(node_stage_max_bytes), INT64_C(8) << 30,
	  "with a unit" },
	{ "{}", FIELD(default_timeout_ms), 300000, "default" },
	{ "{}", FIELD(max_timeout_ms), 300000, "default" },
	{ "{}", FIELD(straggler_grace_ms), 250, "default" },
	{ "{}", FIELD(max_running_jobs), 64, "default" },
	{ "{}", FIELD(max_queued_jobs), 1024, "default" },
	{ "{}", FIELD(max_queued_jobs_per_context), 128, "default" },
	{ "{}", FIELD(output_limit_bytes), 1 << 20, "default" },
	{ "{}", FIELD(context_idle_ms), 60000, "default" },
	{ "{}", FIELD(daemon_idle_ms), 600000, "default" },
	{ "{}", FIELD(kubernetes.grow_at_percent), 80, "default" },
	{ "{\"kubernetes\": {\"max_size\": \"1Ti\"}}", FIELD(kubernetes.max_bytes), INT64_C(1) << 40,
	  "a cap" },
	{ "{\"kubernetes\": {\"max_size\": null}}", FIELD(kubernetes.max_bytes), 0, "no growth" },
	{ "{\"ttl_days\": 30.0}", FIELD(ttl_days), 30, "whole, however it is spelled" },
	{ "{\"default_timeout_seconds\": 1.001}", FIELD(default_timeout_ms), 1001, "rounded, not cut" },
	{ "{\"max_timeout_seconds\": 2}", FIELD(default_timeout_ms), 2000, "the default follows down" },
	{ "{\"max_timeout_seconds\": 900}", FIELD(default_timeout_ms), 300000, "but not up" },
	{ "{\"straggler_grace_seconds\": 0}", FIELD(straggler_grace_ms), 0, "no grace" },
	{ "{\"max_running_jobs\": 1}", FIELD(max_running_jobs), 1, "the least" },
	{ "{\"max_queued_jobs\": 1e3}", FIELD(max_queued_jobs), 1000, "an exponent" },
	{ "{\"max_queued_jobs_per_context\": 2}", FIELD(max_queued_jobs_per_context), 2, "given" },
	{ "{\"output_limit_bytes\": 67108864}", FIELD(output_limit_bytes), 64 << 20, "the most" },
	{ "{\"context_idle_seconds\": 0.05}", FIELD(context_idle_ms), 50, "a fraction" },
	{ "{\"daemon_idle_seconds\": 0.001}", FIELD(daemon_idle_ms), 1, "the least" },
};

START_TEST(number_reaches_its_field)
{
	AUTO(config_free) struct config *config = NULL;
	int64_t value;

	ASSERT_OK(parse(numbers[_i].text, 0, &config), &fault);
	memcpy(&value, (char *)config + numbers[_i].field, sizeof(value));
	ck_assert_msg(value == numbers[_i].value, "%s: %lld", numbers[_i].reason, (long long)value);
}

START_TEST(texts_and_lists_are_read)
{
	AUTO(config_free) struct config *config = NULL;

	ASSERT_OK(parse(full, 0, &config), &fault);
	ck_assert_int_eq(config->event_loop, CONFIG_LOOP_EPOLL);
	ck_assert_pstr_eq(config->node, "n");
	ck_assert_ptr_null(config->agent);
	ck_assert_pstr_eq(config->namespace_name, "team1");
	ck_assert(config->job_uid == 7 && config->job_gid == 8);
	ck_assert_pstr_eq(config->sandbox_paths[0], "/opt/go");
	ck_assert_pstr_eq(config->sandbox_paths[1], "/a:b");
	ck_assert_pstr_eq(config->sandbox_bin[0], "/opt/go/bin");
	ck_assert_pstr_eq(config->sandbox_env[0], "_JAVA_OPTIONS=-Da=b");
	ck_assert_pstr_eq(config->sandbox_env[1], "EMPTY=");
	ck_assert(!config->sandbox_paths[2] && !config->sandbox_bin[1] && !config->sandbox_env[2]);
}

START_TEST(identity_follows_the_daemon)
{
	AUTO(config_free) struct config *root = NULL;
	AUTO(config_free) struct config *user = NULL;
	struct config *other;

	ASSERT_OK(parse("{}", 0, &root), &fault);
	ck_assert(root->job_uid == 65533 && root->job_gid == 65533);
	ASSERT_OK(parse("{\"job_uid\": 1000}", 1000, &user), &fault);
	ck_assert(user->job_uid == 1000 && user->job_gid == 1001);
	ck_assert_int_eq(parse("{\"job_gid\": 1000}", 1000, &other), -EINVAL);
	ck_assert_ptr_nonnull(strstr(fault.text, "must be 1001"));
}

/* Each goes on line 2 of a file. */
static const struct {
	const char *member, *cause;
} refusals[] = {
	{ "\"Event_Loop\": \"epoll\"", "unknown key \"Event_Loop\"" },
	{ "\"max_timeout\": 3", "(the manual lists the keys)" },
	{ "\"node\": \"a\", \"node\": \"b\"", "duplicate" },
	{ "\"event_loop\": \"poll\"", "\"auto\", \"io_uring\" or \"epoll\"" },
	{ "\"sharing\": \"Exclusive\"", "or \"exclusive\"" },
	{ "\"isolation\": \"runsc\"", "\"container\" or \"gvisor\"" },
	{ "\"oci_runtime\": \"crun\"", "absolute path" },
	{ "\"stage_dir\": \"stage\"", "absolute path" },
	{ "\"stage_dir\": \"/a/../b\"", "without" },
	{ "\"stage_dir\": \"/\"", "beneath /" },
	{ "\"stage_max_bytes\": \"1023K\"", "stage_max_bytes" },
	{ "\"node_stage_max_bytes\": 0", "node_stage_max_bytes" },
	{ "\"sharing\": true", "must be \"shared\"" },
	{ "\"single_node\": \"true\"", "must be true or false" },
	{ "\"node\": \"\"", "1 to 253 bytes" },
	{ "\"node\": \"a\\nb\"", "control character" },
	{ "\"ttl_days\": \"7\"", "whole number" },
	{ "\"quota_bytes\": \"lots\"", "a size such as" },
	{ "\"ttl_days\": 1.5", "whole number" },
	{ "\"ttl_days\": 99999999999999999999999", "from 0 to 36500" },
	{ "\"max_running_jobs\": 0", "from 1 to" },
	{ "\"output_limit_bytes\": 67108865", "to 67108864" },
	{ "\"max_timeout_seconds\": 0.0001", "from 0.001" },
	{ "\"context_idle_seconds\": -1", "from 0 to" },
	{ "\"context_idle_seconds\": null", "number of seconds" },
	{ "\"default_timeout_seconds\": 301", "which is 300" },
	{ "\"job_uid\": 0", "from 1" },
	{ "\"job_gid\": 4294967295", "to 4294967294" },
	{ "\"sandbox\": []", "must be an object" },
	{ "\"sandbox\": {\"path\": []}", "paths, bin, env" },
	{ "\"sandbox\": {\"paths\": \"/opt\"}", "must be an array" },
	{ "\"sandbox\": {\"paths\": [1]}", "must hold strings" },
	{ "\"sandbox\": {\"paths\": [\"~/go\"]}", "absolute" },
	{ "\"sandbox\": {\"paths\": [\"/./\"]}", "beneath /" },
	{ "\"sandbox\": {\"paths\": [\"/opt/..\"]}", "without \"..\"" },
	{ "\"sandbox\": {\"bin\": [\"/a:/b\"]}", "PATH" },
	{ "\"sandbox\": {\"env\": [\"A=b\"]}", "must be an object" },
	{ "\"sandbox\": {\"env\": {\"A=b\": \"c\"}}", "not a name" },
	{ "\"sandbox\": {\"env\": {\"A\": 1}}", "must be a string" },
};

START_TEST(refusal_names_file_line_and_cause)
{
	struct config *config;
	char text[256];

	snprintf(text, sizeof(text), "{\"_\": 0,\n%s\n}", refusals[_i].member);
	ck_assert_int_eq(parse(text, 0, &config), -EINVAL);
	ck_assert_msg(strstr(fault.text, "\"workfs.json\", line 2: ") &&
			      strstr(FAULT_MESSAGE(&fault), refusals[_i].cause),
		      "%s", fault.text);
}

START_TEST(list_holds_256)
{
	AUTO(config_free) struct config *config = NULL;
	char text[2048], *end = stpcpy(text, "{\"sandbox\": {\"bin\": [\"/a\"");

	for (int i = 1; i < 256 + _i; i++)
		end = stpcpy(end, ",\"/a\"");
	stpcpy(end, "]}}");
	ck_assert_int_eq(parse(text, 0, &config), _i ? -EINVAL : 0);
}

START_TEST(only_absence_gives_defaults)
{
	AUTO(config_free) struct config *absent = NULL;
	AUTO(config_free) struct config *linked = NULL;
	struct config *other;

	ASSERT_OK(config_load("missing", &absent, &fault), &fault);
	ck_assert_int_eq(absent->ttl_days, 7);
	ck_assert_int_eq(symlink("data", "workfs.json"), 0);
	ck_assert_int_eq(config_load(".", &other, &fault), -ENOENT);
	ck_assert_int_eq(mkfifo("data", 0600), 0);
	ck_assert_int_eq(config_load(".", &other, &fault), -EINVAL);
	ck_assert_int_eq(unlink("data"), 0);
	unit_write_file("data", "{\"ttl_days\": 3}");
	ck_assert_int_eq(config_load("workfs.json", &other, &fault), -ENOTDIR);
	ASSERT_OK(config_load(".", &linked, &fault), &fault);
	ck_assert_int_eq(linked->ttl_days, 3);
}

START_TEST(typo_gives_a_sound_config_or_a_line)
{
	static const char typos[] = "{}[]\",:\\/.-09e \n";
	uint64_t seed = 3;

	for (int round = 0; round < 2000; round++) {
		AUTO(config_free) struct config *config = NULL;
		char text[sizeof(full)];

		memcpy(text, full, sizeof(full));
		text[unit_random(&seed, sizeof(full) - 1)] = typos[unit_random(&seed, sizeof(typos) - 1)];
		if (parse(text, 0, &config) < 0)
			ck_assert_ptr_nonnull(strstr(fault.text, "\"workfs.json\", line "));
		else
			ck_assert(config->job_uid != 0 && config->default_timeout_ms > 0 &&
				  config->default_timeout_ms <= config->max_timeout_ms);
	}
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, number_reaches_its_field, 0, COUNT_OF(numbers));
	tcase_add_test(tests, texts_and_lists_are_read);
	tcase_add_test(tests, identity_follows_the_daemon);
	tcase_add_loop_test(tests, refusal_names_file_line_and_cause, 0, COUNT_OF(refusals));
	tcase_add_loop_test(tests, list_holds_256, 0, 2);
	tcase_add_test(tests, only_absence_gives_defaults);
	tcase_add_test(tests, typo_gives_a_sound_config_or_a_line);
}
