#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/jsonx.h"
#include "sched/store/proc-stat.h"
#include "sched/store/process-identity.h"
#include "tests/unit/refuse.h"

#define OTHER_BOOT "\"boot\": \"00000000-0000-0000-0000-000000000000\""
#define OTHER_START "\"processes\": [{\"pid\": 1, \"start\": 999999999999}]"
#define FIELDS_3_TO_21 " S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 "

static struct fault fault;
static int gate[2];

/* Exits once the test closes the gate. */
static void *await_gate(void *data)
{
	(void)data;
	_exit(read(gate[0], &(char){ 0 }, 1) != 0);
}

static pid_t start_child(bool leader_exits)
{
	pthread_t thread;
	pid_t child;

	ck_assert_int_eq(pipe(gate), 0);
	child = fork();
	ck_assert_int_ge(child, 0);
	if (child > 0)
		return child;
	close(gate[1]);
	prctl(PR_SET_NAME, "a) 1 2 (\n");
	if (leader_exits && pthread_create(&thread, NULL, await_gate, NULL) == 0)
		syscall(SYS_exit, 0);
	await_gate(NULL);
	return -1;
}

START_TEST(waits_for_the_whole_process)
{
	pid_t child = start_child(_i);
	AUTO(json_decref) json_t *identity = process_identity_new(&child, 1, false);
	AUTO(json_decref) json_t *both = process_identity_new((pid_t[]){ child, getpid() }, 2, false);
	char name[32];

	ck_assert_int_eq(process_identity_check(identity, false, 50, &fault), -EBUSY);
	snprintf(name, sizeof(name), "process %d on host", child);
	ck_assert_ptr_nonnull(strstr(fault.text, name));
	close(gate[1]);
	ASSERT_OK(process_identity_check(identity, false, 30000, &fault), &fault);
	ck_assert_int_eq(waitpid(child, NULL, 0), child);
	ASSERT_OK(process_identity_check(identity, false, 0, &fault), &fault);
	ck_assert_int_eq(process_identity_check(both, false, 0, &fault), -EBUSY);
	ck_assert_ptr_null(process_identity_new(&child, 1, false));
}
END_TEST

START_TEST(without_pidfds_only_absence_counts)
{
	pid_t child = start_child(false);
	AUTO(json_decref) json_t *identity = process_identity_new(&child, 1, false);

	refuse_system_call(SYS_pidfd_open, ENOSYS);
	ck_assert_int_eq(process_identity_check(identity, false, 0, &fault), -EBUSY);
	close(gate[1]);
	ck_assert_int_eq(waitpid(child, NULL, 0), child);
	ASSERT_OK(process_identity_check(identity, false, 0, &fault), &fault);
}
END_TEST

/* Each changes a process identity of a process that is gone. Without a cause, there is proof. */
static const struct {
	const char *change;
	bool is_local;
	const char *cause;
} changes[] = {
	{ "{}", false, NULL },
	{ "{" OTHER_BOOT "}", true, NULL },
	{ "{" OTHER_BOOT "}", false, "another machine" },
	{ "{" OTHER_BOOT ", \"local\": false, \"host\": \"far\"}", true, "host \"far\"" },
	{ "{\"pid_ns\": 1}", true, "another PID namespace" },
	{ "{\"time_ns\": 1}", true, NULL },
	{ "{" OTHER_START "}", true, NULL },
	{ "{" OTHER_START ", \"time_ns\": 1}", true, "has not ended" },
	{ "{\"boot\": \"\"}", true, "malformed" },
	{ "{\"local\": 1}", true, "malformed" },
	{ "{\"processes\": []}", true, "malformed" },
	{ "{\"processes\": [{\"pid\": 0, \"start\": 1}]}", true, "malformed" },
	{ "{\"processes\": [{\"pid\": 4294967297, \"start\": 1}]}", true, "malformed" },
	{ "{\"processes\": [{\"pid\": 1}]}", true, "malformed" },
};

static json_t *process_identity_of_the_dead(void)
{
	pid_t child = start_child(false);
	json_t *identity = process_identity_new(&child, 1, true);

	close(gate[1]);
	ck_assert(identity && waitpid(child, NULL, 0) == child);
	return identity;
}

START_TEST(claims_only_what_it_can_prove)
{
	AUTO(json_decref) json_t *identity = process_identity_of_the_dead();
	const char *cause = changes[_i].cause;

	ck_assert_int_eq(json_object_update_new(identity, json_loads(changes[_i].change, 0, NULL)), 0);
	ck_assert_msg(process_identity_check(identity, changes[_i].is_local, 0, &fault) ==
			      (cause ? -EBUSY : 0),
		      "%s", changes[_i].change);
	ck_assert_msg(!cause || strstr(fault.text, cause), "%s", fault.text);
	ck_assert_int_eq(process_identity_check(NULL, true, 0, &fault), -EBUSY);
}
END_TEST

START_TEST(distrusts_the_proc_of_another_namespace)
{
	AUTO(json_decref) json_t *identity = process_identity_of_the_dead();
	pid_t child = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
	int status;

	if (child == 0)
		_exit(process_identity_new(&(pid_t){ 1 }, 1, true) ||
		      process_identity_check(identity, true, 0, &fault) != -EBUSY ||
		      !strstr(fault.text, "/proc does not show"));
	ck_assert_int_gt(child, 0);
	ck_assert(waitpid(child, &status, 0) == child && status == 0);
}
END_TEST

static const char *const bad_stats[] = {
	"",
	"1 (a",
	"1 (a) S 4",
	"1 (a)" FIELDS_3_TO_21,
	"1 (a)" FIELDS_3_TO_21 "22",
	"1 (a)" FIELDS_3_TO_21 "-1 0",
	"1 (a)" FIELDS_3_TO_21 "99999999999999999999 0",
};

START_TEST(refuses_a_short_or_odd_stat)
{
	ck_assert_msg(proc_stat_start_time(bad_stats[_i], &(int64_t){ 0 }) == -EBADMSG, "%s", bad_stats[_i]);
}
END_TEST

START_TEST(no_name_moves_the_start_time)
{
	uint64_t seed = 11;

	for (int round = 0; round < 2000; round++) {
		char name[16] = { 0 }, text[160];
		int64_t start = -1;

		for (unsigned i = unit_random(&seed, sizeof(name)); i-- > 0;)
			name[i] = "() \n1S"[unit_random(&seed, 6)];
		snprintf(text, sizeof(text), "7 (%s)" FIELDS_3_TO_21 "%d 23\n", name, round);
		ck_assert(proc_stat_start_time(text, &start) == 0 && start == round);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, waits_for_the_whole_process, 0, 2);
	tcase_add_test(tests, without_pidfds_only_absence_counts);
	tcase_add_loop_test(tests, claims_only_what_it_can_prove, 0, COUNT_OF(changes));
	tcase_add_test(tests, distrusts_the_proc_of_another_namespace);
	tcase_add_loop_test(tests, refuses_a_short_or_odd_stat, 0, COUNT_OF(bad_stats));
	tcase_add_test(tests, no_name_moves_the_start_time);
}
