#include "base/jsonx.h"
#include "sched/cluster/pod.h"
#include "tests/unit/unit.h"

#define OURS "workfs daemon 0a ran here\n"
#define OTHER "workfs daemon 0ab ran here\n"

static const struct {
	const char *message, *id, *why;
	bool is_proof;
	const char *reason;
} cases[] = {
	{ OURS, "c://1", "OOMKilled", true, "the run itself" },
	{ OURS, "c://1", "Unknown", true, "the runtime's, after a reboot" },
	{ "killed: " OURS, "c://1", "Error", true, "the runtime's own words come first" },
	{ OTHER OURS OTHER, "c://1", "Completed", true, "one of the run's daemons" },
	{ OTHER, "c://0", "Error", false, "another run" },
	{ "workfs daemon 0a", "c://0", "Error", false, "another run's name, cut short" },
	{ NULL, "c://0", "Error", false, "a run that had no daemon" },
	{ OURS, NULL, "Error", false, "no id" },
	{ OURS, "c://1", "ContainerStatusUnknown", false, "made up" },
	{ OURS, "c://1", "NodeLost", false, "made up too" },
};

START_TEST(only_the_runs_own_end_is_proof)
{
	struct pod_run run = { .daemon = "0a" };
	AUTO(json_decref) json_t *state = NULL;

	state = json_pack("{s:s*, s:s*, s:s}", "message", cases[_i].message, "containerID", cases[_i].id,
			  "reason", cases[_i].why);
	ck_assert(state);
	ck_assert_msg(pod_run_ended_in(&run, state) == cases[_i].is_proof, "%s", cases[_i].reason);
}
END_TEST

START_TEST(a_record_needs_every_field)
{
	struct pod_run run = { "team", "pod-1", "1-2", "workfs", "0a" }, read;
	AUTO(json_decref) json_t *whole = pod_run_to_json(&run);
	const char *key;
	json_t *value;

	ck_assert(pod_run_from_json(whole, &read));
	ck_assert_str_eq(read.daemon, "0a");
	ck_assert(!pod_run_from_json(NULL, &read));
	json_object_foreach (whole, key, value) {
		AUTO(json_decref) json_t *part = json_copy(whole);

		json_object_del(part, key);
		ck_assert_msg(!pod_run_from_json(part, &read), "without %s", key);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, only_the_runs_own_end_is_proof, 0, COUNT_OF(cases));
	tcase_add_test(tests, a_record_needs_every_field);
}
