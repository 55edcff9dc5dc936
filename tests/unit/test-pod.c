#include "base/jsonx.h"
#include "fs/volume/moment.h"
#include "sched/cluster/pod.h"
#include "tests/unit/unit.h"

#define AT(seconds) "2026-01-01T00:00:" seconds "Z"

/* The daemon started at since, and the job at alive. */
static const struct {
	const char *since, *alive, *started, *finished, *id, *why;
	bool is_proof;
	const char *reason;
} cases[] = {
	{ AT("10.5"), AT("20.5"), AT("10"), AT("30"), "c://1", "OOMKilled", true, "the run itself" },
	{ AT("10.5"), AT("20.5"), AT("10"), AT("20"), "c://1", "Error", true,
	  "it ended in the job's second" },
	{ AT("10.9"), AT("20.5"), AT("11"), AT("30"), "c://1", "Error", true, "its start was stamped late" },
	{ AT("10.5"), AT("20.5"), AT("10"), AT("50"), "c://1", "Unknown", true,
	  "the runtime's, after a reboot" },
	{ AT("10.5"), AT("20.5"), AT("01"), AT("09"), "c://0", "Error", false, "an earlier run" },
	{ AT("10.5"), AT("10.9"), AT("01"), AT("10"), "c://0", "Error", false,
	  "one that ended in that second" },
	{ AT("10.5"), AT("20.5"), AT("01"), AT("15"), "c://0", "Error", false,
	  "or before the clock went back" },
	{ AT("10.5"), AT("20.5"), AT("31"), AT("40"), "c://2", "Error", false, "a later run" },
	{ AT("10.5"), AT("20.5"), AT("10"), AT("30"), NULL, "Error", false, "no id" },
	{ AT("10.5"), AT("20.5"), NULL, AT("30"), "c://1", "StartError", false, "it never started" },
	{ AT("10.5"), AT("20.5"), AT("10"), NULL, "c://1", "Error", false, "no end" },
	{ AT("10.5"), AT("20.5"), AT("10"), AT("30"), "c://1", "ContainerStatusUnknown", false, "made up" },
	{ AT("10.5"), AT("20.5"), AT("10"), AT("30"), "c://1", "NodeLost", false, "made up too" },
};

START_TEST(only_the_runs_own_end_is_proof)
{
	struct pod_run run = { .since_us = moment_parse(cases[_i].since),
			       .alive_us = moment_parse(cases[_i].alive) };
	AUTO(json_decref) json_t *state = NULL;

	state = json_pack("{s:s?, s:s?, s:s*, s:s}", "startedAt", cases[_i].started, "finishedAt",
			  cases[_i].finished, "containerID", cases[_i].id, "reason", cases[_i].why);
	ck_assert(state && run.since_us > 0 && run.alive_us > 0);
	ck_assert_msg(pod_run_ended_in(&run, state) == cases[_i].is_proof, "%s", cases[_i].reason);
}
END_TEST

START_TEST(a_record_needs_every_field)
{
	struct pod_run run = { "team", "pod-1", "1-2", "workfs", "0a", 5, 6 }, read;
	AUTO(json_decref) json_t *whole = pod_run_to_json(&run);
	const char *key;
	json_t *value;

	ck_assert(pod_run_from_json(whole, &read) && read.since_us == 5 && read.alive_us == 6);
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
